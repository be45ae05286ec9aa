"""A day's sample of clean rows, as arrays."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.hashing import hash_text
from daybreak.rows.clean import column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.ids import plain_spellings
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import LABEL, TIME
from daybreak.rows.names import resolve
from daybreak.rows.values import ARROW_TYPES
from daybreak.rows.vectors import commonest_length, count_lengths

LIST_ITEMS = 32
"""Only the start of each list is compared, which bounds time and memory."""


@dataclass(frozen=True)
class ColumnSample:
    """One feature on one day, in order of time. Ids are hashed, lists flattened and missing values left out."""

    day: date
    values: NDArray[Any]
    rows: NDArray[np.int64]
    """The row that each value came from."""
    size: int
    """Rows, with a value or without."""
    length: int = 0
    """Of a vector."""

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def filled(self) -> int:
        """Count the rows with a value."""
        return int(np.count_nonzero(np.diff(self.rows, prepend=-1)))

    def where(self, mask: NDArray[np.bool_]) -> "ColumnSample":
        return ColumnSample(self.day, self.values[mask], self.rows[mask], self.size, self.length)


@dataclass(frozen=True)
class DaySample:
    day: date
    labels: NDArray[np.float64]
    """The main task's, or that which `of_label` has chosen."""
    rows_by_hour: NDArray[np.int64]
    columns: dict[str, ColumnSample]
    """Without the features that the day's logs did not have."""
    all_labels: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """By column. NaN is unknown."""

    @classmethod
    def of(cls, day: date, rows: pa.Table, types: dict[str, ColumnType], absent: Collection[str], zone: str) -> Self:
        rows = rows.sort_by(TIME)
        hours = pc.hour(rows[TIME].cast(pa.timestamp("us", zone)))
        present = [name for name in rows.column_names if name not in absent]
        columns = {name: _column(day, column_as(rows, name, types[name])) for name in types if resolve(name, present)}
        labels = {name: np.asarray(rows[name], np.float64) for name in rows.column_names if name.startswith(LABEL)}
        return cls(day, labels[LABEL], np.bincount(hours, minlength=24), columns, labels)

    def of_label(self, column: str) -> "DaySample | None":
        """Keep the rows that have this label, if any do."""
        labels = self.all_labels.get(column, np.zeros(0))
        if not (is_known := ~np.isnan(labels)).any():
            return None
        places, size = np.cumsum(is_known) - 1, int(is_known.sum())
        kept = {name: each.where(is_known[each.rows]) for name, each in self.columns.items()}
        columns = {name: replace(each, rows=places[each.rows], size=size) for name, each in kept.items()}
        return replace(self, labels=labels[is_known], columns=columns)

    def column(self, name: str) -> ColumnSample:
        """Give a feature's sampled values. An absent feature is missing in every row."""
        return self.columns.get(name) or ColumnSample(self.day, np.zeros(0), np.zeros(0, np.int64), len(self.labels))


def _column(day: date, cells: pa.Array) -> ColumnSample:
    items, rows = cells, np.arange(len(cells))
    if pa.types.is_list(cells.type):
        lists = pc.list_slice(cells, 0, LIST_ITEMS)
        items, rows = lists.flatten(), np.repeat(rows, list_lengths(lists))
    rows, items = rows[np.asarray(items.is_valid())], items.drop_null()
    return ColumnSample(
        day,
        np.asarray(items, np.float64) if pa.types.is_floating(items.type) else hash_text(plain_spellings(items)),
        rows,
        len(cells),
        commonest_length(count_lengths(cells)) if len(items) and cells.type == ARROW_TYPES["vector"] else 0,
    )
