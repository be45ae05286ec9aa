"""The projection by which a vector takes its place among the embeddings."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from daybreak.features.schema import Input
from daybreak.record import fingerprint

PROJECTION = "projection_"
"""How the names of projections' weights start."""
START = 0.1
"""The deviation of a new projection's outputs, which is about that of a young embedding's columns."""


class Projection:
    """[batch, numbers] -> [batch, 1, width]: W v / sqrt(length), for one standardised vector v among the numbers.

    A missing vector has an embedding of its own.
    """

    def __init__(self, vector: Input, columns: slice, width: int, dense: Callable[..., keras.layers.Dense]) -> None:
        """Make the layer with `dense`, under a name that stays as long as the vector's meaning and length do."""
        self.label, self._columns = f"{vector.identity}{vector.length}", columns
        self.layer = dense(PROJECTION + fingerprint(self.label), vector.length + 1, width, use_bias=False)
        start = self.layer.kernel.numpy()
        start *= START / start.std()
        start[:, 0] = start[-1] = 0  # the bias, and the missing vector
        self.layer.kernel.assign(start)

    def __call__(self, numbers: tf.Tensor) -> tf.Tensor:
        values = numbers[:, self._columns]
        is_missing = tf.math.is_nan(values[:, :1])
        values = tf.where(is_missing, 0.0, values) / np.float32(np.sqrt(values.shape[1]))
        return tf.cast(self.layer(tf.concat([values, tf.cast(is_missing, "float32")], 1)), "float32")[:, None]
