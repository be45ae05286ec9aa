"""The interface of a task, and the one kind that there is: a label of 0 and 1."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

from daybreak.record import Record
from daybreak.rows.metadata import LABEL
from daybreak.tasks.metrics import Metric

if TYPE_CHECKING:
    import tensorflow as tf

SCORE = "score"
"""The name of the main task, and of its output."""


class Task(Protocol):
    """One label: what it means, how it is learnt, how it is judged."""

    metrics: ClassVar[Sequence[Metric]]

    @property
    def name(self) -> str: ...

    @property
    def label_column(self) -> str:
        """The label's column in encoded examples."""

    def loss(self, labels: "tf.Tensor", logits: "tf.Tensor", weights: "tf.Tensor") -> "tf.Tensor":
        """Sum the rows' weighted losses."""

    def predict(self, logits: "tf.Tensor") -> "tf.Tensor":
        """Turn logits into what callers are given."""


class BinaryTask(Record):
    """Predict the probability that a row's label is 1, by logloss."""

    name: str = SCORE
    label_column: str = LABEL
    negative_rate: float = 1.0
    """The share of negative rows that training sees."""

    metrics: ClassVar[Sequence[Metric]] = (
        Metric("auc", "AUC", 1),
        Metric("group_auc", "AUC within each", 1),
        Metric("pr_auc", "PR-AUC", 1),
        Metric("logloss", "Logloss", -1),
        Metric("ne", "Normalized entropy", -1),
        Metric("calibration", "Predicted over observed", 0),
    )

    def loss(self, labels: "tf.Tensor", logits: "tf.Tensor", weights: "tf.Tensor") -> "tf.Tensor":
        """Sum the logloss. Sampling negatives at a rate r raises the logit by -ln r; adding that keeps scores true."""
        import tensorflow as tf

        logits -= math.log(self.negative_rate)
        return tf.reduce_sum((tf.nn.softplus(logits) - labels * logits) * weights)

    def predict(self, logits: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return tf.sigmoid(logits)
