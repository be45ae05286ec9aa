"""The measures by which a task is judged. Stored records name them, so this module loads no array library."""

from typing import NamedTuple

from daybreak.record import Record


class Metric(NamedTuple):
    name: str
    title: str
    direction: int
    """1 where higher is better, -1 where lower is, and 0 where neither is."""

    @property
    def noun(self) -> str:
        """Give the title as it stands within a sentence."""
        return self.title.lower() if self.title[1].islower() else self.title


class Scorecard(NamedTuple):
    """The metrics of one kind of task. Each kind has the same three that the gate decides by, on the same scales."""

    ranking: Metric
    """The chance that, of two rows with different labels, the greater has the higher score. Guessing gives 0.5."""
    loss: Metric
    """What training minimises, over that of always predicting the rows' own mean."""
    plain_loss: Metric
    """The one that people know, in the label's own terms."""
    others: tuple[Metric, ...] = ()
    is_amount: bool = False
    """The label has no ceiling, so one row may outweigh many, and rows of 0 need not occur."""

    @property
    def all(self) -> tuple[Metric, ...]:
        return self.ranking, *self.others, self.plain_loss, self.loss, CALIBRATION

    @property
    def with_errors(self) -> tuple[str, ...]:
        """Name those whose errors follow from each row's influence."""
        return self.ranking.name, self.plain_loss.name, self.loss.name, CALIBRATION.name


CALIBRATION = Metric("calibration", "Predicted over observed", 0)
GROUP_AUC = Metric("group_auc", "AUC within each", 1)
BINARY = Scorecard(
    ranking=Metric("auc", "AUC", 1),
    loss=Metric("ne", "Normalized entropy", -1),
    plain_loss=Metric("logloss", "Logloss", -1),
    others=(GROUP_AUC, Metric("pr_auc", "PR-AUC", 1)),
)
NUMBER = Scorecard(
    ranking=Metric("concordance", "Concordance", 1),
    loss=Metric("deviance", "Normalized deviance", -1),
    plain_loss=Metric("rmse", "RMSE", -1),
    is_amount=True,
)
SCORECARDS = {"binary": BINARY, "number": NUMBER}
"""By the kind of task."""


class CoordinateFit(Record):
    """Where a model stands after fitting one coordinate, or term, of its logit.

    An AUC is None where the rows have one class.
    """

    sweep: int
    coordinate: str
    loss: float
    training_auc: float | None
    auc: float | None
    """On the holdout."""
    seconds: float
    rmse: float | None = None
    """Likewise, of an amount, which has no AUC."""

    def __str__(self) -> str:
        if self.rmse is not None:
            title, training, holdout = "RMSE", f"{(2 * self.loss) ** 0.5:.5g}", f"{self.rmse:.5g}"
        else:
            title, training, holdout = (
                "AUC",
                *("none" if a is None else f"{a:.4f}" for a in (self.training_auc, self.auc)),
            )
        return f"Sweep {self.sweep}, {self.coordinate}: {title} {holdout} on the holdout, {training} in training."
