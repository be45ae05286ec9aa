"""The interface of a task, and its two kinds: a label of 0 and 1, and an amount.

Stored records hold tasks, so this module loads no array library.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol

from pydantic import Field

from daybreak.config.tasks import SCORE as SCORE
from daybreak.config.tasks import TaskConfig, evaluate_score
from daybreak.record import Record
from daybreak.rows.names import LABEL, label_columns
from daybreak.tasks.metrics import BINARY, NUMBER, Scorecard

if TYPE_CHECKING:
    import tensorflow as tf


class Task(Protocol):
    """One label: what it means, how it is learnt, how it is judged."""

    metrics: ClassVar[Scorecard]

    @property
    def name(self) -> str: ...

    @property
    def label_column(self) -> str:
        """The label's column in clean rows and encoded examples. Null there means unknown."""

    @property
    def loss_weight(self) -> float: ...

    @property
    def given(self) -> str | None:
        """The binary task without which the label is 0."""

    def loss(self, labels: "tf.Tensor", logits: "tf.Tensor", weights: "tf.Tensor") -> "tf.Tensor":
        """Sum the rows' weighted losses."""

    def predict(self, logits: "tf.Tensor") -> "tf.Tensor":
        """Turn logits into what callers are given."""


class _Named(Record):
    name: str = SCORE
    label_column: str = LABEL
    loss_weight: float = 1.0
    given: str | None = None


class BinaryTask(_Named):
    """Predict the probability that a row's label is 1, by logloss."""

    kind: Literal["binary"] = "binary"
    negative_rate: float = 1.0
    """The share of negative rows that training sees."""

    metrics: ClassVar[Scorecard] = BINARY

    def loss(self, labels: "tf.Tensor", logits: "tf.Tensor", weights: "tf.Tensor") -> "tf.Tensor":
        """Sum the logloss. Sampling negatives at a rate r raises the logit by -ln r; adding that keeps scores true."""
        import tensorflow as tf

        logits -= math.log(self.negative_rate)
        return tf.reduce_sum((tf.nn.softplus(logits) - labels * logits) * weights)

    def predict(self, logits: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return tf.sigmoid(logits)


class NumberTask(_Named):
    """Predict the mean of an amount, by Poisson's loss. The logit is the mean's logarithm."""

    kind: Literal["number"] = "number"

    metrics: ClassVar[Scorecard] = NUMBER

    def loss(self, labels: "tf.Tensor", logits: "tf.Tensor", weights: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return tf.reduce_sum((tf.exp(logits) - labels * logits) * weights)

    def predict(self, logits: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return tf.exp(logits)


AnyTask = Annotated[BinaryTask | NumberTask, Field(discriminator="kind")]
ONE_TASK = (BinaryTask(),)
"""What a config with `label` asks for."""


def tasks_of(configs: Mapping[str, TaskConfig]) -> tuple[AnyTask, ...]:
    """Make a config's tasks, the main one first."""
    kinds: dict[str, type[BinaryTask | NumberTask]] = {"binary": BinaryTask, "number": NumberTask}
    columns = label_columns(configs)
    return tuple(
        kinds[each.kind](name=name, label_column=columns[name], loss_weight=each.loss_weight, given=each.given)
        for name, each in configs.items()
    )


def with_sampled_negatives(tasks: Sequence[AnyTask], rate: float) -> tuple[AnyTask, ...]:
    """Tell a lone binary task the share of negative rows that it sees. Other tasks learn them with more weight."""
    match tasks:
        case [BinaryTask() as task]:
            return (task.model_copy(update={"negative_rate": rate}),)
    return tuple(tasks)


def outputs_of(predictions: Mapping[str, Any], score: str | None) -> dict[str, Any]:
    """Put `score` before the tasks' predictions. With no expression it is the main task's."""
    main = next(iter(predictions.values()))
    return {SCORE: evaluate_score(score, predictions) if score else main, **predictions}
