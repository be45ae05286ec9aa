"""DLRM (Naumov et al., 2019)."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from daybreak.config.models import DlrmSettings
from daybreak.models.embedding_network import EmbeddingNetwork
from daybreak.training.network import Labels


class DotInteraction(keras.layers.Layer):  # type: ignore[misc]
    """[batch, n, width] -> [batch, n (n - 1) / 2]: the dot products x_i . x_j for j < i, ordered by i."""

    def call(self, vectors: tf.Tensor, training: bool = False) -> tf.Tensor:
        count = vectors.shape[1]
        rows, columns = np.tril_indices(count, -1)
        pair_of = np.full((count, count), len(rows))
        pair_of[rows, columns] = pair_of[columns, rows] = np.arange(len(rows))

        def products(x: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.matmul(x, x, transpose_b=True), [-1, count * count])

        def triangle(square: tf.Tensor) -> tf.Tensor:
            return tf.gather(square, rows * count + columns, axis=1)

        def symmetric(pairs: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.pad(pairs, [[0, 0], [0, 1]]), pair_of, axis=1)

        def with_gradient(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            """Give the dots a gradient of one gather and one product. TensorFlow's own would scatter, and need two."""
            return _compiled(triangle)(products(x)), lambda upstream: tf.matmul(_compiled(symmetric)(upstream), x)

        return tf.custom_gradient(with_gradient)(vectors) if training and count > 1 else triangle(products(vectors))


def _compiled(gather: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor], tf.Tensor]:
    """Compile a gather with XLA, which gathers single numbers many times as fast as TensorFlow's kernel does."""
    compiled: Callable[[tf.Tensor], tf.Tensor] = tf.function(gather, jit_compile=True, autograph=False)
    return compiled


class DLRM(EmbeddingNetwork):
    """logit = top([z, dots(z, e_1, ..., e_n)]), where z is the bottom MLP's output."""

    def build(self, settings: DlrmSettings) -> tuple[Labels, Sequence[int]]:
        names = ["", *self.vector_names]
        pairs: Labels = [("dot", *sorted((first, second))) for at, first in enumerate(names) for second in names[:at]]
        self.dots = DotInteraction(dtype=self.policy)
        return [*self.summary_labels, *pairs], settings.top_mlp

    def interact(self, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        return tf.concat([summary, self.dots(tf.concat([summary[:, None], embeddings], 1), training=training)], 1)
