"""The base of the config's sections."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, ConfigDict, StringConstraints, ValidationInfo, model_validator

from daybreak.record import STORED, Record

Text = Annotated[str, StringConstraints(min_length=1)]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


OneOrMore = BeforeValidator(_as_list)


def as_switch(value: object) -> object:
    """Read on and off as YAML does, also in the quotes that programs which write YAML put around them."""
    words = dict.fromkeys(("off", "false", "no"), False) | dict.fromkeys(("on", "true", "yes"), True)
    return words.get(value.lower(), value) if isinstance(value, str) else value


def _off_is_none(value: object) -> object:
    if (value := as_switch(value)) is True:
        raise ValueError("give a number, or off.")
    return None if value is False else value


Limit = Annotated[float | None, BeforeValidator(_off_is_none)]
"""A number; or null, false or off, which switch the limit off."""


def known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone. Use a name such as UTC or Europe/Paris.") from None


def suggestion(name: str, choices: Iterable[str]) -> str:
    close = get_close_matches(name, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


class Section(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if data is None:
            return {}
        for key in data if isinstance(data, dict) and info.context != STORED else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), cls.model_fields) or f" The keys here are {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return data
