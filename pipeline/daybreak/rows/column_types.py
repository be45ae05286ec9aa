"""The types of clean columns. Stored records name them, so this module loads neither Arrow nor NumPy."""

from typing import Literal

from daybreak.record import Record

Storage = Literal[
    "text", "integer", "number", "boolean", "timestamp", "list", "number_list", "map", "number_map", "vector"
]


class ColumnType(Record):
    storage: Storage
    separator: str | None = None
    length: int | None = None
    """Of a vector, where it is known."""
    is_guess: bool = False
    """Inferred from a sample, so a value that it would alter, such as the integer 007, does not fit."""
