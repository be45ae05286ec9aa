"""A step of a compiled Keras model over all ranks, and its metrics over all their rows."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from daybreak.distributed.collectives import ArrayCollectives, Peers, as_dense, totals
from daybreak.spark_ml.shapes import Columns, packed_inputs, packed_labels

Arrays = Sequence[tf.Tensor]


def evaluate(model: keras.Model, columns: Columns, arrays: Arrays, training: bool) -> tf.Tensor:
    """Compute a batch's loss, and count its rows in the metrics."""
    features, labels = arrays[: len(columns.features)], arrays[len(columns.features) :][: len(columns.labels)]
    inputs, weights = packed_inputs(model, columns.features, features), arrays[-1] if columns.weight else None
    outputs = model(inputs, training=training)
    truth = packed_labels(outputs, [column.name for column in columns.labels], labels)
    loss = model._compute_loss(x=inputs, y=truth, y_pred=outputs, sample_weight=weights, training=training)
    model._loss_tracker.update_state(loss, sample_weight=tf.shape(labels[0])[0])
    model.compute_metrics(inputs, truth, outputs, sample_weight=weights)
    return loss


class KerasStepper:
    """Runs the training and validation steps. Batches come in at most a few sizes, and each is traced once."""

    def __init__(self, model: keras.Model, columns: Columns, peers: Peers, in_fp16: bool) -> None:
        self._model, self._columns, self._peers, self._in_fp16 = model, columns, peers, in_fp16
        self.step = tf.function(self._step, autograph=False)
        """Takes this rank's rows, or None, their share of all ranks', and whether to stop. Returns loss and stop."""
        self.measure = tf.function(lambda arrays: evaluate(model, columns, arrays, False), autograph=False)

    def _step(self, arrays: Arrays | None, share: tf.Tensor, wants_stop: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        model, loss = self._model, tf.zeros([])
        weights, gradients = [weight.value for weight in model.trainable_weights], [None] * len(model.trainable_weights)
        if arrays is not None:
            with tf.GradientTape() as tape:
                loss = evaluate(model, self._columns, arrays, True)
                scaled = model.optimizer.scale_loss(loss := loss * tf.cast(share, loss.dtype))
            gradients = tape.gradient(scaled, weights)
        dense = [as_dense(*each) for each in zip(gradients, weights, strict=True)]
        loss, stops, *dense = totals(self._peers, [tf.cast(loss, tf.float32), wants_stop], dense, self._in_fp16)
        model.optimizer.apply(dense, model.trainable_weights)
        return loss, stops


def total_metrics(model: keras.Model, collectives: ArrayCollectives) -> dict[str, Any]:
    """Compute the metrics over all ranks' rows, and reset them. Keras's metrics keep sums, which can be added up."""
    _set_to_total(model.metrics_variables, collectives, 1)
    results = {name: np.asarray(value).tolist() for name, value in model.get_metrics_result().items()}
    model.reset_metrics()
    return results


def share_statistics(model: keras.Model, collectives: ArrayCollectives) -> None:
    """Average the statistics that each rank gathers from its own rows, such as batch normalisation's."""
    moving = [
        weight for weight in model.non_trainable_weights if weight.aggregation == "mean" or "moving" in weight.name
    ]
    _set_to_total(moving, collectives, collectives.size)


def _set_to_total(variables: Sequence[keras.Variable], collectives: ArrayCollectives, divisor: int) -> None:
    if collectives.size == 1 or not variables:
        return
    values = [variable.numpy() for variable in variables]
    total = collectives.total(np.concatenate([value.ravel() for value in values], dtype=np.float64)) / divisor
    for variable, value, part in zip(
        variables, values, np.split(total, np.cumsum([each.size for each in values])), strict=False
    ):
        variable.assign(part.reshape(value.shape).astype(value.dtype))
