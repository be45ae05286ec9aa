"""Clean values become ids and numbers, inside the SavedModel. It mirrors `daybreak.features.transforms`."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from daybreak.embeddings.inputs import bag_of
from daybreak.features.schema import FIRST_ROW, MISSING_ROW, UNSEEN_ROW, Input, Schema
from daybreak.features.transforms import LARGEST, MAX_DEVIATIONS
from daybreak.features.vocabulary import read_lookup
from daybreak.hashing import GOLDEN, MIX_LAST_SHIFT, MIX_STEPS
from daybreak.loading.batch import Bag
from daybreak.storage.location import Location

_RESERVED_KEYS = (b"\xff\xc0\xfe\0", b"\xff\xc0\xfe\1")
"""A table marks its free buckets with these. They are not UTF-8, as every id is."""


class Term(NamedTuple):
    """A part of each task's logit, as a function of what `Encoder` gives."""

    logits: Callable[[tf.Tensor, tf.Tensor, Sequence[Bag]], Mapping[str, tf.Tensor]]
    variables: list[tf.Variable]


class Encoder:
    """Encodes a request's clean values with a schema's vocabularies and transforms."""

    def __init__(self, schema: Schema, folder: Location | None) -> None:
        """Load the vocabularies in this folder. With None, requests have the ids' rows in place of their values."""
        self._schema = schema
        self.lookups = {
            each.name: _lookup(folder / each.vocabulary) for each in schema.tables if folder and each.vocabulary
        }

    def __call__(self, columns: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tuple[Bag, ...]]:
        """Encode a request as the dense numbers, single ids and bags of a batch."""
        count = tf.shape(next(iter(columns.values())))[0]
        dense = [_scaled(each, columns[each.name])[:, None] for each in self._schema.dense]
        dense += [_vector(each, columns[each.name]) for each in self._schema.vectors]
        ids = [self._rows(each, columns[each.name])[:, None] for each in self._schema.single]
        return (
            tf.concat([tf.zeros([count, 0]), *dense], 1),
            tf.concat([tf.zeros([count, 0], tf.int64), *ids], 1),
            tuple(self._bag(each, columns) for each in self._schema.bags),
        )

    def _rows(self, each: Input, values: tf.Tensor) -> tf.Tensor:
        if values.dtype == tf.int64:
            return values
        if each.kind == "numeric":
            edges = tf.constant(each.edges, tf.float32)
            rows = FIRST_ROW + tf.searchsorted(edges, _finite(values), side="right", out_type=tf.int64)
            return tf.where(tf.math.is_nan(values), np.int64(MISSING_ROW), rows)
        if each.hash_buckets:
            rows = FIRST_ROW + shifted(hash_text(values), 1) % each.hash_buckets
        else:
            rows = tf.ensure_shape(self.lookups[each.table or each.name].lookup(values), [None])
        return tf.where(tf.equal(values, ""), np.int64(MISSING_ROW), rows)

    def _bag(self, each: Input, columns: dict[str, tf.Tensor]) -> Bag:
        items = columns[each.name]
        weights = _finite(columns[each.weights]) if each.weights else tf.ones(tf.shape(items))
        bag = bag_of(items, weights, is_item(each, columns))
        return bag._replace(ids=self._rows(each, bag.ids))


def is_item(each: Input, columns: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Flag the places of padded lists that have an item, with its weight if it needs one."""
    items = columns[each.name]
    is_present = tf.not_equal(items, "" if items.dtype == tf.string else np.int64(MISSING_ROW))
    return is_present & ~tf.math.is_nan(columns[each.weights]) if each.weights else is_present


def hash_text(values: tf.Tensor) -> tf.Tensor:
    """Hash text in TensorFlow, to the bits of `daybreak.hashing.hash_text`, as int64."""
    lengths = tf.strings.length(values)
    counts = (lengths + 7) // 8
    owners = tf.repeat(tf.range(tf.size(values)), counts)
    index = tf.ragged.range(counts).flat_values
    pieces = tf.strings.substr(tf.gather(values, owners), 8 * index, tf.fill(tf.shape(index), 8))
    words = tf.reshape(tf.io.decode_raw(pieces, tf.int64, fixed_length=8), [-1])
    terms = mix(words + tf.cast(index + 1, tf.int64) * _signed(GOLDEN))
    return mix(tf.math.unsorted_segment_sum(terms, owners, tf.size(values)) + tf.cast(lengths, tf.int64))


def mix(values: tf.Tensor) -> tf.Tensor:
    """Scramble the bits as `daybreak.hashing.mix` does."""
    for shift, factor in MIX_STEPS:
        values = tf.bitwise.bitwise_xor(values, shifted(values, shift)) * _signed(factor)
    return tf.bitwise.bitwise_xor(values, shifted(values, MIX_LAST_SHIFT))


def shifted(values: tf.Tensor, bits: int) -> tf.Tensor:
    """Shift to the right, as if unsigned."""
    return tf.bitwise.bitwise_and(tf.bitwise.right_shift(values, bits), (1 << 64 - bits) - 1)


def _signed(value: int) -> np.int64:
    return np.uint64(value).view(np.int64)


def _finite(values: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_inf(values), tf.sign(values) * LARGEST, values)


def _scaled(each: Input, values: tf.Tensor) -> tf.Tensor:
    values = _finite(values)
    if each.transform == "standardise":
        deviations = (tf.cast(values, tf.float64) - np.array(each.means or each.mean)) / np.array(
            each.scales or each.scale
        )
        clipped = tf.cast(tf.clip_by_value(deviations, -MAX_DEVIATIONS, MAX_DEVIATIONS), tf.float32)
        return tf.where(tf.math.is_nan(values), values, clipped)
    return tf.sign(values) * tf.math.log1p(tf.abs(values)) if each.transform == "log" else values


def _vector(each: Input, values: tf.Tensor) -> tf.Tensor:
    """Scale vectors. One with a NaN is missing, and one of another length fails the request."""
    values = tf.ensure_shape(values, [None, each.length])
    return tf.where(tf.reduce_any(tf.math.is_nan(values), 1, keepdims=True), np.float32("nan"), _scaled(each, values))


def _lookup(vocabulary: Location) -> tf.lookup.experimental.DenseHashTable:
    """Make a vocabulary's hash table, which is saved with the variables.

    A static table would sit in the graph, which holds only 2 GB.
    """
    admitted = read_lookup(vocabulary)
    buckets = 1 << (len(admitted) * 4 // 3 + 1).bit_length()
    table = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, UNSEEN_ROW, *_RESERVED_KEYS, max(4, buckets))
    table.insert(tf.constant(np.asarray(admitted["value"]), tf.string), np.asarray(admitted["row"], dtype=np.int64))
    return table
