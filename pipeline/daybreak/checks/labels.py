"""The checks of each task's labels: that they are there, as frequent or large as usual, and not flipped or leaked.

Every task that is added is another chance of a false alarm. So the main task is checked as a lone label is, and the
side tasks share a hundredth of its chance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, median

import numpy as np

from daybreak.checks.findings import CheckFinding, Totals, condensed, finding
from daybreak.checks.noise import NEVER_NONE, share_bounds
from daybreak.checks.patterns import check_label_direction, check_leak, predicted_surplus
from daybreak.checks.rate_jump import SPREADS, check_rate_jump
from daybreak.checks.samples import DaySample
from daybreak.checks.totals import check_positive_rate
from daybreak.config.checks import CheckConfig

SIDE_SHARE = 0.01
STEADY_POSITIVES = 200
"""A side task with fewer on a usual day is not checked for a jump: a few keen users move its rate that much."""
CAP_QUANTILE, CAP_MEDIANS = 0.95, 4
"""Amounts are capped at this quantile of the usual ones above 0, or at so many times their median if that is more."""


@dataclass(frozen=True)
class LabelDay:
    """One task on one day. Only rows that have its label count."""

    totals: Totals
    sample: DaySample | None
    all_rows: int


def leeway(side_tasks: int) -> float:
    """Give the factor by which a side task's allowance is wider than the main task's."""
    normal = NormalDist()
    return normal.inv_cdf(normal.cdf(-SPREADS) * SIDE_SHARE / side_tasks) / -SPREADS


@dataclass(frozen=True)
class LabelChecker:
    """Compares one task's labels with the earlier days'."""

    limits: CheckConfig
    is_amount: bool
    is_settled: bool
    """Whether the usual rate is known well enough to look for a jump."""
    side_tasks: int = 0
    """How many there are, if this is one of them."""

    def check(self, today: LabelDay, baseline: Sequence[LabelDay]) -> Iterator[CheckFinding]:
        if not (baseline := [day for day in baseline if day.totals.rows]):
            return
        if self.limits.max_missing_increase is not None and today.totals.rows < today.all_rows:
            yield _check_missing(today, baseline, self.limits.max_missing_increase)
        if not today.totals.rows:
            return
        sample, samples = today.sample, [day.sample for day in baseline if day.sample]
        # An amount that is seldom above 0 has few such rows in a sample, but they are all counted.
        if not self.is_amount or median(day.totals.positives / day.totals.rows for day in baseline) < 0.5:
            flags = [_above(each, 0) for each in (sample, *samples)] if sample else []
            yield from self._check_rate(today.totals, [day.totals for day in baseline], flags)
        if sample and samples:
            yield from self._check_mean(today, baseline) if self.is_amount else ()
            yield from self._check_patterns(sample, samples)

    def _check_rate(
        self, today: Totals, usual: Sequence[Totals], samples: Sequence[DaySample]
    ) -> Iterator[CheckFinding]:
        """Compare the share of positives. `samples` has today's first."""
        limits = self.limits
        if limits.max_positive_rate_ratio is not None:
            yield check_positive_rate(today, usual, limits.max_positive_rate_ratio)
        is_steady = not self.side_tasks or median(day.positives for day in usual) >= STEADY_POSITIVES
        if limits.max_rate_jump is not None and self.is_settled and is_steady and len(samples) > 1:
            surplus = float(predicted_surplus(samples[0], samples[1:]).mean())
            wider = leeway(self.side_tasks) if self.side_tasks else 1
            yield check_rate_jump(today, usual, surplus, limits.max_rate_jump, wider)

    def _check_mean(self, today: LabelDay, baseline: Sequence[LabelDay]) -> Iterator[CheckFinding]:
        """Compare the mean of an amount. Capped, and as a share of the cap, it is a rate that no one row can move."""
        days = [(day.totals, day.sample) for day in (today, *baseline) if day.sample]
        usual = np.concatenate([sample.labels[sample.labels > 0] for _, sample in days[1:]])
        if len(usual) < 2 * NEVER_NONE:
            return
        cap = max(np.quantile(usual, CAP_QUANTILE), CAP_MEDIANS * np.median(usual))
        samples = [replace(sample, labels=np.minimum(sample.labels / cap, 1)) for _, sample in days]
        totals = [
            each.model_copy(update={"rows": len(sample.labels), "positives": round(sample.labels.sum())})
            for (each, _), sample in zip(days, samples, strict=True)
        ]
        now, before = (
            cap * np.concatenate([each.labels for each in part]).mean() for part in (samples[:1], samples[1:])
        )
        facts = f"The mean is {now:.4g}, against {before:.4g} on earlier days, with amounts capped at {cap:.4g}"
        for found in self._check_rate(totals[0], totals[1:], samples):
            key = "max_rate_jump" if found.check == "rate_jump" else "max_positive_rate_ratio"
            yield finding(found.check, found.passed, facts, key, getattr(self.limits, key))

    def _check_patterns(self, today: DaySample, baseline: Sequence[DaySample]) -> Iterator[CheckFinding]:
        limits = self.limits
        if self.is_amount:
            today, *baseline = (_upper_half(each) for each in (today, *baseline))
        if limits.max_label_reversal is not None:
            predicted = predicted_surplus(today, baseline)
            yield from filter(None, [check_label_direction(today, predicted, limits.max_label_reversal)])
        if limits.max_leak is not None:
            known = (name for name in today.columns if any(name in day.columns for day in baseline))
            leaks = (check_leak(name, today, baseline, limits.max_leak) for name in known)
            yield from condensed(list(filter(None, leaks)))


def _check_missing(today: LabelDay, baseline: Sequence[LabelDay], limit: float) -> CheckFinding:
    share, usual = 1 - today.totals.rows / today.all_rows, max(1 - day.totals.rows / day.all_rows for day in baseline)
    # A label that few rows have cannot lose as many as the limit, even when it vanishes.
    has_vanished = not today.totals.rows and limit < 1 and today.all_rows * (1 - usual) > 2 * NEVER_NONE
    passed = share_bounds(share, today.all_rows)[0] <= usual + limit and not has_vanished
    facts = f"The label is missing in {share:.0%} of rows, against at most {usual:.0%} on earlier days"
    return finding("lost_labels", passed, facts, "max_missing_increase", limit)


def _above(sample: DaySample, threshold: float) -> DaySample:
    return replace(sample, labels=(sample.labels > threshold).astype(np.float64))


def _upper_half(sample: DaySample) -> DaySample:
    """Make a label of 0 and 1 from an amount: whether it is above the median, or else has the largest value."""
    below = sample.labels[sample.labels < sample.labels.max()]
    return _above(sample, min(float(np.median(sample.labels)), below.max(initial=0)))
