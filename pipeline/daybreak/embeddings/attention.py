"""Pool a list by attention to the candidate, as DIN does (Zhou et al., 2018), with a cosine in place of its MLP.

It has no weights of its own. So it works in any network, and all that it has to learn is which ids are alike.
"""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

SHARPNESS = 5.0
"""An item that is just like the candidate counts e^5 times as much as one that is unrelated."""
YOUNG_SQUARE = 0.1
"""An embedding whose squared norm is below this has little direction yet, and is like no other."""
MATCH_SCALE = 2.0
"""Brings a match to the size of an id's bias."""


def attend(
    items: tf.Tensor, weights: tf.Tensor, owners: tf.Tensor, candidates: tf.Tensor, is_bias: NDArray[np.bool_]
) -> tf.Tensor:
    """Pool items [n, width], each with a weight and the row of its candidate in [batch, width], to [batch, width].

    With a_i = exp(SHARPNESS cos(item_i, candidate)), the result is sum a_i item_i / sum a_i; an empty list gives zeros.
    In place of the first column, an id's bias, is the list's match with the candidate: ln(mean a_i) / SHARPNESS, a soft
    maximum of the cosines.

    An item learns only from its cosine. That is taken over the second half of the columns, and moves none that
    `is_bias` flags. So the first half and the biases hold only the evidence of the id's own rows.
    """

    def total(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, owners, tf.shape(candidates)[0])

    directions = _direction(items, is_bias) * tf.gather(_direction(candidates, is_bias), owners)
    cosines, items, weights = tf.reduce_sum(directions, 1, keepdims=True), items[:, 1:], weights[:, None]
    attention = tf.exp(SHARPNESS * cosines)
    match = tf.math.log1p(tf.math.divide_no_nan(total(tf.abs(weights) * (attention - 1)), total(tf.abs(weights))))
    pooled = total(tf.stop_gradient(items * (weights * attention)))
    pooled = tf.math.divide_no_nan(pooled, tf.stop_gradient(total(tf.abs(weights) * attention)))
    return tf.concat([match * (MATCH_SCALE / SHARPNESS), pooled], 1)


def _direction(embeddings: tf.Tensor, is_bias: NDArray[np.bool_]) -> tf.Tensor:
    half = slice((len(is_bias) + 1) // 2, None)
    keys = embeddings[:, half]
    keys = tf.where(is_bias[half], tf.stop_gradient(keys), keys) if is_bias[half].any() else keys
    return keys * tf.math.rsqrt(tf.reduce_sum(tf.square(keys), 1, keepdims=True) + YOUNG_SQUARE)
