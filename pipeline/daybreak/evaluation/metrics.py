"""What is measured of a candidate and a champion on one holdout."""

from typing import Self, cast

from daybreak.config.tasks import SCORE
from daybreak.record import Record
from daybreak.tasks.metrics import SCORECARDS, Scorecard

INTERVAL_ERRORS = 1.96
"""Intervals are shown at 95%."""


class Metrics(Record):
    """All are weighted. None where the labels are all alike, the scores are not numbers, or the kind has no such."""

    auc: float | None = None
    logloss: float | None = None
    ne: float | None = None
    """Normalized entropy: logloss over that of predicting the rows' own positive rate."""
    calibration: float | None = None
    """Predicted over observed positives, or amounts."""
    pr_auc: float | None = None
    """Average precision."""
    group_auc: float | None = None
    """The mean AUC within each id of `gate.group_by` that has both classes, by the id's weight."""
    concordance: float | None = None
    """The chance that, of two rows with different amounts, the greater has the higher score."""
    rmse: float | None = None
    deviance: float | None = None
    """Poisson's deviance, over that of predicting the rows' own mean."""

    @property
    def scorecard(self) -> Scorecard | None:
        """Tell from the figures which kind of task they are of. None where there are no figures."""
        return next((each for each in SCORECARDS.values() if getattr(self, each.plain_loss.name) is not None), None)


class Interval(Record):
    """An estimate as results show it: with the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def verdict(self) -> str:
        """Word a gain, as what stands between the two names."""
        return "better than" if self.low > 0 else "worse than" if self.high < 0 else "not clearly different from"


class Estimate(Record):
    value: float
    error: float
    """One standard error."""

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - INTERVAL_ERRORS * self.error, self.value + INTERVAL_ERRORS * self.error

    def as_interval(self) -> Interval:
        low, high = self.interval
        return Interval(value=self.value, low=low, high=high)


class Comparison(Record):
    """Of the two models on the same rows. Errors are standard errors, by metric; PR-AUC has none."""

    task: str = SCORE
    kind: str = "binary"
    rows: int
    """Those that have the task's label."""
    positives: int
    """Those whose label is above 0."""
    candidate: Metrics
    champion: Metrics | None = None
    candidate_errors: dict[str, float] = {}  # noqa: RUF012 - pydantic copies it
    champion_errors: dict[str, float] = {}  # noqa: RUF012
    difference_errors: dict[str, float] = {}  # noqa: RUF012
    side_tasks: tuple["Comparison", ...] = ()
    """The figures above are the main task's, and these are the others'. One that the champion lacks has none."""

    @property
    def metrics(self) -> Scorecard:
        return SCORECARDS[self.kind]

    @property
    def by_task(self) -> dict[str, Self]:
        """Give each task's figures, the main one first."""
        return {self.task: self} | {each.task: cast(Self, each) for each in self.side_tasks}

    @property
    def named_tasks(self) -> dict[str, Self]:
        """Give those that results list under `tasks`. A model with `label` has none."""
        return {} if self.task == SCORE else self.by_task

    @property
    def candidate_by_task(self) -> dict[str, Metrics]:
        return {name: each.candidate for name, each in self.named_tasks.items()}

    @property
    def for_task(self) -> str:
        """Name the task after a metric, unless it is a model's `label`."""
        return "" if self.task == SCORE else f" for {self.task}"

    @property
    def rarer_class_rows(self) -> int:
        """Count the rows that limit what can be known. Amounts can be judged with no row of 0."""
        return self.positives if self.metrics.is_amount else min(self.positives, self.rows - self.positives)

    @property
    def ranking(self) -> Estimate | None:
        """Give the candidate's AUC, or what stands for it."""
        return self.of_candidate(self.metrics.ranking.name)

    @property
    def ranking_gain(self) -> Interval | None:
        return self.gain(self.metrics.ranking.name)

    def counterparts(self, other: "Comparison") -> dict[str, "Comparison"]:
        """Find these tasks in another day's figures, by name and kind. A `label` stands for the main task."""
        theirs = other.by_task | ({self.task: other} if SCORE in (self.task, other.task) else {})
        return {
            name: theirs[name]
            for name, ours in self.by_task.items()
            if name in theirs and theirs[name].kind == ours.kind
        }

    def of_candidate(self, metric: str) -> Estimate | None:
        return _estimate(getattr(self.candidate, metric), self.candidate_errors.get(metric))

    def of_champion(self, metric: str) -> Estimate | None:
        return _estimate(getattr(self.champion, metric, None), self.champion_errors.get(metric))

    def difference(self, metric: str) -> Estimate | None:
        """Give the candidate's metric less the champion's."""
        ours, theirs = self.of_candidate(metric), self.of_champion(metric)
        return _estimate(ours.value - theirs.value, self.difference_errors.get(metric)) if ours and theirs else None

    def gain(self, metric: str = "auc") -> Interval | None:
        """Give the paired difference as results show it."""
        return found.as_interval() if (found := self.difference(metric)) else None


class Slice(Comparison):
    column: str
    value: str | None

    @property
    def title(self) -> str:
        return f"{self.column} is missing" if self.value is None else f"{self.column} = {self.value!r:.60}"


class Evaluation(Comparison):
    slices: tuple[Slice, ...] = ()
    side_tasks: tuple["Evaluation", ...] = ()


class Curves(Record):
    """Of one model, for drawing."""

    roc: list[tuple[float, float]]
    """False and true positive rates. For amounts: the shares of the rows, and of the total amount."""
    calibration: list[tuple[float, float]]
    """Predicted and observed means, in tenths of the holdout by score."""


def _estimate(value: float | None, error: float | None) -> Estimate | None:
    return None if value is None else Estimate(value=value, error=error or 0.0)
