"""DCNv2 (Wang et al., 2021)."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from daybreak.config.models import Dcnv2Settings
from daybreak.models.embedding_network import EmbeddingNetwork, flat, through
from daybreak.training.network import Labels


class DCNv2(EmbeddingNetwork):
    """x_0 = [z, e_1, ..., e_n], where z is the bottom MLP's output; x_(l+1) = x_0 * (W x_l + b) + x_l.

    At low rank, W = V U. Stacked, the logit is top(x_L). Parallel, it is linear in x_L and in the last hidden layer
    of top(x_0).
    """

    def build(self, settings: Dcnv2Settings) -> tuple[Labels, Sequence[int]]:
        labels, hidden = [*self.summary_labels, *self.embedding_labels], settings.top_mlp[:-1]
        self.crosses = [self._cross(f"cross_{at}", labels, settings.cross_rank) for at in range(settings.cross_layers)]
        self.beside = self.mlp("deep", labels, hidden, "relu") if settings.structure == "parallel" else []
        deep: Labels = [("deep", str(index)) for index in range(hidden[-1])] if self.beside else []
        return [*labels, *deep], (1,) if self.beside else settings.top_mlp

    def interact(self, summary: tf.Tensor, embeddings: tf.Tensor, training: bool) -> tf.Tensor:
        first = crossed = tf.concat([summary, flat(embeddings)], 1)
        for layers in self.crosses:
            crossed = first * through(layers, crossed) + crossed
        return tf.concat([crossed, through(self.beside, first)], 1) if self.beside else crossed

    def _cross(self, name: str, labels: Labels, rank: int | None) -> list[keras.layers.Dense]:
        if rank is None:
            return [self.dense(name, labels, labels)]
        return [self.dense(f"{name}_down", labels, rank, use_bias=False), self.dense(f"{name}_up", rank, labels)]
