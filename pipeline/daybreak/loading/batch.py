"""Encoded examples as the arrays that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.features.schema import Input, Schema
from daybreak.hashing import positions_in_row
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import LABEL, WEIGHT
from daybreak.rows.vectors import as_matrix


class Bag(NamedTuple):
    """Lists, in compressed sparse row form."""

    offsets: NDArray[np.int64]
    ids: NDArray[np.int32]
    weights: NDArray[np.float32]

    def rows(self, start: int, stop: int) -> "Bag":
        offsets = self.offsets[start : stop + 1]
        return Bag(offsets - offsets[0], self.ids[offsets[0] : offsets[-1]], self.weights[offsets[0] : offsets[-1]])

    def reordered(self, order: NDArray[np.int64]) -> "Bag":
        lengths = np.diff(self.offsets)[order]
        items = np.repeat(self.offsets[order], lengths) + positions_in_row(lengths)
        return Bag(_offsets(lengths), self.ids[items], self.weights[items])


class Batch(NamedTuple):
    labels: NDArray[np.float32]
    """[rows, tasks]"""
    weights: NDArray[np.float32]
    dense: NDArray[np.float32]
    """[rows, numbers], as `Schema.numbers` lists them; NaN where missing."""
    ids: NDArray[np.int32]
    """[rows, single-id features]"""
    bags: tuple[Bag, ...]

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self[:4], *(array for bag in self.bags for array in bag)))

    def rows(self, start: int, stop: int) -> "Batch":
        span, bags = slice(start, stop), tuple(bag.rows(start, stop) for bag in self.bags)
        return Batch(self.labels[span], self.weights[span], self.dense[span], self.ids[span], bags)

    def reordered(self, order: NDArray[np.int64]) -> "Batch":
        bags = tuple(bag.reordered(order) for bag in self.bags)
        return Batch(self.labels[order], self.weights[order], self.dense[order], self.ids[order], bags)


@dataclass(frozen=True)
class Examples:
    """The layout of encoded examples."""

    schema: Schema
    labels: Sequence[str] = (LABEL,)

    def of(self, table: pa.Table) -> Batch:
        return batch_of(table, self.schema, self.labels)

    def empty(self) -> Batch:
        return empty_batch(self.schema, len(self.labels))

    def joined(self, batches: Sequence[Batch]) -> Batch:
        return join_batches(batches)


def join_batches(batches: Sequence[Batch]) -> Batch:
    labels, weights, dense, ids = (np.concatenate(arrays) for arrays in zip(*(b[:4] for b in batches), strict=True))
    bags = tuple(_join_bags(bags) for bags in zip(*(batch.bags for batch in batches), strict=True))
    return Batch(labels, weights, dense, ids, bags)


def batch_of(examples: pa.Table, schema: Schema, labels: Sequence[str] = (LABEL,)) -> Batch:
    def matrix(inputs: list[Input], dtype: type[np.generic]) -> NDArray[np.generic]:
        columns = np.array([np.asarray(examples[each.name]) for each in inputs], dtype)
        return np.ascontiguousarray(columns.reshape(len(inputs), len(examples)).T)

    dense = np.asarray(matrix(schema.dense, np.float32), np.float32)
    vectors = [as_matrix(examples[each.name], each.length) for each in schema.vectors]
    return Batch(
        labels=np.stack([np.asarray(examples[name], dtype=np.float32) for name in labels], 1),
        weights=np.asarray(examples[WEIGHT], dtype=np.float32),
        dense=np.hstack([dense, *vectors]) if vectors else dense,
        ids=np.asarray(matrix(schema.single, np.int32), np.int32),
        bags=tuple(_bag_of(examples, each) for each in schema.bags),
    )


def empty_batch(schema: Schema, tasks: int = 1) -> Batch:
    nothing = np.zeros(0, np.float32)
    bags = (Bag(np.zeros(1, np.int64), np.zeros(0, np.int32), nothing),) * len(schema.bags)
    dense, ids = np.zeros((0, len(schema.numbers)), np.float32), np.zeros((0, len(schema.single)), np.int32)
    return Batch(np.zeros((0, tasks), np.float32), nothing, dense, ids, bags)


def _bag_of(examples: pa.Table, each: Input) -> Bag:
    ids = np.asarray(pc.list_flatten(examples[each.name]), dtype=np.int32)
    weights = pc.list_flatten(examples[each.weights_column]) if each.weights else np.ones(len(ids))
    return Bag(_offsets(list_lengths(examples[each.name])), ids, np.asarray(weights, dtype=np.float32))


def _join_bags(bags: Sequence[Bag]) -> Bag:
    offsets = _offsets(np.concatenate([np.diff(bag.offsets) for bag in bags]))
    return Bag(offsets, np.concatenate([bag.ids for bag in bags]), np.concatenate([bag.weights for bag in bags]))


def _offsets(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
