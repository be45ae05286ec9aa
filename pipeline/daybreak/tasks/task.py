"""The interface of a task, and its two kinds: a label of 0 and 1, and an amount.

Stored records hold tasks, so this module loads no array library.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Protocol, Self

from pydantic import Field

from daybreak.config.tasks import SCORE as SCORE
from daybreak.config.tasks import TaskConfig, evaluate_score
from daybreak.record import Record
from daybreak.rows.names import LABEL, label_columns
from daybreak.tasks.metrics import BINARY, NUMBER, Scorecard

if TYPE_CHECKING:
    import tensorflow as tf


LARGEST_LOGIT = 10.0
"""Of an amount. Beyond it the loss grows in a straight line and the prediction not at all, so neither overflows."""


class LabelSums(Record):
    """Weighted sums over the rows whose label is known."""

    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / (self.weight or 1)

    def __add__(self, other: "LabelSums") -> "LabelSums":
        return LabelSums(**{key: value + getattr(other, key) for key, value in self})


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

    def overall(self, logits: "tf.Tensor", given: "tf.Tensor") -> "tf.Tensor":
        """Find the logits that predict P(given) times what these do. `given` are that task's logits."""

    def logit_of(self, mean: float) -> float:
        """Find the logit with the least loss on training rows of this mean label, which is above 0."""


class _Named(Record):
    name: str = SCORE
    label_column: str = LABEL
    loss_weight: float = 1.0
    given: str | None = None
    is_slow: bool = False
    """It learns each row days after the other tasks have."""
    head: int = 0
    """Numbers the weights that are its own, in a network."""
    scale: float = 1.0
    """The unit in which it learns its label."""
    has_started: bool = True
    """Its head has met a label above 0, in this run or a parent's."""

    def scaled_to(self, sums: LabelSums) -> Self:
        """Take the labels' scale, if it has one."""
        return self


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

    def overall(self, logits: "tf.Tensor", given: "tf.Tensor") -> "tf.Tensor":
        """Multiply the probabilities (ESMM: Ma et al., 2018). The odds against both are e^-a + e^-b + e^-(a + b)."""
        import tensorflow as tf

        return -tf.reduce_logsumexp(-tf.stack([logits, given, logits + given]), 0)

    def logit_of(self, mean: float) -> float:
        return math.log(mean / (1 - mean) * self.negative_rate) if mean < 1 else 0.0


class NumberTask(_Named):
    """Predict the mean of an amount as scale * exp(logit), by Poisson's deviance of label / scale.

    The loss is least at the mean, whatever the distribution. The scale is E[label^2] / E[label], which is 1 for a label
    of 0 and 1. In that unit any label's variance is at most 1/4, so no amount pulls harder than a click can.
    """

    kind: Literal["number"] = "number"
    is_linear: bool = False
    """It predicts scale * logit instead, by least squares."""

    metrics: ClassVar[Scorecard] = NUMBER

    def loss(self, labels: "tf.Tensor", logits: "tf.Tensor", weights: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        labels /= self.scale
        if self.is_linear:
            return tf.reduce_sum(tf.square(logits - labels) * weights) / 2
        bounded = tf.minimum(logits, LARGEST_LOGIT)
        means = tf.exp(bounded) * (1 + (logits - bounded))
        return tf.reduce_sum((means - labels * (1 + logits) + tf.math.xlogy(labels, labels)) * weights)

    def predict(self, logits: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return self.scale * (logits if self.is_linear else tf.exp(tf.minimum(logits, LARGEST_LOGIT)))

    def overall(self, logits: "tf.Tensor", given: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return logits + tf.math.log_sigmoid(given)

    def logit_of(self, mean: float) -> float:
        return mean / self.scale if self.is_linear else math.log(mean / self.scale)

    def scaled_to(self, sums: LabelSums) -> Self:
        return self.model_copy(update={"scale": sums.squares / sums.total}) if sums.total else self


AnyTask = Annotated[BinaryTask | NumberTask, Field(discriminator="kind")]
ONE_TASK = (BinaryTask(),)
"""What a config with `label` asks for."""


def tasks_of(configs: Mapping[str, TaskConfig], delays: Mapping[str, int] = {}) -> tuple[AnyTask, ...]:
    """Make a config's tasks, the main one first. `delays` say how many days late their labels are."""
    kinds: dict[str, type[BinaryTask | NumberTask]] = {"binary": BinaryTask, "number": NumberTask}
    columns = label_columns(configs)
    return tuple(
        kinds[each.kind](
            name=name,
            label_column=columns[name],
            loss_weight=each.loss_weight if len(configs) > 1 else 1,
            given=each.given,
            is_slow=bool(delays.get(name)),
            head=at,
        )
        for at, (name, each) in enumerate(configs.items())
    )


def is_lone_binary(tasks: Sequence[AnyTask]) -> bool:
    """Tell whether every row has one label, of 0 or 1."""
    return len(tasks) == 1 and isinstance(tasks[0], BinaryTask)


def with_sampled_negatives(tasks: Sequence[AnyTask], rate: float) -> tuple[AnyTask, ...]:
    """Tell a lone binary task the share of negative rows that it sees. Other tasks learn them with more weight."""
    return (tasks[0].model_copy(update={"negative_rate": rate}),) if is_lone_binary(tasks) else tuple(tasks)


def overall_logits(tasks: Sequence[Task], logits: Mapping[str, "tf.Tensor"]) -> dict[str, "tf.Tensor"]:
    """Turn a network's logits into those over all rows. A task's loss does not move the task that it is given."""
    import tensorflow as tf

    named = {task.name: task for task in tasks}

    def overall(task: Task) -> "tf.Tensor":
        own = logits[task.name]
        return task.overall(own, tf.stop_gradient(overall(named[task.given]))) if task.given else own

    return {task.name: overall(task) for task in tasks}


def summed_loss(
    tasks: Sequence[Task], logits: Mapping[str, "tf.Tensor"], labels: "tf.Tensor", weights: "tf.Tensor"
) -> "tf.Tensor":
    """Sum the tasks' weighted losses. `labels` are [rows, tasks], and one that is NaN adds nothing."""
    import tensorflow as tf

    overall, is_unknown = overall_logits(tasks, logits), tf.math.is_nan(labels)
    known = tf.unstack(tf.where(is_unknown, 0.0, labels), len(tasks), 1)
    counted = tf.unstack(tf.where(is_unknown, 0.0, weights[:, None]), len(tasks), 1)
    return tf.add_n(
        [task.loss_weight * task.loss(known[at], overall[task.name], counted[at]) for at, task in enumerate(tasks)]
    )


def outputs_of(tasks: Sequence[Task], logits: Mapping[str, "tf.Tensor"], score: str | None) -> dict[str, "tf.Tensor"]:
    """Turn a network's logits into `score` and each task's prediction. With no expression, it is the main task's."""
    overall = overall_logits(tasks, logits)
    predictions = {task.name: task.predict(overall[task.name]) for task in tasks}
    return {SCORE: evaluate_score(score, predictions) if score else predictions[tasks[0].name], **predictions}
