"""A whole network, from encoded rows to logits, as training and checkpoints see it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.config.models import ModelConfig
from daybreak.config.training import TrainConfig
from daybreak.embeddings.layer import DistributedEmbeddings
from daybreak.features.schema import Schema
from daybreak.loading.batch import Bag
from daybreak.models.dcnv2 import DCNv2
from daybreak.models.dlrm import DLRM
from daybreak.models.layers import Labels

Values = NDArray[np.float32]


class Network(ABC):
    layers: list[DistributedEmbeddings]
    weights: dict[str, tf.Variable]
    """Those outside these layers, which every rank has whole."""
    frozen: dict[str, tf.Variable]
    """Likewise, those that no gradient moves."""

    @abstractmethod
    def __call__(self, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag], training: bool = False) -> tf.Tensor:
        """Logits, [batch]."""

    @abstractmethod
    def fitted(self, name: str, stored: Values, labels: list[Labels | None], variable: tf.Variable) -> Values:
        """A parent's weight, or its optimizer state, in the shape that it has now."""

    @property
    def variables(self) -> list[tf.Variable]:
        tables = (weight.value for layer in self.layers for weight in layer.weights)
        return [*tables, *self.weights.values(), *self.frozen.values()]

    def axis_labels(self, name: str) -> list[Labels | None]:
        return []

    def penalty(self) -> tf.Tensor | float:
        """What the last call adds to the mean loss."""
        return 0.0

    def constrain(self) -> None:  # noqa: B027
        """After each update."""

    def start_at(self, logit: float) -> None:  # noqa: B027
        """Make a new model predict about this, if it knows how."""

    def require_outline(self, names: list[str], widths: list[int] | None) -> None:  # noqa: B027
        """Refuse a checkpoint with these weights and embeddings, if it cannot be this model's."""


class Standard(Network):
    """DLRM or DCNv2."""

    def __init__(self, config: ModelConfig, schema: Schema, train: TrainConfig) -> None:
        policy = "mixed_float16" if train.mixed_precision else "float32"
        self.layers = [DistributedEmbeddings(schema, config.embedding_dim)]
        self.network = (DLRM if config.network == "dlrm" else DCNv2)(config, schema, train.seed, policy)
        self.weights, self.frozen = self.network.named_weights(), {}
        self._dense_part = tf.function(self.network, jit_compile=True, autograph=False) if train.xla else self.network

    def __call__(self, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag], training: bool = False) -> tf.Tensor:
        return self._dense_part(dense, self.layers[0](ids, bags, training=training), training=training)

    def fitted(self, name: str, stored: Values, labels: list[Labels | None], variable: tf.Variable) -> Values:
        """Places for a new feature start at zero, so the model starts where its parent stopped."""
        for axis, (old, new) in enumerate(zip(labels, self.axis_labels(name), strict=True)):
            if old is not None and new is not None and old != new:
                places = {label: index for index, label in enumerate(old)}
                stored = np.insert(stored, len(old), 0, axis).take([places.get(label, len(old)) for label in new], axis)
        return stored

    def axis_labels(self, name: str) -> list[Labels | None]:
        return self.network.axis_labels(name)

    def start_at(self, logit: float) -> None:
        self.network.start_at(logit)
