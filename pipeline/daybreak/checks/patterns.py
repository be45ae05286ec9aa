"""Checks for what the totals hide: hours without logs, a flipped label, and a feature that gives the label away."""

from collections.abc import Sequence
from math import sqrt
from statistics import median

import numpy as np
from numpy.typing import NDArray

from daybreak.checks.findings import CheckFinding, finding
from daybreak.checks.noise import NEVER_NONE, Z, share_bounds
from daybreak.checks.samples import DaySample

BUSY_HOURS = 20
"""Logs that run for fewer hours a day may well keep other hours tomorrow."""
PRIOR_ROWS = 20
"""Shrinks the effect of a rare value towards none."""
LEAK_BINS = 32

Floats = NDArray[np.float64]


def check_hours(today: DaySample, baseline: Sequence[DaySample], limit: float) -> CheckFinding | None:
    """Look for gaps in the day's hours. None where the logs have no times, or do not run around the clock."""
    by_hour = np.array([day.rows_by_hour for day in baseline])
    if np.count_nonzero(by_hour, axis=1).min() < BUSY_HOURS:
        return None
    usual = (by_hour / by_hour.sum(axis=1, keepdims=True)).min(axis=0)
    silent = np.flatnonzero((today.rows_by_hour == 0) & (usual * len(today.labels) > NEVER_NONE))
    share = float(usual[silent].sum())
    hours = ", ".join(f"{hour:02}" for hour in silent)
    facts = f"The hours {hours} have no rows, and usually hold {share:.0%} of a day's" if hours else "No hour is silent"
    return finding("hours", share <= limit, facts, "max_silent_share", limit)


def check_label_direction(today: DaySample, predicted: Floats, limit: float) -> CheckFinding | None:
    """Correlate the labels with what the earlier days predict. None where either is constant."""
    if not np.ptp(predicted) or not np.ptp(today.labels):
        return None
    correlation = float(np.corrcoef(predicted, today.labels)[0, 1])
    passed = -correlation <= limit + Z / sqrt(len(today.labels))
    facts = f"The label's correlation with what earlier days predict is {correlation:.2f}"
    return finding(
        "label_direction", passed, facts + ("" if passed else ": it looks flipped"), "max_label_reversal", limit
    )


def check_leak(name: str, today: DaySample, baseline: Sequence[DaySample], limit: float) -> CheckFinding | None:
    """Compare how well the feature alone tells the label with how well it usually does."""
    rarer = min(today.labels.sum(), (1 - today.labels).sum())
    if not rarer:
        return None
    auc, usual = _own_auc(name, today), 0.5
    at_least = share_bounds(auc, 3 * rarer)[0]  # an AUC varies a third as much as a share of so many rows
    if at_least > usual + limit * (1 - usual):
        usual = max(usual, median(_own_auc(name, day) for day in baseline if name in day.columns))
    facts = f"{name!r} gives the label away: alone it has an AUC of {auc:.2f}, against {usual:.2f} on earlier days"
    return finding("leak", at_least <= usual + limit * (1 - usual), facts, "max_leak", limit)


def _own_auc(name: str, day: DaySample) -> float:
    """Score each half of the rows by how often their values are positive in the other. Being empty is a value too."""
    column, labels = day.column(name), day.labels
    if not column.filled or not np.ptp(labels):
        return 0.5
    values = column.values
    if column.is_numeric:
        edges = np.unique(np.quantile(values, np.linspace(0, 1, LEAK_BINS + 1), method="lower"))
        values = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    distinct, codes = np.unique(values, return_inverse=True)
    empty = np.flatnonzero(np.bincount(column.rows, minlength=column.size) == 0)
    rows, codes = np.append(column.rows, empty), np.append(codes, np.full(len(empty), len(distinct)))
    cells, size = 2 * codes + rows % 2, 2 * len(distinct) + 2
    effects = np.bincount(cells, labels[rows] - labels.mean(), size) / (np.bincount(cells, None, size) + PRIOR_ROWS)
    _, ranks = np.unique(np.bincount(rows, effects[cells ^ 1]), return_inverse=True)
    negatives, positives = np.bincount(ranks, 1 - labels), np.bincount(ranks, labels)
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / positives.sum() / negatives.sum())


def predicted_surplus(today: DaySample, baseline: Sequence[DaySample]) -> Floats:
    """Say for each row how much likelier than usual the earlier days make a positive: a sum over its features."""
    return sum((_effects(name, today, baseline) for name in today.columns), np.zeros(len(today.labels)))


def _effects(name: str, today: DaySample, baseline: Sequence[DaySample]) -> NDArray[np.float64]:
    """Find, for each row, how much more often than others its value was positive on the earlier days."""
    column, known = today.columns[name], [day for day in baseline if day.column(name).filled]
    if not known or not column.filled:
        return np.zeros(column.size)
    surprises = np.concatenate([day.labels[day.columns[name].rows] - day.labels.mean() for day in known])
    values = np.concatenate([*(day.columns[name].values for day in known), column.values])
    if column.is_numeric:
        values = np.searchsorted(np.quantile(values, np.linspace(0.1, 0.9, 9)), values)
    distinct, codes = np.unique(values, return_inverse=True)
    earlier, ours = np.split(codes, [len(surprises)])
    effects = np.bincount(earlier, surprises, len(distinct)) / (np.bincount(earlier, None, len(distinct)) + PRIOR_ROWS)
    items = np.maximum(np.bincount(column.rows, minlength=column.size), 1)
    return np.asarray(np.bincount(column.rows, effects[ours], column.size) / items, dtype=np.float64)
