"""One sampled column, seen in each of the ways that it might be used."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.ingest.column_types import ColumnType, Storage
from daybreak.ingest.lists import is_list, list_lengths
from daybreak.ingest.values import Converted, Spelling, convert_column

MOST = 0.98
"""The share of its values that must fit a type; the others would be rejected."""


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    raw: pa.Array
    storage: Storage
    spelling: Spelling

    def read_as(self, storage: Storage, separator: str | None = None) -> Converted:
        return convert_column(self.raw, ColumnType(storage=storage, separator=separator), self.spelling)

    def fitting(self, storage: Storage) -> pa.Array | None:
        """The values in this type, if there are some and nearly all fit."""
        if (pa.types.is_temporal(self.raw.type) and storage != "timestamp") or self.is_list:
            return None
        head = convert_column(self.raw[:200], ColumnType(storage=storage), self.spelling)
        if head.bad.mean() > 0.5:  # spares a pass over every text column
            return None
        values, bad = self.read_as(storage)
        readable = len(values) - values.null_count
        return values if readable and readable >= MOST * (readable + bad.sum()) else None

    def is_called(self, words: set[str]) -> bool:
        """Whether one of the words is part of its name, as `id` is of `userId` and `user_id`."""
        return not words.isdisjoint(self.words)

    @cached_property
    def words(self) -> list[str]:
        return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)]

    @cached_property
    def is_list(self) -> bool:
        return is_list(self.raw.type) and ("list" in self.storage or list_lengths(self.raw).max(initial=0) > 1)

    @cached_property
    def text(self) -> pa.Array:
        """One text for each row, a list's items joined."""
        if self.is_list:
            return pc.binary_join(self.read_as("list").values, ",")
        return self.read_as("text").values

    @cached_property
    def present(self) -> pa.Array:
        return self.text.drop_null()

    @cached_property
    def numbers(self) -> NDArray[np.float64] | None:
        """NaN where missing."""
        values = self.fitting("number")
        return None if values is None else np.asarray(values.fill_null(np.nan))

    @cached_property
    def codes(self) -> NDArray[np.int64]:
        """Equal values have equal codes; missing is 0."""
        values = self.raw if pa.types.is_floating(self.raw.type) else self.text
        return np.asarray(values.dictionary_encode().indices.fill_null(-1), np.int64) + 1

    @property
    def distinct(self) -> int:
        return int(self.codes.max())

    def share(self, pattern: str) -> float:
        """Of the values that are present."""
        return int(pc.match_substring_regex(self.present, pattern).true_count) / max(len(self.present), 1)
