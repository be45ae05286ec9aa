"""The arguments that commands share."""

from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from daybreak.errors import PermanentError

if TYPE_CHECKING:
    from daybreak.config.root import Config

ConfigPath = Annotated[str, typer.Argument(metavar="CONFIG", help="The YAML file: a path or an s3:// address.")]
Day = Annotated[
    str | None, typer.Option(metavar="YYYY-MM-DD", help="The data's day. By default the last complete one.")
]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a config key.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DagRun = Annotated[
    str | None, typer.Option(metavar="ID", help="A scheduler's name for the run. Its stages all use the same logs.")
]
Reason = Annotated[str, typer.Option(help="Why; it is kept in the registry's history.")]
VersionName = Annotated[str | None, typer.Option("--version", help="A version that `daybreak models` lists.")]


def load(path: str, overrides: list[str] | None) -> "Config":
    from daybreak.config.load import load_config

    return load_config(path, overrides or ())


def day_of(text: str | None, config: "Config") -> date:
    if text is None:
        return config.logs.last_complete_day(datetime.now(UTC))
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = None
    if day is None or day.year < 1900:
        raise PermanentError(f"{text!r} is not a day. Write it as 2026-03-01.")
    return day
