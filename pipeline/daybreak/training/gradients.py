"""Sum the gradients of weights that every rank has whole."""

from collections.abc import Sequence

import tensorflow as tf

from daybreak.models.peers import Peers


def as_dense(gradient: tf.Tensor | tf.IndexedSlices | None, weight: tf.Variable) -> tf.Tensor:
    return tf.zeros_like(weight) if gradient is None else tf.convert_to_tensor(gradient)


def totals(peers: Peers, exact: Sequence[tf.Tensor], gradients: Sequence[tf.Tensor], in_fp16: bool) -> list[tf.Tensor]:
    """Both lists, summed over ranks. In few collectives, as each costs milliseconds whatever its size."""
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
