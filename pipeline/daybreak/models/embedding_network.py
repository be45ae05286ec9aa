"""The base of the built-in networks. It does all but the interaction, which is the one thing in which they differ."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from daybreak.embeddings.layer import DistributedEmbeddings
from daybreak.loading.batch import Bag
from daybreak.training.network import Labels, Logits, Network, NetworkSpec, Values

Axis = int | Labels
Layers = list[keras.layers.Dense]
LINEAR_START = 0.25
"""Away from zero, so that embeddings get a gradient from the first step."""


class EmbeddingNetwork(Network):
    """logit = tower(interact(bottom(numbers), embeddings)) + linear(numbers, embeddings), with a tower for each task.

    The bottom MLP sees each number, whether it is missing, and a constant, so it has an output with no numbers too.
    A subclass makes its layers in `build`, with `dense` and `mlp`, and applies them in `interact`.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        settings, schema = spec.settings, spec.schema
        self.policy = "mixed_float16" if spec.train.mixed_precision else "float32"
        self.layers, self.weights, self.frozen = [DistributedEmbeddings(schema, settings.embedding_dim)], {}, {}
        self._seeds, self._axes = count(spec.train.seed), dict[str, tuple[Axis, Axis]]()
        self.vector_names = [each.identity for each in schema.embedded]
        self.summary_labels: Labels = [("summary", str(index)) for index in range(settings.bottom_widths[-1])]
        self.embedding_labels: Labels = [
            (name, str(at)) for name in self.vector_names for at in range(settings.embedding_dim)
        ]
        numbers: Labels = [
            ("constant",),
            *((role, each.identity) for role in ("value", "missing") for each in schema.dense),
        ]
        # The main task's weights have no suffix, so they keep their names when other tasks come and go.
        suffixes = {task: f"_{task}" if at else "" for at, task in enumerate(spec.tasks)}
        self._bottom = self.mlp("bottom", numbers, settings.bottom_widths)
        self._linear = {
            task: self._linear_term(numbers, end) if settings.linear else [] for task, end in suffixes.items()
        }
        hidden, widths = self.build(settings)
        self._towers = {task: self.mlp(f"top{end}", hidden, widths) for task, end in suffixes.items()}
        self._logits = tf.function(self.logits, jit_compile=True, autograph=False) if spec.train.xla else self.logits

    @abstractmethod
    def build(self, settings: Any) -> tuple[Labels, Sequence[int]]:
        """Make the interaction's layers. Returns the labels of its outputs, and the widths of a tower."""

    @abstractmethod
    def interact(self, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        """Combine the bottom MLP's output [batch, m] and the embeddings [batch, n, width] into [batch, outputs]."""

    def __call__(self, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag], training: bool = False) -> Logits:
        logits: Logits = self._logits(dense, self.layers[0](ids, bags, training=training), training)
        return logits

    def logits(self, numbers: tf.Tensor, embeddings: tf.Tensor, training: bool = False) -> Logits:
        """Compute all that follows the lookup. `numbers` are NaN where missing."""
        is_missing, ones = tf.math.is_nan(numbers), tf.ones([tf.shape(numbers)[0], 1])
        numbers = tf.concat([ones, tf.where(is_missing, 0.0, numbers), tf.cast(is_missing, "float32")], 1)
        summary = through(self._bottom, numbers)
        hidden = self.interact(summary, tf.cast(embeddings, summary.dtype), training)

        def logit(task: str) -> tf.Tensor:
            linear = (layer(x) for layer, x in zip(self._linear[task], (numbers, flat(embeddings)), strict=False))
            return tf.add_n([tf.cast(term, "float32") for term in (through(self._towers[task], hidden), *linear)])[:, 0]

        return {task: logit(task) for task in self._towers}

    def dense(
        self, name: str, inputs: Axis, outputs: Axis, activation: str | None = None, **options: object
    ) -> keras.layers.Dense:
        """Make a layer whose weights are trained and stored. An axis with labels survives a change of features."""
        options = {"kernel_initializer": keras.initializers.GlorotUniform(next(self._seeds))} | options
        layer = keras.layers.Dense(_size(outputs), activation, name=name, dtype=self.policy, **options)
        layer.build((None, _size(inputs)))
        self._axes[name] = (inputs, outputs)
        self.weights |= {f"{name}/{weight.name}": weight.value for weight in layer.weights}
        return layer

    def mlp(self, name: str, inputs: Axis, widths: Sequence[int], last: str | None = None) -> Layers:
        """Make layers with ReLU between them, and the activation `last` at the end."""
        activations = [*["relu"] * (len(widths) - 1), last]
        shapes = zip([inputs, *widths], widths, activations, strict=False)
        return [self.dense(f"{name}_{index}", *shape) for index, shape in enumerate(shapes)]

    def axis_labels(self, name: str) -> list[Labels | None]:
        """Label each axis of a weight, with None for one that features do not affect."""
        layer, weight = name.split("/")
        return [None if isinstance(axis, int) else list(axis) for axis in self._axes[layer][weight == "bias" :]]

    def fitted(self, name: str, stored: Values, labels: list[Labels | None], variable: tf.Variable) -> Values:
        """Move a parent's values to their labels' places. New places are zero, so no score changes."""
        for axis, (old, new) in enumerate(zip(labels, self.axis_labels(name), strict=True)):
            if old is not None and new is not None and old != new:
                places = {label: index for index, label in enumerate(old)}
                stored = np.insert(stored, len(old), 0, axis).take([places.get(label, len(old)) for label in new], axis)
        return stored

    def start_at(self, logit: float) -> None:
        next(iter(self._towers.values()))[-1].bias.assign([logit])

    def _linear_term(self, numbers: Labels, suffix: str) -> Layers:
        layers = [self.dense(f"linear_numbers{suffix}", numbers, 1, use_bias=False, kernel_initializer="zeros")]
        if self.embedding_labels:
            options = {"use_bias": False, "kernel_initializer": keras.initializers.Constant(LINEAR_START)}
            layers.append(self.dense(f"linear_embeddings{suffix}", self.embedding_labels, 1, None, **options))
        return layers


def through(layers: Sequence[keras.layers.Layer], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values


def flat(embeddings: tf.Tensor) -> tf.Tensor:
    return tf.reshape(embeddings, [tf.shape(embeddings)[0], embeddings.shape[1] * embeddings.shape[2]])


def _size(axis: Axis) -> int:
    return axis if isinstance(axis, int) else len(axis)
