"""One training step over all ranks. It makes the same update on any number of them."""

import math
from collections.abc import Sequence

import tensorflow as tf

from daybreak.config.training import TrainConfig
from daybreak.loading.batch import Batch, empty_batch
from daybreak.models.optimizers import apply_whole
from daybreak.training.state import State

SCALE_GROWTH_STEPS = 1000


class Stepper:
    """`batch_weight` is that of a usual batch. Sums are kept in this unit, so that they fit in float16."""

    def __init__(self, state: State, config: TrainConfig, batch_weight: float) -> None:
        self._state, self._config, self._unit = state, config, 1 / (batch_weight or 1)
        self._peers = state.embeddings.peers
        example = empty_batch(state.embeddings.schema)
        spec = tf.nest.map_structure(lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), example)
        self.step = tf.function(self._step, input_signature=[spec, tf.TensorSpec([], tf.float32)], autograph=False)
        """Takes this rank's rows and a learning rate. Returns the mean loss of all ranks' rows."""
        self.measure = tf.function(self._measure, input_signature=[spec], autograph=False)
        """Returns the summed loss and weight of all ranks' rows, and learns nothing."""

    def _step(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        config, embeddings, weights = self._config, self._state.embeddings, batch.weights * self._unit
        with tf.GradientTape() as tape:
            embedded = embeddings(batch.ids, batch.bags, training=True)
        scale = self._state.loss_scale[0] if config.mixed_precision else tf.ones([])
        dense_part = (
            tf.function(self._dense_part, jit_compile=True, autograph=False) if config.xla else self._dense_part
        )
        loss, by_embedded, *dense = dense_part(batch.dense, embedded, batch.labels, weights, scale)
        matrices = [weight.value for weight in embeddings.trainable_weights]
        sparse = embeddings.total_gradients(tape.gradient(embedded, matrices, by_embedded) if matrices else [])
        loss, weight, *dense = self._totals([loss, tf.reduce_sum(weights)], dense)
        factor = tf.math.reciprocal_no_nan(weight * scale)
        if config.clip_norm or config.mixed_precision:
            norm = tf.sqrt(embeddings.squared_norm(sparse) + tf.square(tf.linalg.global_norm(dense))) * factor
            factor *= tf.minimum(1.0, config.clip_norm / norm) if config.clip_norm else 1.0
        if config.mixed_precision:
            tf.cond(tf.math.is_finite(norm), lambda: self._apply(dense, sparse, factor, rate), lambda: None)
            self._adjust_scale(tf.math.is_finite(norm))
        else:
            self._apply(dense, sparse, factor, rate)
        return tf.math.divide_no_nan(loss, weight)

    def _measure(self, batch: Batch) -> tf.Tensor:
        logits = self._state.network(batch.dense, self._state.embeddings(batch.ids, batch.bags))
        sums = [self._loss(logits, batch.labels, batch.weights), tf.reduce_sum(batch.weights)]
        return self._peers.total(tf.stack(sums), "measured")

    def _dense_part(
        self, numbers: tf.Tensor, embedded: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, scale: tf.Tensor
    ) -> list[tf.Tensor]:
        """The loss, and its scaled gradients by the embeddings and by each dense weight. It has no collective."""
        with tf.GradientTape() as tape:
            tape.watch(embedded)
            loss = self._loss(self._state.network(numbers, embedded, training=True), labels, weights)
        sources = [embedded, *(variables[0] for variables in self._state.dense.values())]
        return [loss, *tape.gradient(loss, sources, scale, unconnected_gradients="zero")]

    def _loss(self, logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Sampling negatives at a rate r raises the logit by -ln r. Adding that here keeps the model calibrated."""
        logits -= math.log(self._config.negative_rate)
        return tf.reduce_sum((tf.nn.softplus(logits) - labels * logits) * weights)

    def _totals(self, exact: Sequence[tf.Tensor], gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """In few collectives, as each costs milliseconds whatever its size."""
        if self._peers.size == 1:
            return [*exact, *gradients]
        if self._config.compression == "fp16":
            return [*self._total(exact, tf.float32, "loss"), *self._total(gradients, tf.float16, "dense")]
        return self._total([*exact, *gradients], tf.float32, "dense")

    def _total(self, tensors: Sequence[tf.Tensor], kind: tf.DType, name: str) -> list[tf.Tensor]:
        flat = tf.cast(tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0), kind)
        total = tf.cast(self._peers.total(flat, name), tf.float32)
        pieces = tf.split(total, tf.stack([tf.size(tensor) for tensor in tensors]), num=len(tensors))
        return [tf.reshape(piece, tf.shape(tensor)) for piece, tensor in zip(pieces, tensors, strict=True)]

    def _apply(
        self, dense: Sequence[tf.Tensor], sparse: Sequence[tf.IndexedSlices], factor: tf.Tensor, rate: tf.Tensor
    ) -> None:
        embeddings = self._state.embeddings
        assert embeddings.rule
        number = embeddings.apply_totals(sparse, rate, factor)
        for variables, gradient in zip(self._state.dense.values(), dense, strict=True):
            apply_whole(embeddings.rule, variables, gradient * factor, rate, number)

    def _adjust_scale(self, is_finite: tf.Tensor) -> None:
        """A step that overflows is left out, and halves the scale. A long run without one doubles it."""
        scale, age = tf.unstack(self._state.loss_scale)
        kept = tf.where(age < SCALE_GROWTH_STEPS, tf.stack([scale, age + 1]), tf.stack([2 * scale, 0.0]))
        self._state.loss_scale.assign(tf.where(is_finite, kept, tf.stack([scale / 2, 0.0])))
