"""Ids repeat within a batch. These find the distinct ones, deal their rows out, and add up what comes back.

Ids and places are int64 wherever a GPU may hold them: TensorFlow computes with int32 in the host's memory.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.distributed.devices import on_gpu


def distinct_keys(keys: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Find the distinct int64 keys from 0 up, as `tf.unique` does, but in any order.

    On a CPU NumPy takes a quarter of the time, and rows are fetched faster in its ascending order. But a graph that
    calls Python cannot be exported, so only training uses it.
    """
    if not training or on_gpu():
        return tuple(tf.unique(keys, tf.int64))
    distinct, places = tf.numpy_function(_by_sorting, [keys], [tf.int64, tf.int32], stateful=False)
    return tf.ensure_shape(distinct, [None]), tf.ensure_shape(places, keys.shape)


def take(vectors: tf.Tensor, places: tf.Tensor, training: bool) -> tf.Tensor:
    """Gather as `tf.gather` does, with a dense gradient."""

    def gather(source: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        count = tf.shape(source)[0]
        return tf.gather(source, places), lambda upstream: sums_by_place(upstream, places, count)

    return tf.custom_gradient(gather)(vectors) if training else tf.gather(vectors, places)


def sums_by_place(rows: tf.Tensor, places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Sum as `unsorted_segment_sum` does. On a CPU, a product with a sparse matrix of ones is over twice as fast."""
    if on_gpu():
        return tf.math.unsorted_segment_sum(rows, places, count)
    size = tf.size(places, tf.int64)
    ones = tf.stack([tf.cast(places, tf.int64), tf.range(size)], 1), tf.ones([size]), [tf.cast(count, tf.int64), size]
    return tf.sparse.sparse_dense_matmul(tf.SparseTensor(*ones), rows)


def _by_sorting(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Find the distinct keys by sorting.

    A plain sort is much faster than `argsort`, so each key carries its position in its low bits.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        distinct, inverse = np.unique(keys, return_inverse=True)
        return distinct, inverse.astype(np.int32)
    packed = np.sort(keys << bits | np.arange(len(keys)))
    ordered, is_first, places = packed >> bits, np.ones(len(keys), np.bool_), np.empty(len(keys), np.int32)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    places[packed & (1 << bits) - 1] = np.cumsum(is_first, dtype=np.int32) - 1
    return np.compress(is_first, ordered), places
