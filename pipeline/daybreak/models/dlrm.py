"""DLRM (Naumov et al., 2019)."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from daybreak.config.models import DlrmSettings
from daybreak.models.embedding_network import EmbeddingNetwork
from daybreak.native import operations as native
from daybreak.training.network import Labels


def dot_interaction(summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
    """[batch, width] and [batch, n, width] -> the summary x_0, and then x_i . x_j for j < i <= n, ordered by i."""
    if training and summary.dtype != tf.float16 and native.are_usable():
        return native.dots(summary, embeddings)
    vectors = tf.concat([summary[:, None], embeddings], 1)
    count = vectors.shape[1]
    rows, columns = np.tril_indices(count, -1)
    pair_of = np.full((count, count), len(rows))
    pair_of[rows, columns] = pair_of[columns, rows] = np.arange(len(rows))

    def dots(x: tf.Tensor) -> tf.Tensor:
        products = tf.reshape(tf.matmul(x, x, transpose_b=True), [-1, count * count])
        return tf.gather(products, rows * count + columns, axis=1)

    def with_gradient(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        """Give the dots a gradient of one gather and one product. TensorFlow's own would scatter, and need two."""
        return dots(x), lambda upstream: tf.matmul(tf.gather(tf.pad(upstream, [[0, 0], [0, 1]]), pair_of, axis=1), x)

    return tf.concat([summary, (tf.custom_gradient(with_gradient) if training and count > 1 else dots)(vectors)], 1)


class DLRM(EmbeddingNetwork):
    """logit = top([z, dots(z, e_1, ..., e_n)]), where z is the bottom MLP's output."""

    def build(self, settings: DlrmSettings) -> tuple[Labels, Sequence[int]]:
        names = ["", *self.vector_names]
        pairs: Labels = [("dot", *sorted((first, second))) for at, first in enumerate(names) for second in names[:at]]
        return [*self.summary_labels, *pairs], settings.top_mlp

    def interact(self, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        return dot_interaction(summary, embeddings, training)
