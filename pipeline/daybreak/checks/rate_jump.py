"""The check of a day's calibration: whether it has as many positives as recent days and its mix of rows predict.

Losing a third of the clicks leaves every column and the ranking as they were, and makes a model a third too low.
"""

from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from math import log, sqrt
from statistics import fmean, median, variance

from daybreak.checks.findings import CheckFinding, Totals, finding, is_weekend

SPREADS = 3
LONG_GAP, AFTER_A_GAP = timedelta(days=3), 1.2
"""The rate wanders during a gap. The allowance grows no further, or a loss of clicks would pass once it had lasted."""
USUAL_SPREAD, UNKNOWN_SPREAD, PRIOR_DAYS = 0.05, 0.1, 2
"""Of the rate's logarithm from day to day, beyond chance: what is assumed, with the weight of so many days, where the
baseline has days of the same kind (weekday or weekend), and where it has none."""


def check_rate_jump(
    today: Totals, baseline: Sequence[Totals], surplus: float, limit: float, leeway: float = 1
) -> CheckFinding:
    """Fail a rate that is far from the best guess, and near to nothing that could be expected.

    That is the nearest day's rate, the usual one of such days, and that with the `surplus` which the day's mix of
    features would add to it. The best guess lies halfway between the first and the last. `leeway` widens what is
    allowed.
    """
    alike = [day for day in baseline if is_weekend(day.day) == is_weekend(today.day)]
    usual = sum(day.positives + 0.5 for day in baseline) / sum(day.rows for day in baseline)
    nearest = _log_rate(min(baseline, key=lambda day: abs(day.day - today.day)))
    typical = fmean(map(_log_rate, alike or baseline))
    expected = [nearest, typical, typical + log(max(1 + surplus / usual, 0.1))]
    jump = abs(_log_rate(today) - (expected[0] + expected[-1]) / 2)
    outside = max(min(expected) - _log_rate(today), _log_rate(today) - max(expected))
    chance = _chance_variance(today) + fmean(map(_chance_variance, alike or baseline)) / len(alike or baseline)
    allowed = leeway * max(log(limit), SPREADS * sqrt(chance + _own_variance(alike)))
    if min(abs(day.day - today.day) for day in baseline) > LONG_GAP:
        allowed *= AFTER_A_GAP
    passed = jump <= allowed or outside <= allowed / 2
    facts = f"{today.rate:.2%} of rows are positive, {today.rate / usual:.2f} times the rate of recent days"
    cause = "" if passed else ", which neither the mix of rows nor the usual spread explains"
    return finding("rate_jump", passed, facts + cause, "max_rate_jump", limit)


def _log_rate(day: Totals) -> float:
    return log((day.positives + 0.5) / day.rows)


def _chance_variance(day: Totals) -> float:
    return day.burst_rows * (1 - day.rate) / (day.positives + 0.5)


def _own_variance(days: Sequence[Totals]) -> float:
    """Estimate how much the rate moves from day to day, beyond chance."""
    if not days:
        return UNKNOWN_SPREAD**2
    rates, seen = [*map(_log_rate, days)], 0.0
    if len(days) > 1:
        # One step to a new level is no sign that the rate is unsteady, and the median step does not show it.
        steps = median(abs(later - earlier) for earlier, later in pairwise(rates))
        seen = min(variance(rates), 2 * steps**2) - fmean(map(_chance_variance, days))
    return (PRIOR_DAYS * USUAL_SPREAD**2 + (len(days) - 1) * max(seen, 0)) / (PRIOR_DAYS + len(days) - 1)
