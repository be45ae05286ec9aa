"""One training step over all ranks. It makes the same update on any number of them."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import tensorflow as tf

from daybreak.loading.batch import Batch, empty_batch
from daybreak.models.optimizers import Rule
from daybreak.training.state import State


class Collectives(Protocol):
    def total(self, tensor: tf.Tensor, name: str) -> tf.Tensor: ...
    def joined(self, tensor: tf.Tensor, name: str) -> tf.Tensor: ...


def make_step(
    state: State, rule: Rule, ranks: Collectives, negative_rate: float
) -> Callable[[Batch, float], tf.Tensor]:
    """The step takes this rank's rows and a learning rate, and returns the whole batch's mean loss.

    Sampling negatives at a rate r raises the logit by -ln r. That is added here, so the model itself stays calibrated.
    """
    weights = [variables[0] for variables in state.dense.values()]

    def step(batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        rows, places = tf.unique(state.tables.rows_of(batch.ids, batch.bags))
        vectors = tf.gather(tf.gather(state.sparse[0], rows), places)
        with tf.GradientTape() as tape:
            tape.watch(vectors)
            logits = state.network(batch.dense, state.tables.pooled(vectors, batch.ids, batch.bags), training=True)
            losses = tf.nn.sigmoid_cross_entropy_with_logits(batch.labels, logits - math.log(negative_rate))
            loss = tf.reduce_sum(losses * batch.weights)
        by_id, *dense = tape.gradient(loss, [vectors, *weights], unconnected_gradients="zero")
        loss, weight, *dense = _totals(ranks, [loss, tf.reduce_sum(batch.weights), *dense])
        rows, by_row = _row_totals(ranks, rows, tf.math.unsorted_segment_sum(by_id, places, tf.size(rows)))
        scale, count = tf.math.reciprocal_no_nan(weight), tf.cast(state.steps.assign_add(1), tf.float32)
        for (variable, *slots), gradient in zip(state.dense.values(), dense, strict=True):
            descent, updated = rule.step(gradient * scale, slots, count)
            variable.assign_sub(rate * descent)
            for slot, value in zip(slots, updated, strict=True):
                slot.assign(value)
        table, *slots = state.sparse
        descent, updated = rule.step(by_row * scale, [tf.gather(slot, rows) for slot in slots], count)
        table.scatter_sub(tf.IndexedSlices(rate * descent, rows))
        for slot, value in zip(slots, updated, strict=True):
            slot.scatter_update(tf.IndexedSlices(value, rows))
        return loss * scale

    batch_spec = tf.nest.map_structure(
        lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), empty_batch(state.schema)
    )
    traced: Callable[[Batch, float], tf.Tensor] = tf.function(
        step, input_signature=[batch_spec, tf.TensorSpec([], tf.float32)], autograph=False
    )
    return traced


def _totals(ranks: Collectives, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """In one collective, as each costs milliseconds whatever its size."""
    total = ranks.total(tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0), "dense")
    pieces = tf.split(total, [tensor.shape.num_elements() for tensor in tensors])
    return [tf.reshape(piece, tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def _row_totals(ranks: Collectives, rows: tf.Tensor, gradients: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Row numbers and gradients travel together, as 32-bit words."""
    words = tf.concat([tf.bitcast(rows, tf.int32), tf.bitcast(gradients, tf.int32)], 1)
    words = tf.ensure_shape(ranks.joined(words, "sparse"), words.shape)
    rows, places = tf.unique(tf.bitcast(words[:, :2], tf.int64))
    return rows, tf.math.unsorted_segment_sum(tf.bitcast(words[:, 2:], tf.float32), places, tf.size(rows))
