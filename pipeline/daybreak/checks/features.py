"""Checks of one feature."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from daybreak.checks.distances import Comparison, Distance, kolmogorov, total_variation, unseen_share
from daybreak.checks.manifest import Finding, finding
from daybreak.checks.noise import share_bounds
from daybreak.checks.samples import Column
from daybreak.config.judging import CheckConfig

MANY_VALUES = 100
"""Ids with more values than this may turn over daily, which one earlier day cannot show."""
MOSTLY_NEW = 0.9
"""An id that is usually this new, such as a session's, has no familiar values to lose."""


def check_feature(name: str, today: Column, earlier: Sequence[Column], limits: CheckConfig) -> Iterator[Finding]:
    """`earlier` has the baseline's days on which the feature existed, oldest first."""
    if earlier and limits.max_missing_increase is not None:
        yield _missing(name, today, earlier, limits.max_missing_increase)
    earlier = [column for column in earlier if column.filled]
    if not _is_comparable(today, earlier):
        return
    comparison = Comparison(today, earlier)
    if not today.is_numeric and limits.max_unseen_increase is not None:
        yield _unseen(name, comparison, limits.max_unseen_increase)
    if limits.max_drift is not None and today.is_numeric:
        yield _numeric_drift(name, comparison, today, earlier, limits.max_drift)
    elif limits.max_drift is not None:
        yield _drift(name, comparison.today(total_variation), comparison.usual(total_variation), limits.max_drift)


def _is_comparable(today: Column, earlier: Sequence[Column]) -> bool:
    if not today.filled or not earlier or all(map(_follows_the_calendar, (today, *earlier))):
        return False
    return today.is_numeric or len(earlier) > 1 or len(np.unique(earlier[0].values)) <= MANY_VALUES


def _follows_the_calendar(column: Column) -> bool:
    """Constant all day, like the weekday; or changing once, like the weekday in another time zone."""
    return bool(np.count_nonzero(column.values[1:] != column.values[:-1]) <= 1)


def _missing(name: str, today: Column, earlier: Sequence[Column], limit: float) -> Finding:
    emptiest = min(earlier, key=lambda column: column.filled / column.size)
    share, usual = 1 - today.filled / today.size, 1 - emptiest.filled / emptiest.size
    at_least = share_bounds(share, today.size)[0]
    # A sparse column cannot rise by the limit, even when it vanishes.
    has_vanished = not today.filled and limit < 1 and at_least > share_bounds(usual, emptiest.size)[1]
    facts = f"{name!r} is missing in {share:.0%} of rows, against at most {usual:.0%} on earlier days"
    return finding("missing", at_least <= usual + limit and not has_vanished, facts, "max_missing_increase", limit)


def _unseen(name: str, comparison: Comparison, limit: float) -> Finding:
    share, usual = comparison.today(unseen_share), comparison.usual(unseen_share)
    passed = usual > MOSTLY_NEW or share.at_least <= usual + limit * (1 - usual)
    facts = f"{share.measured:.0%} of the values of {name!r} are new, against at most {usual:.0%} on earlier days"
    return finding("unseen", passed, facts, "max_unseen_increase", limit)


def _drift(name: str, distance: Distance, usual: float, limit: float, detail: str = "") -> Finding:
    facts = (
        f"The distribution of {name!r} moved by {distance.measured:.2f}, against at most {usual:.2f} on earlier days"
    )
    return finding("drift", distance.at_least <= usual + limit, facts + detail, "max_drift", limit)


def _numeric_drift(name: str, values: Comparison, today: Column, earlier: Sequence[Column], limit: float) -> Finding:
    """A change of unit barely moves a number that is mostly zero or centred on it, so sizes are compared too."""
    result = _drift(name, values.today(kolmogorov), values.usual(kolmogorov), limit, _medians("median", today, earlier))
    sizes, earlier_sizes = _sizes(today), [column for column in map(_sizes, earlier) if column.filled]
    if not result.passed or not _is_comparable(sizes, earlier_sizes):
        return result
    comparison, detail = Comparison(sizes, earlier_sizes), _medians("median size, zeros aside,", sizes, earlier_sizes)
    return _drift(name, comparison.today(kolmogorov), comparison.usual(kolmogorov), limit, detail)


def _sizes(column: Column) -> Column:
    return replace(column, values=np.abs(column.values)).where(column.values != 0)


def _medians(title: str, today: Column, earlier: Sequence[Column]) -> str:
    return f"; its {title} went from {np.median(earlier[-1].values):.4g} to {np.median(today.values):.4g}"
