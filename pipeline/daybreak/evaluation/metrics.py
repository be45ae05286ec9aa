"""What is measured of a candidate and a champion on one holdout."""

from daybreak.record import Record

INTERVAL_ERRORS = 1.96
"""Intervals are shown at 95%."""


class Metrics(Record):
    """All are weighted. None where the rows have only one class, or the scores are not numbers."""

    auc: float | None = None
    logloss: float | None = None
    ne: float | None = None
    """Normalized entropy: logloss over that of predicting the rows' own positive rate."""
    calibration: float | None = None
    """Predicted over observed positives."""
    pr_auc: float | None = None
    """Average precision."""
    group_auc: float | None = None
    """The mean AUC within each id of `gate.group_by` that has both classes, by the id's weight."""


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

    rows: int
    positives: int
    candidate: Metrics
    champion: Metrics | None = None
    candidate_errors: dict[str, float] = {}  # noqa: RUF012 - pydantic copies it
    champion_errors: dict[str, float] = {}  # noqa: RUF012
    difference_errors: dict[str, float] = {}  # noqa: RUF012

    @property
    def rarer_class_rows(self) -> int:
        return min(self.positives, self.rows - self.positives)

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


class Curves(Record):
    """Of one model, for drawing."""

    roc: list[tuple[float, float]]
    """False and true positive rates."""
    calibration: list[tuple[float, float]]
    """Predicted and observed rates, in tenths of the holdout by score."""


def _estimate(value: float | None, error: float | None) -> Estimate | None:
    return None if value is None else Estimate(value=value, error=error or 0.0)
