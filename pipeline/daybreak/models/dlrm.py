"""DLRM (Naumov et al., 2019)."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from daybreak.config.model import ModelConfig
from daybreak.features.schema import Schema
from daybreak.models.network import Labels, Network, through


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


class DLRM(Network):
    """logit = top([z, dots(z, e_1, ..., e_n)]), where z is the bottom MLP's output."""

    def __init__(self, config: ModelConfig, schema: Schema, seed: int, policy: str) -> None:
        super().__init__(config, schema, seed, policy)
        names = ["", *self.vector_names]
        pairs: Labels = [("dot", *sorted((first, second))) for at, first in enumerate(names) for second in names[:at]]
        self.interaction = DotInteraction(dtype=policy)
        self.top = self.mlp("top", [*self.summary_labels, *pairs], config.top_mlp)

    def logits(self, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        pairs = self.interaction(tf.concat([summary[:, None], embeddings], 1), training=training)
        return through(self.top, tf.concat([summary, pairs], 1))
