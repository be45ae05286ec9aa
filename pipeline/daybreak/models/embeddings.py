"""All embedding tables as one matrix, so that a step makes one lookup and one update."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.features.schema import FIRST_ROW, Input, Schema
from daybreak.hashing import GOLDEN, Hashes, hash_text, mix, seeded, to_unit
from daybreak.loading.batch import Bag

INITIAL_RANGE = 0.01


class FusedTables:
    """Where each table lies in the matrix, and how a batch's rows become [batch, tables, width]."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.starts = [0, *accumulate(each.rows for each in schema.tables)]

    def rows_of(self, ids: tf.Tensor, bags: Sequence[Bag]) -> tf.Tensor:
        """The matrix's row for every id of a batch: single ids first, then each bag's."""
        singles = len(self._schema.single)
        rows = [tf.reshape(tf.cast(ids, tf.int64) + tf.constant(self.starts[:singles], tf.int64), [-1])]
        rows += [tf.cast(bag.ids, tf.int64) + start for bag, start in zip(bags, self.starts[singles:], strict=False)]
        return tf.concat(rows, 0)

    def pooled(self, vectors: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag]) -> tf.Tensor:
        """`vectors` follow `rows_of`. An empty list pools to zero."""
        singles, *items = tf.split(
            vectors, tf.stack([tf.size(ids), *(tf.size(bag.ids) for bag in bags)]), num=len(bags) + 1
        )
        shape = [tf.shape(ids)[0], len(self._schema.single), vectors.shape[1]]
        pools = [_pool(*each)[:, None] for each in zip(self._schema.bags, bags, items, strict=True)]
        return tf.concat([tf.reshape(singles, shape), *pools], 1)


def _pool(each: Input, bag: Bag, vectors: tf.Tensor) -> tf.Tensor:
    owners, count = tf.ragged.row_splits_to_segment_ids(bag.offsets), tf.size(bag.offsets) - 1
    sums = tf.math.unsorted_segment_sum(vectors * bag.weights[:, None], owners, count)
    if each.combiner == "sum":
        return sums
    return tf.math.divide_no_nan(sums, tf.math.unsorted_segment_sum(tf.abs(bag.weights), owners, count)[:, None])


def initial_table(each: Input, width: int, seed: int) -> NDArray[np.float32]:
    """The rows for missing and unseen values start at zero, so that they are harmless until they are learnt."""
    table = np.zeros((each.rows, width), np.float32)
    if not each.vocabulary:
        table[FIRST_ROW:] = _uniform(mix(np.arange(FIRST_ROW, each.rows, dtype=np.uint64)), each, width, seed)
    return table


def initial_rows(each: Input, values: pa.ChunkedArray, width: int, seed: int) -> NDArray[np.float32]:
    """Depends only on the seed, the feature and the value."""
    return _uniform(hash_text(values), each, width, seed)


def _uniform(ids: Hashes, each: Input, width: int, seed: int) -> NDArray[np.float32]:
    starts, rows = seeded(ids, seed, f"embedding {each.name}"), np.empty((len(ids), width), np.float32)
    for column in range(width):
        rows[:, column] = (2 * to_unit(mix(starts + np.uint64(column * GOLDEN % 2**64))) - 1) * INITIAL_RANGE
    return rows
