"""Stored scores, and the sets of their rows that are measured: all of them, and each slice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.spark import Cluster
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table

GROUP = "group"
"""The column of hashed ids."""
VALUES_PER_FILE = 1000
"""Of a slice column, only each file's commonest are counted: it may be an id."""

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def group_numbers(column: pa.ChunkedArray) -> Integers:
    """Number the rows' groups from 0. A row without an id is a group of its own."""
    ids = column.combine_chunks().dictionary_encode()
    numbers = np.asarray(ids.indices.fill_null(-1), np.int64)
    return np.where(numbers < 0, len(ids.dictionary) + np.arange(len(column)), numbers)


def slice_column(name: str) -> str:
    return f"slice:{name}"


class Scores(NamedTuple):
    """One model's, on some rows."""

    labels: Integers
    weights: Floats
    values: NDArray[np.float32]


@dataclass(frozen=True)
class Segments:
    """Segment 0 is the whole holdout; the slices follow."""

    models: Sequence[str]
    slices: Sequence[tuple[str, str | None]]

    def tables(self, table: pa.Table) -> Iterator[pa.Table]:
        yield table
        for name, value in self.slices:
            column = table[slice_column(name)]
            yield table.filter(column.is_null() if value is None else pc.equal(column, value))

    def scores(self, table: pa.Table) -> list[Scores]:
        labels, weights = np.asarray(table["label"], np.int64), np.asarray(table["weight"], np.float64)
        return [Scores(labels, weights, np.asarray(table[model])) for model in self.models]

    def read(self, file: Location) -> Iterator[Scores]:
        """Read each segment's scores by each model, segment by segment."""
        for table in self.tables(read_table(file)):
            yield from self.scores(table)


def commonest_values(
    cluster: Cluster, files: Sequence[Location], columns: Sequence[str], most: int
) -> list[tuple[str, str | None]]:
    counts: Counter[tuple[str, str | None]] = (
        cluster.total(partial(_count, columns), files, add) if columns else Counter()
    )
    ranked = sorted(counts, key=lambda key: (-counts[key], key[1] or ""))
    return [key for name in columns for key in [each for each in ranked if each[0] == name][:most]]


def _count(columns: Sequence[str], file: Location) -> Counter[tuple[str, str | None]]:
    table, counts = read_table(file, [slice_column(name) for name in columns]), Counter[tuple[str, str | None]]()
    for name in columns:
        found = pc.value_counts(table[slice_column(name)]).sort("descending", by="counts")[:VALUES_PER_FILE]
        counts.update({(name, each["values"]): each["counts"] for each in found.to_pylist()})
    return counts
