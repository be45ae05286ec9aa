"""Ids repeat within a batch. These find the distinct ones, deal their rows out, and add up what comes back.

Ids and places are int64, as a GPU may hold them: TensorFlow computes with int32 in the host's memory.
"""

from collections.abc import Callable

import tensorflow as tf

from daybreak.native import operations as native


def distinct_keys(keys: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Find the distinct keys, and each key's place among them."""
    return native.distinct(keys) if training and native.are_usable() else tuple(tf.unique(keys, tf.int64))


def take(vectors: tf.Tensor, places: tf.Tensor, training: bool) -> tf.Tensor:
    """Gather as `tf.gather` does, with a dense gradient."""

    def gather(source: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        count, found = tf.shape(source)[0], (native.take if native.are_usable() else tf.gather)(source, places)
        return found, lambda upstream: sums_by_place(upstream, places, count)

    return tf.custom_gradient(gather)(vectors) if training else tf.gather(vectors, places)


def sums_by_place(rows: tf.Tensor, places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return (native.sums_by_place if native.are_usable() else tf.math.unsorted_segment_sum)(rows, places, count)
