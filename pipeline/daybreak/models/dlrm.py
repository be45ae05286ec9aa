"""DLRM (Naumov et al., 2019), from embeddings to logit."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from daybreak.config.training import ModelConfig
from daybreak.features.schema import Input, Schema

Label = tuple[str, ...]


class DotInteraction(keras.layers.Layer):  # type: ignore[misc]
    """[batch, n, width] -> [batch, n (n - 1) / 2]: the dot products x_i . x_j for j < i, ordered by i."""

    def call(self, vectors: tf.Tensor, training: bool = False) -> tf.Tensor:
        count = vectors.shape[1]
        rows, columns = np.tril_indices(count, -1)
        pair_of = np.full((count, count), len(rows))
        pair_of[rows, columns] = pair_of[columns, rows] = np.arange(len(rows))

        def interact(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:
                """A gather and one product, where TensorFlow's own would scatter and need two."""
                symmetric = tf.gather(tf.pad(upstream, [[0, 0], [0, 1]]), pair_of, axis=1)
                return tf.matmul(symmetric, x)

            products = tf.reshape(tf.matmul(x, x, transpose_b=True), [-1, count * count])
            return tf.gather(products, rows * count + columns, axis=1), gradient

        return tf.custom_gradient(interact)(vectors) if training else interact(vectors)[0]


class DLRM(keras.Model):  # type: ignore[misc]
    """logit = top([z, dots(z, e_1, ..., e_n)]), where z = bottom(numbers).

    Takes numbers [batch, m], NaN where missing, and embeddings [batch, n, width]; returns [batch].
    The bottom MLP sees each number, whether it is missing, and a constant, so that z exists with no numbers too.
    """

    def __init__(self, config: ModelConfig, schema: Schema, seed: int) -> None:
        super().__init__(name="dlrm")
        self.bottom = _mlp("bottom", config.bottom_widths, "linear", seed)
        self.interaction = DotInteraction()
        self.top = _mlp("top", config.top_mlp, "linear", seed + len(config.bottom_widths))
        self._labels = _input_labels(schema, config.embedding_dim)
        self.bottom.build((None, len(self._labels["bottom_0/kernel"])))
        self.top.build((None, len(self._labels["top_0/kernel"])))
        self.built = True

    def call(self, numbers: tf.Tensor, embeddings: tf.Tensor, training: bool = False) -> tf.Tensor:
        is_missing = tf.math.is_nan(numbers)
        constant = tf.ones([tf.shape(numbers)[0], 1])
        summary = self.bottom(
            tf.concat([constant, tf.where(is_missing, 0.0, numbers), tf.cast(is_missing, "float32")], 1)
        )
        pairs = self.interaction(tf.concat([summary[:, None], embeddings], 1), training=training)
        return self.top(tf.concat([summary, pairs], 1))[:, 0]

    def named_weights(self) -> dict[str, keras.Variable]:
        layers = (*self.bottom.layers, *self.top.layers)
        return {f"{layer.name}/{weight.name}": weight for layer in layers for weight in layer.weights}

    def row_labels(self, name: str) -> list[Label] | None:
        """What each row of a first layer's kernel multiplies, so that it can be found again when features change."""
        return self._labels.get(name)

    def start_at(self, logit: float) -> None:
        self.top.layers[-1].bias.assign([logit])


def _mlp(name: str, widths: tuple[int, ...], last_activation: str, seed: int) -> keras.Sequential:
    activations = ["relu"] * (len(widths) - 1) + [last_activation]
    layers = [
        keras.layers.Dense(
            width, activation, kernel_initializer=keras.initializers.GlorotUniform(seed + index), name=f"{name}_{index}"
        )
        for index, (width, activation) in enumerate(zip(widths, activations, strict=True))
    ]
    return keras.Sequential(layers, name=name)


def _input_labels(schema: Schema, width: int) -> dict[str, list[Label]]:
    def name_of(each: Input) -> str:
        return f"{each.name}:{each.kind}:{each.transform}:{each.buckets}:{each.hash_buckets}"

    numbers = [(role, name_of(each)) for role in ("value", "missing") for each in schema.dense]
    vectors = ["", *map(name_of, schema.tables)]
    pairs = [("dot", *sorted((first, second))) for at, first in enumerate(vectors) for second in vectors[:at]]
    return {
        "bottom_0/kernel": [("constant",), *numbers],
        "top_0/kernel": [*(("summary", str(index)) for index in range(width)), *pairs],
    }
