"""Look up the history that a version carries, inside the SavedModel. It mirrors `daybreak.features.history.carried`."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import tensorflow as tf

from daybreak.export.encoder import hash_text, mix, shifted
from daybreak.features.history.carried import CarriedTable
from daybreak.features.transforms import as_floats
from daybreak.rows.ids import ZERO_FRACTION


class HistoryLookup:
    """One history as variables, which no limit of 2 GB binds: sorted keys, and each one's number or stretch of ids."""

    def __init__(self, table: CarriedTable) -> None:
        self._feature, self.name = table.feature, table.feature.name
        self._keys, self._unknown = _variable(table.keys), len(table.keys) - 1
        if self._feature.of:
            items = tf.constant([*table.values.flatten().to_pylist(), ""], tf.string)
            self._values, self._offsets = _variable(items), _variable(np.asarray(table.values.offsets))
        else:
            self._values = _variable(as_floats(table.values))
        self.variables = [self._keys, self._values, *([self._offsets] if self._feature.of else [])]

    def __call__(self, columns: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Give each row's number, or its ids padded with empty text."""
        hashes = (hash_text(tf.strings.regex_replace(columns[name], *ZERO_FRACTION)) for name in self._feature.by)
        keys, held = shifted(reduce(lambda key, more: mix(key) + more, hashes), 1), self._keys.read_value()
        places = tf.searchsorted(held, keys, out_type=tf.int64)
        places = tf.where(tf.equal(tf.gather(held, places), keys), places, np.int64(self._unknown))
        if not self._feature.of:
            return tf.gather(self._values, places)
        starts, ends = (tf.gather(self._offsets, at)[:, None] for at in (places, places + 1))
        items = starts + tf.range(tf.maximum(tf.reduce_max(ends - starts), 0))
        return tf.gather(self._values, tf.where(items < ends, items, np.int64(self._values.shape[0] - 1)))


def _variable(values: object) -> tf.Variable:
    with tf.device("CPU"):
        return tf.Variable(values, trainable=False)
