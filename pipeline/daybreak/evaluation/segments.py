"""Stored scores, and the sets of their rows that are measured: for each task all of them, and each slice."""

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

from daybreak.rows.names import LABEL
from daybreak.spark import Cluster
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table
from daybreak.tasks.metrics import BINARY, Scorecard
from daybreak.tasks.task import AnyTask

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


def task_column(name: str, task: AnyTask) -> str:
    """Name a task's column of labels, or of one model's scores. The main task's have the plain names."""
    return name if task.label_column == LABEL else f"{name}:{task.name}"


class Scores(NamedTuple):
    """One model's, for one task, on rows that have its label."""

    labels: Floats
    weights: Floats
    values: NDArray[np.float32]
    metrics: Scorecard = BINARY

    @classmethod
    def where_known(cls, task: AnyTask, labels: Floats, weights: Floats, values: NDArray[np.float32]) -> "Scores":
        """Leave out the rows whose label is NaN."""
        is_known = ~np.isnan(labels)
        return cls(labels[is_known], weights[is_known], values[is_known], task.metrics)


@dataclass(frozen=True)
class Segments:
    """For each task in turn: all the rows that have its label, and then each slice of them."""

    models: Sequence[str]
    tasks: Sequence[AnyTask]
    slices: Sequence[tuple[str, str | None]]

    def split(self, table: pa.Table) -> Iterator[tuple[pa.Table, list[Scores]]]:
        """Yield each segment's rows, with each model's scores. A model that lacks the task has NaN."""
        for task in self.tasks:
            labels = table[task_column("label", task)]
            yield self._scored(known := table.filter(labels.is_valid()) if labels.null_count else table, task)
            for name, value in self.slices:
                column = known[slice_column(name)]
                yield self._scored(known.filter(column.is_null() if value is None else pc.equal(column, value)), task)

    def read(self, file: Location) -> Iterator[Scores]:
        """Read each segment's scores by each model, segment by segment."""
        for _, scores in self.split(read_table(file)):
            yield from scores

    def _scored(self, rows: pa.Table, task: AnyTask) -> tuple[pa.Table, list[Scores]]:
        labels, weights = (np.asarray(rows[name], np.float64) for name in (task_column("label", task), "weight"))
        columns = (task_column(model, task) for model in self.models)
        values = (rows[name] if name in rows.column_names else np.full(len(rows), np.nan) for name in columns)
        return rows, [Scores(labels, weights, np.asarray(each, np.float32), task.metrics) for each in values]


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
