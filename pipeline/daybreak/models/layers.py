"""What the dense parts of DLRM and DCNv2 share."""

from collections.abc import Sequence
from itertools import count

import keras
import tensorflow as tf

from daybreak.config.models import ModelConfig
from daybreak.features.schema import Schema

Labels = list[tuple[str, ...]]
"""What each place along an axis stands for. By these a weight finds its place again when features change."""
Axis = int | Labels


def size_of(axis: Axis) -> int:
    return axis if isinstance(axis, int) else len(axis)


class DenseLayers(keras.Model):  # type: ignore[misc]
    """numbers [batch, m], NaN where missing, and embeddings [batch, n, width] -> logits [batch].

    The bottom MLP sees each number, whether it is missing, and a constant, so it has an output with no numbers too.
    The linear term is a learnt weighting of the same and of the embeddings.
    """

    def __init__(self, config: ModelConfig, schema: Schema, seed: int, policy: str) -> None:
        super().__init__(name=config.network, dtype="float32")
        self._policy, self._seeds = policy, count(seed)
        self._axes: dict[str, tuple[Axis, Axis]] = {}
        self._dense_layers: list[keras.layers.Dense] = []
        self.vector_names = [each.identity for each in schema.embedded]
        self.summary_labels: Labels = [("summary", str(index)) for index in range(config.bottom_widths[-1])]
        self.embedding_labels: Labels = [
            (name, str(at)) for name in self.vector_names for at in range(config.embedding_dim)
        ]
        numbers: Labels = [
            ("constant",),
            *((role, each.identity) for role in ("value", "missing") for each in schema.dense),
        ]
        self.bottom = self.mlp("bottom", numbers, config.bottom_widths)
        self.linear = self._linear(numbers) if config.linear else None
        self.built = True

    def logits(self, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        """[batch, 1], from the bottom MLP's output and the embeddings."""
        raise NotImplementedError

    def call(self, numbers: tf.Tensor, embeddings: tf.Tensor, training: bool = False) -> tf.Tensor:
        is_missing = tf.math.is_nan(numbers)
        columns = [
            tf.ones([tf.shape(numbers)[0], 1]),
            tf.where(is_missing, 0.0, numbers),
            tf.cast(is_missing, "float32"),
        ]
        numbers = tf.concat(columns, 1)
        summary = through(self.bottom, numbers)
        logits = tf.cast(self.logits(summary, tf.cast(embeddings, summary.dtype), training), "float32")
        if self.linear:
            logits += sum(
                tf.cast(layer(x), "float32") for layer, x in zip(self.linear, (numbers, flat(embeddings)), strict=False)
            )
        return logits[:, 0]

    def dense(
        self, name: str, inputs: Axis, outputs: Axis, activation: str | None = None, **options: object
    ) -> keras.layers.Dense:
        options = {"kernel_initializer": keras.initializers.GlorotUniform(next(self._seeds))} | options
        layer = keras.layers.Dense(size_of(outputs), activation, name=name, dtype=self._policy, **options)
        layer.build((None, size_of(inputs)))
        self._axes[name] = (inputs, outputs)
        self._dense_layers.append(layer)
        return layer

    def mlp(self, name: str, inputs: Axis, widths: Sequence[int], last: str | None = None) -> list[keras.layers.Dense]:
        activations = [*["relu"] * (len(widths) - 1), last]
        shapes = zip([inputs, *widths], widths, activations, strict=False)
        return [self.dense(f"{name}_{index}", *shape) for index, shape in enumerate(shapes)]

    def named_weights(self) -> dict[str, tf.Variable]:
        return {f"{layer.name}/{weight.name}": weight.value for layer in self._dense_layers for weight in layer.weights}

    def axis_labels(self, name: str) -> list[Labels | None]:
        """None for an axis that features do not affect."""
        layer, weight = name.split("/")
        return [None if isinstance(axis, int) else list(axis) for axis in self._axes[layer][weight == "bias" :]]

    def start_at(self, logit: float) -> None:
        self._dense_layers[-1].bias.assign([logit])

    def _linear(self, numbers: Labels) -> list[keras.layers.Dense]:
        layers = [self.dense("linear_numbers", numbers, 1, use_bias=False, kernel_initializer="zeros")]
        if self.embedding_labels:
            start = keras.initializers.Constant(LINEAR_START)
            layers.append(
                self.dense("linear_embeddings", self.embedding_labels, 1, use_bias=False, kernel_initializer=start)
            )
        return layers


LINEAR_START = 0.25
"""Away from zero, so that embeddings get a gradient from the first step."""


def through(layers: Sequence[keras.layers.Layer], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values


def flat(embeddings: tf.Tensor) -> tf.Tensor:
    return tf.reshape(embeddings, [tf.shape(embeddings)[0], embeddings.shape[1] * embeddings.shape[2]])
