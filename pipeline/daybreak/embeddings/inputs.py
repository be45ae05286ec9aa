"""Encoded features as a dictionary of plain tensors, which any Keras layer can take.

A number is [batch, 1], and 0 where it is missing; `<name>__missing` is 1 there. An id is [batch, 1]. A list is
[batch, longest], padded with 0, which no item has; its weights, under their column's name, are padded alike. A
vector is [batch, length], and is missing as a number is.
"""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from daybreak.features.schema import MISSING_ROW, Schema
from daybreak.loading.batch import Bag

MISSING_SUFFIX = "__missing"


def keras_inputs(schema: Schema) -> dict[str, keras.KerasTensor]:
    """Make a `keras.Input` for each of the features, by name."""
    kinds: dict[str, tuple[int | None, str]] = {}
    kinds |= {each.name + suffix: (1, "float32") for each in schema.dense for suffix in ("", MISSING_SUFFIX)}
    for each in schema.vectors:
        kinds |= {each.name: (each.length, "float32"), each.name + MISSING_SUFFIX: (1, "float32")}
    kinds |= {each.name: (1, "int32") for each in schema.single} | {each.name: (None, "int32") for each in schema.bags}
    kinds |= {each.weights: (None, "float32") for each in schema.bags if each.weights}
    return {name: keras.Input((size,), dtype=kind, name=name.replace("/", "_")) for name, (size, kind) in kinds.items()}


def by_name(schema: Schema, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag]) -> dict[str, tf.Tensor]:
    is_missing, features = tf.math.is_nan(dense), dict[str, tf.Tensor]()
    for suffix, matrix in (("", tf.where(is_missing, 0.0, dense)), (MISSING_SUFFIX, tf.cast(is_missing, tf.float32))):
        features |= {each.name + suffix: matrix[:, at : at + 1] for at, each in enumerate(schema.dense)}
        features |= {
            each.name + suffix: matrix[:, at][:, : 1 if suffix else None] for each, at in schema.vector_columns
        }
    features |= {each.name: tf.cast(ids[:, at : at + 1], tf.int32) for at, each in enumerate(schema.single)}
    for each, bag in zip(schema.bags, bags, strict=True):
        features[each.name] = tf.cast(_padded(bag.ids, bag.offsets), tf.int32)
        features |= {each.weights: _padded(bag.weights, bag.offsets)} if each.weights else {}
    return features


def ids_and_bags(schema: Schema, features: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, list[Bag]]:
    count, bags = tf.shape(next(iter(features.values())))[0], []
    columns = [tf.reshape(tf.cast(features[each.name], tf.int64), [-1, 1]) for each in schema.single]
    for each in schema.bags:
        items = tf.cast(features[each.name], tf.int64)
        weights = features[each.weights] if each.weights else tf.ones(tf.shape(items))
        bags.append(bag_of(items, weights, tf.not_equal(items, MISSING_ROW)))
    return tf.concat([tf.zeros([count, 0], tf.int64), *columns], 1), bags


def bag_of(items: tf.Tensor, weights: tf.Tensor, kept: tf.Tensor) -> Bag:
    """Make a bag from padded lists."""
    offsets = tf.concat([tf.zeros(1, tf.int64), tf.cumsum(tf.reduce_sum(tf.cast(kept, tf.int64), 1))], 0)
    return Bag(offsets, tf.boolean_mask(items, kept), tf.boolean_mask(weights, kept))


def _padded(values: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Pad a bag's lists to a width of at least one, as layers cannot pool over nothing."""
    starts, ends = offsets[:-1, None], offsets[1:, None]  # a RaggedTensor would do this on the host
    places = starts + tf.range(tf.maximum(tf.reduce_max(ends - starts), 1))
    return tf.gather(tf.concat([values, tf.zeros(1, values.dtype)], 0), tf.where(places < ends, places, offsets[-1]))
