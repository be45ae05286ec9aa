"""Collectives: what ranks compute together, on tensors, NumPy arrays and gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

Tick = Callable[[], None]
"""Says that the rank is alive. All ranks call it equally often."""


class Peers:
    """A job of one rank. `daybreak.distributed.horovod_ranks.Ranks` is the same over Horovod.

    Every rank makes the same calls, under the same names.
    """

    rank, size = 0, 1
    has_nccl = False

    def total(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        return tensor

    def joined(self, tensor: tf.Tensor, name: str) -> tf.Tensor:
        """Gather every rank's rows, in the order of the ranks."""
        return tensor

    def exchanged(self, tensor: tf.Tensor, counts: tf.Tensor, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Send consecutive rows to each rank, `counts` of them. Returns the rows received, and their counts."""
        return tensor, counts

    def close(self) -> None:
        """Leave the job."""


class ArrayCollectives:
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


def as_dense(gradient: tf.Tensor | tf.IndexedSlices | None, weight: tf.Variable) -> tf.Tensor:
    return tf.zeros_like(weight) if gradient is None else tf.convert_to_tensor(gradient)


def totals(peers: Peers, exact: Sequence[tf.Tensor], gradients: Sequence[tf.Tensor], in_fp16: bool) -> list[tf.Tensor]:
    """Sum both lists over the ranks. It uses few collectives, as each costs milliseconds whatever its size."""
    if peers.size == 1:
        return [*exact, *gradients]
    if in_fp16 and gradients:
        return [*_total(peers, exact, tf.float32, "loss"), *_total(peers, gradients, tf.float16, "dense")]
    widest = tf.float64 if any(gradient.dtype == tf.float64 for gradient in gradients) else tf.float32
    return _total(peers, [*exact, *gradients], widest, "dense")


def _total(peers: Peers, tensors: Sequence[tf.Tensor], kind: tf.DType, name: str) -> list[tf.Tensor]:
    total = peers.total(tf.concat([tf.cast(tf.reshape(tensor, [-1]), kind) for tensor in tensors], 0), name)
    pieces = tf.split(total, tf.stack([tf.size(tensor) for tensor in tensors]), num=len(tensors))
    return [tf.cast(tf.reshape(piece, tf.shape(like)), like.dtype) for piece, like in zip(pieces, tensors, strict=True)]
