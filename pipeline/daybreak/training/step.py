"""A network's training state on one rank, and the step that makes the same update on any number of ranks."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from daybreak.distributed.collectives import as_dense, totals
from daybreak.distributed.devices import device_type
from daybreak.embeddings.layer import JOB_CONTEXT, JobContext
from daybreak.embeddings.optimizers import Posterior, apply_whole, rule_for
from daybreak.loading.batch import Batch, empty_batch
from daybreak.tasks.task import Task, summed_loss
from daybreak.training.network import BuildNetwork, Logits, NetworkSpec

FIRST_LOSS_SCALE = 2.0**12


class State:
    """A network with its optimizer state. With no rule it can only score; with no seed its tables await loading."""

    def __init__(self, build: BuildNetwork, spec: NetworkSpec, context: JobContext) -> None:
        self.spec, self.schema, self.peers = spec, spec.schema, context.peers
        self.posterior = context.rule if isinstance(context.rule, Posterior) else None
        """The tables' rule, under a penalty."""
        self.rule = context.rule and rule_for(spec.train.optimizer, spec.train.accumulator_decay)
        token = JOB_CONTEXT.set(context)
        try:
            self.model = build(spec)
        finally:
            JOB_CONTEXT.reset(token)
        self.dense = {
            name: [weight, *(tf.Variable(tf.zeros_like(weight)) for _ in range(self.rule.slots if self.rule else 0))]
            for name, weight in self.model.weights.items()
        }
        """Each weight, and then its optimizer state."""
        self.stored = self.dense | {name: [weight] for name, weight in self.model.frozen.items()}
        self.steps = tf.Variable(0, dtype=tf.int64)
        self.loss_scale = tf.Variable([FIRST_LOSS_SCALE, 0.0])
        """And the steps since it last changed."""

    @property
    def penalty(self) -> float | None:
        return float(self.posterior.penalty) if self.posterior else None


class Rates(NamedTuple):
    """How far one step goes."""

    dense: float
    tables: float
    row_weight: float = 1.0
    """What a row counts for, under a penalty."""


SCALE_GROWTH_STEPS = 1000


class Stepper:
    """Takes training steps. Sums are kept in units of a usual batch's weight, so that they fit in float16."""

    def __init__(self, state: State, tasks: Sequence[Task], batch_rows: float, row_weight: float) -> None:
        """Trace nothing yet. A usual batch has `batch_rows` rows, whose mean weight is `row_weight`."""
        self._state, self._config, self._tasks = state, state.spec.train, tasks
        self._unit, self._batch_rows = 1 / (batch_rows * row_weight or 1), batch_rows
        example = empty_batch(state.schema, len(tasks))
        spec = tf.nest.map_structure(lambda array: tf.TensorSpec([None, *array.shape[1:]], device_type(array)), example)
        rates = tf.TensorSpec([len(Rates._fields)], tf.float32)
        self._traced_step = tf.function(self._step, input_signature=[spec, rates], autograph=False)
        self.measure = tf.function(self._measure, input_signature=[spec], autograph=False)
        """Returns the summed loss and weight of all ranks' rows, and learns nothing."""
        self.logits = tf.function(self._logits, input_signature=[spec], autograph=False)

    def step(self, batch: Batch, rates: Rates) -> tf.Tensor:
        """Learn this rank's rows. Returns the mean loss of all ranks' rows, which a GPU may yet be working on."""
        arrays, traced = tf.nest.flatten([batch, np.array(rates, np.float32)]), self._concrete_step
        # An ordinary call would match its arguments to the signature anew, while all cores wait.
        tensors = [tf.convert_to_tensor(array, like.dtype) for array, like in zip(arrays, traced.inputs, strict=False)]
        return traced._call_flat(tensors, traced.captured_inputs)

    @cached_property
    def _concrete_step(self) -> tf.types.experimental.ConcreteFunction:
        return self._traced_step.get_concrete_function()

    def _step(self, batch: Batch, rates: tf.Tensor) -> tf.Tensor:
        config, state, weights = self._config, self._state, batch.weights * self._unit
        layers, weight = state.model.layers, tf.reduce_sum(weights)
        with tf.GradientTape() as tape:
            loss = summed_loss(self._tasks, self._logits(batch, training=True), batch.labels, weights)
            penalised = loss + state.model.penalty() * weight
        scale = state.loss_scale[0] if config.scales_loss else tf.ones([])
        sources = [variables[0] for variables in state.dense.values()]
        matrices = [[matrix.value for matrix in layer.trainable_weights] for layer in layers]
        dense, sparse = tape.gradient(penalised, [sources, matrices], scale)
        dense = [as_dense(*each) for each in zip(dense, sources, strict=True)]
        sparse = [layer.total_gradients(each) for layer, each in zip(layers, sparse, strict=True)]
        loss, weight, *dense = totals(state.peers, [loss, weight], dense, config.compression == "fp16")
        factor = tf.math.reciprocal_no_nan(weight * scale)
        if config.clip_norm or config.scales_loss:
            squares = sum(layer.squared_norm(each) for layer, each in zip(layers, sparse, strict=True))
            norm = tf.sqrt(squares + tf.square(tf.linalg.global_norm(dense))) * factor
            factor *= tf.minimum(1.0, config.clip_norm / norm) if config.clip_norm else 1.0
        apply = partial(self._apply, dense, sparse, factor, weight * self._batch_rows, Rates(*tf.unstack(rates)))
        if config.scales_loss:
            tf.cond(tf.math.is_finite(norm), apply, lambda: None)
            self._adjust_scale(tf.math.is_finite(norm))
        else:
            apply()
        return tf.math.divide_no_nan(loss, weight)

    def _measure(self, batch: Batch) -> tf.Tensor:
        sums = [
            summed_loss(self._tasks, self._logits(batch), batch.labels, batch.weights),
            tf.reduce_sum(batch.weights),
        ]
        return self._state.peers.total(tf.stack(sums), "measured")

    def _logits(self, batch: Batch, training: bool = False) -> Logits:
        return self._state.model(batch.dense, batch.ids, batch.bags, training)

    def _apply(
        self,
        dense: Sequence[tf.Tensor],
        sparse: list[list[tf.IndexedSlices]],
        factor: tf.Tensor,
        rows: tf.Tensor,
        rates: Rates,
    ) -> None:
        """Update all weights. `factor` turns the gradients into means over the batch's `rows`."""
        state, number = self._state, tf.cast(self._state.steps.assign_add(1), tf.float32)
        assert state.rule
        root = tf.sqrt(rates.row_weight)  # evidence is the gradient's square, so this weighs it and the step alike
        rate, scale = (rates.tables * root, factor * rows * root) if state.posterior else (rates.tables, factor)
        for layer, gradients in zip(state.model.layers, sparse, strict=True):
            layer.apply_totals(gradients, rate, scale, number)
        for (name, variables), gradient in zip(state.dense.items(), dense, strict=True):
            apply_whole(state.rule, variables, gradient * factor, rates.dense * state.model.pace(name), number)
        state.model.constrain()

    def _adjust_scale(self, is_finite: tf.Tensor) -> None:
        """Adjust the loss scale.

        A step that overflows is left out, and halves the scale. A long run without one doubles it.
        """
        scale, age = tf.unstack(self._state.loss_scale)
        kept = tf.where(age < SCALE_GROWTH_STEPS, tf.stack([scale, age + 1]), tf.stack([2 * scale, 0.0]))
        self._state.loss_scale.assign(tf.where(is_finite, kept, tf.stack([scale / 2, 0.0])))
