"""Pooling a list by attention to the candidate, after DIN (Zhou et al., 2018)."""

import tensorflow as tf

SHARPNESS = 5.0
SMALL_SQUARE = 0.003
"""An embedding whose squared norm is below this has hardly a direction, and is like nothing."""


def attend(items: tf.Tensor, weights: tf.Tensor, owners: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
    """Pool items [n, width], each of which has a weight and an owner among the candidates [batch, width]."""
    count = tf.shape(candidates)[0]
    items = tf.stop_gradient(items[:, 1:])
    likeness = tf.reduce_sum(_direction(items) * tf.gather(_direction(candidates[:, 1:]), owners), 1, keepdims=True)
    shares = tf.exp(SHARPNESS * likeness) * weights[:, None]
    sums = tf.math.unsorted_segment_sum(tf.concat([likeness, items], 1) * shares, owners, count)
    return tf.math.divide_no_nan(sums, tf.math.unsorted_segment_sum(tf.abs(shares), owners, count))


def _direction(vectors: tf.Tensor) -> tf.Tensor:
    return vectors * tf.math.rsqrt(tf.reduce_sum(tf.square(vectors), 1, keepdims=True) + SMALL_SQUARE)
