"""Where a table's files are, and how to read them."""

import codecs
import re
from typing import Literal

from pydantic import Field, field_validator

from daybreak.config.section import Section, Text

Format = Literal["csv", "tsv", "jsonl", "parquet", "tfrecord"]
Kind = Literal["text", "integer", "number", "boolean", "timestamp", "list"]
PLACEHOLDER = re.compile(r"\{(day|hour)(?::([^{}]*))?\}")


class ReaderConfig(Section):
    path: Text = Field(description="A file, folder or glob, local or s3://. May hold {day}, {day:%Y%m%d} and {hour}.")
    format: Format | None = Field(default=None, description="Found from each file's content if not given.")
    columns: tuple[Text, ...] | None = Field(default=None, description="The column names of files without a header.")
    separator: Text | None = Field(default=None, description="Between fields. Found among , tab ; | if not given.")
    quote: Literal['"', "'", "none"] = Field(default='"', description="The character around quoted fields.")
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
