"""The interface of a network: what the training step, checkpoints and the export need of any."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.config.models import NetworkSettings
from daybreak.config.training import TrainConfig
from daybreak.embeddings.layer import DistributedEmbeddings
from daybreak.features.schema import Schema
from daybreak.loading.batch import Bag, Batch
from daybreak.tasks.task import AnyTask

Values = NDArray[np.float32]


Labels = list[tuple[str, ...]]
"""What each place along an axis stands for. By these a weight finds its place again when features change."""
Logits = dict[str, tf.Tensor]
"""[batch] for each task, by its name."""


class NetworkSpec(NamedTuple):
    """All that a network is built from."""

    settings: NetworkSettings
    schema: Schema
    tasks: Sequence[AnyTask]
    train: TrainConfig


class Network(ABC):
    """Maps the features that a schema names to a logit for each task."""

    layers: list[DistributedEmbeddings]
    weights: dict[str, tf.Variable]
    """Those outside these layers, which every rank has whole."""
    frozen: dict[str, tf.Variable]
    """Likewise, those that no gradient moves."""

    @abstractmethod
    def __call__(self, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag], training: bool = False) -> Logits:
        """Compute logits from a batch's numbers, single ids and lists, each in the schema's order."""

    @abstractmethod
    def fitted(self, name: str, stored: Values, labels: list[Labels | None], variable: tf.Variable) -> Values:
        """Give a parent's weight, or its optimizer state, the shape that it has now."""

    @property
    def variables(self) -> list[tf.Variable]:
        tables = (weight.value for layer in self.layers for weight in layer.weights)
        return [*tables, *self.weights.values(), *self.frozen.values()]

    def missing(self, name: str, variable: tf.Variable) -> Values:
        """Give the values of a weight that the parent lacks."""
        return np.asarray(variable.numpy())

    def axis_labels(self, name: str) -> list[Labels | None]:
        return []

    def penalty(self) -> tf.Tensor | float:
        """Compute what the last call adds to the mean loss."""
        return 0.0

    def constrain(self) -> None:  # noqa: B027
        """Apply the weights' constraints, after each update."""

    def pace(self, name: str) -> Values | float:
        """Give the multiple of the learning rate at which a weight, or each of its elements, learns."""
        return 1.0

    def adapt(self, sample: Batch) -> None:  # noqa: B027
        """Fit what no gradient moves to a sample of the run's rows, before the first step."""

    def shift(self, task: str, logit: float) -> None:  # noqa: B027
        """Add this to a task's logits, if the network knows how."""

    def require_outline(self, names: list[str], widths: list[int] | None) -> None:  # noqa: B027
        """Refuse a checkpoint with these weights and embeddings, if it cannot be this model's."""


BuildNetwork = Callable[[NetworkSpec], Network]
