"""The piecewise-linear encoding of numbers (Gorishniy et al., 2022), with which a linear layer can draw any curve."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from daybreak.features.schema import Input
from daybreak.native import operations as native
from daybreak.training.network import Labels, Values

QUANTILES = (0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 1)
RAMPS = len(QUANTILES) - 1


class Ramps:
    """[batch, n] -> [batch, n RAMPS]: (clip(x, low, high) - centre) slope, between each two quantiles of a number.

    Ramps have mean 0 and a like spread, whatever the number's unit. A missing number gives zeros.
    """

    def __init__(self, numbers: Sequence[Input]) -> None:
        self._numbers = numbers
        self.labels: Labels = [("ramp", each.identity, str(at)) for each in numbers for at in range(RAMPS)]
        self.knots = tf.Variable(tf.zeros([len(self.labels), 4]), trainable=False)
        """Low, high, centre and slope."""

    def __call__(self, numbers: tf.Tensor, training: bool = False) -> tf.Tensor:
        knots = tf.reshape(tf.transpose(self.knots), [4, len(self._numbers), RAMPS])
        if training and native.are_usable():
            return native.ramps(numbers, knots)
        low, high, centre, slope = tf.unstack(knots)
        is_missing = tf.math.is_nan(numbers)
        clipped = tf.minimum(tf.maximum(tf.where(is_missing, 0.0, numbers)[:, :, None], low), high)
        ramps = (clipped - centre) * slope * tf.cast(~is_missing, tf.float32)[:, :, None]
        return tf.reshape(ramps, [tf.shape(numbers)[0], len(self.labels)])

    def adapt(self, sample: Values) -> None:
        """Place the ramps of each number that has none yet, or whose meaning has changed."""
        knots = self.knots.numpy().reshape(len(self._numbers), RAMPS, 4)
        for at, each in enumerate(self._numbers):
            values = sample[~np.isnan(sample[:, at]), at].astype(np.float64)
            if len(values) and not (each.is_inherited and knots[at, :, 3].any()):
                knots[at] = place_ramps(values)
        self.knots.assign(knots.reshape(self.knots.shape))


def place_ramps(values: np.ndarray) -> np.ndarray:
    """Fit [RAMPS, 4] knots to a number's values. Between equal quantiles the slope is 0."""
    edges = np.quantile(values, QUANTILES, method="nearest")
    low, high, width = edges[:-1], edges[1:], np.diff(edges)
    is_used = width > np.finfo(np.float32).tiny
    slope = np.divide(np.sqrt(2 / max(1, is_used.sum())), width, out=np.zeros(RAMPS), where=is_used)
    return np.stack([low, high, np.clip(values[:, None], low, high).mean(0), slope], 1)
