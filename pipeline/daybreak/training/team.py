"""The job's collectives, on NumPy arrays."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from daybreak.models.peers import Peers
from daybreak.training.loop import Tick


class Team:
    def __init__(self, peers: Peers, tick: Tick) -> None:
        self._peers, self.rank, self.size, self.tick = peers, peers.rank, peers.size, tick

    def total(self, values: ArrayLike) -> NDArray[np.float64]:
        array = np.asarray(values, np.float64)
        return array if self.size == 1 else np.asarray(self._peers.total(tf.constant(array), "array_total"))

    def exchanged(self, rows: NDArray[Any], counts: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Send consecutive rows to each rank, `counts` of them. Returns the rows received, and their counts."""
        if self.size == 1:
            return rows, counts
        sent = tf.constant(rows), tf.constant(counts.astype(np.int32))
        received, received_counts = self._peers.exchanged(*sent, "array_rows")
        return np.asarray(received), np.asarray(received_counts, np.int64)
