"""The measures by which a task is judged. Stored records name them, so this module loads no array library."""

from typing import NamedTuple

from daybreak.record import Record


class Metric(NamedTuple):
    name: str
    title: str
    direction: int
    """1 where higher is better, -1 where lower is, and 0 where neither is."""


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

    def __str__(self) -> str:
        training, holdout = ("none" if auc is None else f"{auc:.4f}" for auc in (self.training_auc, self.auc))
        return f"Sweep {self.sweep}, {self.coordinate}: AUC {holdout} on the holdout, {training} in training."
