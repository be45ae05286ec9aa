"""Where the logs and side tables are, how they are read, and how their rows are shaped."""

import codecs
import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from daybreak.config.section import OneOrMore, Section, Text, known_zone

Format = Literal["csv", "tsv", "jsonl", "libsvm", "parquet", "orc", "avro", "tfrecord"]
Kind = Literal["text", "integer", "number", "boolean", "timestamp", "list"]
PLACEHOLDER = re.compile(r"\{(day|hour)(?::([^{}]*))?\}")


class ReaderConfig(Section):
    path: Text = Field(description="A file, folder, table or glob, local or s3://. May hold {day} and {hour}.")
    format: Format | None = Field(default=None, description="Found from each file's content if not given.")
    columns: tuple[Text, ...] | None = Field(default=None, description="The column names of files without a header.")
    separator: Text | None = Field(default=None, description="Between fields. Found among , tab ; | Ctrl-A.")
    quote: Literal['"', "'", "none"] = Field(default='"', description="The character around quoted fields.")
    escape: Literal["doubled", "backslash"] | None = Field(
        default=None, description="How a quote inside a quoted field is written. Found if not given."
    )
    encoding: str | None = Field(default=None, description="UTF-8, UTF-16 and Latin-1 are found if not given.")
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark. Found if not given.")
    null_values: tuple[str, ...] | None = Field(
        default=None, description="What means missing, besides an empty field. Replaces the usual spellings."
    )
    types: dict[str, Kind] = Field(default={}, description="Types of columns, where their use does not settle it.")
    metadata: str | None = Field(default=None, description="GDMix's JSON description of TFRecord files.")

    @property
    def is_daily(self) -> bool:
        return any(match[1] == "day" for match in PLACEHOLDER.finditer(self.path))

    @field_validator("path")
    @classmethod
    def _known_placeholders(cls, path: str) -> str:
        if unknown := re.search(r"\{[^}]*\}?", PLACEHOLDER.sub("", path)):
            raise ValueError(f"{unknown[0]} is not a placeholder. Use {{day}}, {{day:%Y%m%d}} or {{hour}}.")
        if any(
            match[1] == "day" and re.search(r"%-?[HIklMSTR]", match[2] or "") for match in PLACEHOLDER.finditer(path)
        ):
            raise ValueError("{day:...} takes only the parts of a date. Write {hour} for the hour, and * for minutes.")
        return path

    @field_validator("separator")
    @classmethod
    def _spelled_tab(cls, separator: str | None) -> str | None:
        if separator and re.search(r'["\r\n\0]', separator):
            raise ValueError(f"{separator!r} cannot separate fields. Give the text between two of them, such as ;.")
        return "\t" if separator in ("\\t", "tab") else separator

    @field_validator("null_values", mode="before")
    @classmethod
    def _spelled_null(cls, values: object) -> object:
        """YAML reads an unquoted null as nothing."""
        values = [values] if isinstance(values, str | int | float) else values
        return ["null" if value is None else value for value in values] if isinstance(values, list) else values

    @field_validator("columns")
    @classmethod
    def _distinct(cls, columns: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if columns and (twice := [name for name in columns if columns.count(name) > 1]):
            raise ValueError(f"{twice[0]!r} is listed twice. Give each column its own name.")
        return columns

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")  # refuses codecs that are not for text, such as hex
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding. Use a Python name such as latin-1.") from None


LONGEST_WINDOW = timedelta(days=366)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AMOUNT = r"(\d{1,8}(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?) *"


def _duration(value: object) -> object:
    if isinstance(value, timedelta) or (isinstance(value, str) and value.startswith("P")):
        return value
    if not re.fullmatch(f"(?:{_AMOUNT})+", str(value)):
        raise ValueError(f"{value!r} is not a length of time. Give a number and its unit, such as 90s, 30m, 1h or 7d.")
    parts = (timedelta(**{_UNITS[unit[0]]: float(number)}) for number, unit in re.findall(_AMOUNT, str(value)))
    return sum(parts, timedelta(0))


Duration = Annotated[timedelta, BeforeValidator(_duration)]


class KeyedConfig(ReaderConfig):
    key: Annotated[tuple[Text, ...] | dict[Text, Text], OneOrMore] = Field(
        min_length=1, description="A column, several, or a mapping from the log's column to the table's."
    )

    @property
    def keys(self) -> dict[str, str]:
        """The table's column, by the log's."""
        return self.key if isinstance(self.key, dict) else {name: name for name in self.key}


class JoinConfig(KeyedConfig):
    prefix: str = Field(default="", description="Put before the names of the joined columns.")


class EventConfig(KeyedConfig):
    name: Text = Field(description="The new column: whether a matching event followed the row within the window.")
    within: Duration = Field(description="The window, such as 30m, 1h or 7d.")
    timestamp: Text | None = Field(default=None, description="The event's time. By default named as the source's is.")
    timestamp_format: Text | None = Field(default=None, description="As for the source.")
    timezone: Text | None = Field(default=None, description="Of its folders' names, and of times that name no zone.")
    filter: Text | None = Field(default=None, description="Spark SQL; rows where it is not true are not events.")
    assume_complete: bool = Field(default=False, description="Use the files even if they end before the window does.")
    count_orphans: bool = Field(default=True, description="Count events with no impression, which reads earlier logs.")

    @field_validator("within")
    @classmethod
    def _bounded(cls, within: timedelta) -> timedelta:
        if not timedelta(milliseconds=1) <= within <= LONGEST_WINDOW:
            raise ValueError(f"give a window above zero and up to {LONGEST_WINDOW.days}d.")
        return within

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        return name and known_zone(name)


class ExplodeConfig(Section):
    column: Text = Field(description="The list.")
    separator: Text | None = Field(default=None, description="Between its items, where it is text such as a|b.")


def _as_explode(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


class SourceConfig(ReaderConfig):
    timestamp: Text | None = Field(default=None, description="Orders a day's rows; without {day}, assigns the days.")
    timestamp_format: Text | None = Field(
        default=None, description="strptime codes, or excel. ISO 8601 and epoch seconds to nanoseconds need none."
    )
    dedupe: Annotated[tuple[Text, ...], OneOrMore] = Field(
        default=(), description="Of rows that agree in these columns, only the first is kept."
    )
    joins: tuple[JoinConfig, ...] = Field(default=(), description="Side tables, left-joined in order.")
    events: tuple[EventConfig, ...] = Field(default=(), description="Streams that each add a true-or-false column.")
    explode: dict[Text, Annotated[ExplodeConfig, BeforeValidator(_as_explode)]] = Field(
        default={}, description="A row for each item of a list, by the item's new name. Several lists go side by side."
    )
    derive: dict[Text, Text] = Field(default={}, description="New or replaced columns, in Spark SQL, in order.")
    filter: Text | None = Field(default=None, description="Spark SQL; rows where it is not true are left out.")

    @property
    def is_fixed(self) -> bool:
        """One data set, with no days."""
        return not self.is_daily and self.timestamp is None

    @property
    def longest_window(self) -> timedelta:
        """How long after a day's end its labels may still change."""
        return max((stream.within for stream in self.events), default=timedelta(0))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.events and (self.timestamp is None or self.timestamp in self.derive):
            raise ValueError("events are matched by time, before derive. Set source.timestamp to a column of the logs.")
        names = [*(stream.name for stream in self.events), *self.explode, *self.derive]
        for stream in self.events:
            if names.count(stream.name) > 1 or stream.name == "source":
                raise ValueError(f"the name {stream.name!r} is taken. Give each event stream a name of its own.")
            if stream.path == self.path and not stream.filter:
                raise ValueError(
                    f"{stream.name!r} reads the impressions' own files, so each row would be its own event. "
                    "Give it a filter, such as kind = 'CLICK'."
                )
        return self
