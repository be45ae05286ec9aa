"""Checks of one feature: missing values, new ids, and how far its distribution has moved beyond the usual."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daybreak.checks.findings import CheckFinding, finding
from daybreak.checks.noise import distance_noise, share_bounds
from daybreak.checks.samples import ColumnSample
from daybreak.config.checks import CheckConfig

COMMON_VALUES = 32


@dataclass(frozen=True)
class ValueHistogram:
    """Counts over the sorted values of all the days in a comparison."""

    counts: NDArray[np.int64]
    rows: int

    @property
    def shares(self) -> NDArray[np.float64]:
        return self.counts / int(self.counts.sum())


class Distance(NamedTuple):
    """From 0 to 1."""

    measured: float
    at_least: float
    """What remains when sampling noise is taken away."""


Measure = Callable[[ValueHistogram, ValueHistogram], Distance]


def unseen_share(day: ValueHistogram, earlier: ValueHistogram) -> Distance:
    share = float(day.counts[earlier.counts == 0].sum() / day.counts.sum())
    return Distance(share, share_bounds(share, day.rows)[0])


def kolmogorov(day: ValueHistogram, earlier: ValueHistogram) -> Distance:
    """Measure the largest gap between the two cumulative distributions."""
    gap = float(np.abs(np.cumsum(day.shares - earlier.shares)).max())
    return Distance(gap, gap - distance_noise(day.rows, earlier.rows))


def total_variation(day: ValueHistogram, earlier: ValueHistogram) -> Distance:
    """Measure the share of values that would have to change.

    Rare ids count as one value, as any two samples differ in them.
    """
    ours, theirs = day.shares, earlier.shares
    bins = min(COMMON_VALUES, len(ours))
    gaps = (ours - theirs)[np.argpartition(-(ours + theirs), bins - 1)[:bins]]
    moved = float(np.abs(gaps).sum() + abs(gaps.sum())) / 2
    return Distance(moved, moved - distance_noise(day.rows, earlier.rows, bins))


class DriftComparison:
    """One feature on the day and on the earlier days, oldest first. Each of them has values."""

    def __init__(self, today: ColumnSample, earlier: Sequence[ColumnSample]) -> None:
        # A single earlier day is cut at its middle, to show what it can of how the feature moves with time.
        parts = list(earlier) if len(earlier) > 1 else _halves(earlier[0])
        columns = [*parts, today]
        distinct, codes = np.unique(np.concatenate([column.values for column in columns]), return_inverse=True)
        pieces = np.split(codes, np.cumsum([len(column.values) for column in columns])[:-1])
        *self._earlier, self._today = (
            ValueHistogram(np.bincount(piece, minlength=len(distinct)), column.filled)
            for piece, column in zip(pieces, columns, strict=True)
        )
        self._days = [part.day for part in parts]
        self._gap = min(abs(today.day - day) for day in self._days)

    def today(self, measure: Measure) -> Distance:
        return measure(self._today, _pooled(self._earlier))

    def usual(self, measure: Measure) -> float:
        """Find the most that an earlier day differed from those before it.

        Over a longer gap, that pace is carried on.
        """
        most = max((measure(*pair).measured for pair in self._precedents()), default=0.0)
        spanned = max(self._days[-1] - self._days[0], timedelta(hours=12))
        return min(1.0, most * self._gap / spanned) if self._gap > max(spanned, timedelta(1)) else most

    def turnover_in_gap(self) -> float:
        """Give the share of today's ids that a gap in the logs has replaced. The distribution moves by as much."""
        return min(self.today(unseen_share).measured, self.usual(unseen_share)) if self._gap > timedelta(1) else 0.0

    def _precedents(self) -> Iterator[tuple[ValueHistogram, ValueHistogram]]:
        """Measure the drift between earlier days.

        Ids turn over, so after a gap in the baseline the earlier days are compared across a gap as long.
        """
        for index, day in enumerate(self._days[1:], 1):
            before = sum(other <= day - self._gap for other in self._days[:index])
            if before or index == len(self._days) - 1:
                yield self._earlier[index], _pooled(self._earlier[: before or 1])


def _halves(column: ColumnSample) -> list[ColumnSample]:
    is_early = column.rows < column.rows[len(column.rows) // 2]
    return [column.where(is_early), column.where(~is_early)] if is_early.any() else [column]


def _pooled(histograms: Sequence[ValueHistogram]) -> ValueHistogram:
    return ValueHistogram(np.sum([each.counts for each in histograms], axis=0), sum(each.rows for each in histograms))


MANY_VALUES = 100
"""Ids with more values than this may turn over daily, which one earlier day cannot show."""
MOSTLY_NEW = 0.9
"""An id that is usually this new, such as a session's, has no familiar values to lose."""


def check_feature(
    name: str, today: ColumnSample, earlier: Sequence[ColumnSample], limits: CheckConfig
) -> Iterator[CheckFinding]:
    """Compare a feature with its earlier days.

    `earlier` has the baseline's days on which the feature existed, oldest first.
    """
    if earlier and limits.max_missing_increase is not None:
        yield _missing(name, today, earlier, limits.max_missing_increase)
    earlier = [column for column in earlier if column.filled]
    if today.length and earlier and today.length != earlier[-1].length and limits.max_drift is not None:
        facts = f"The vectors of {name!r} have {today.length:,} numbers, against {earlier[-1].length:,} on earlier days"
        yield CheckFinding(check="vector_length", passed=False, reason=f"{facts}.")
        return
    if not _is_comparable(today, earlier):
        return
    comparison = DriftComparison(today, earlier)
    if not today.is_numeric and limits.max_unseen_increase is not None:
        yield _unseen(name, comparison, limits.max_unseen_increase)
    if limits.max_drift is not None and today.is_numeric:
        yield _numeric_drift(name, comparison, today, earlier, limits.max_drift)
    elif limits.max_drift is not None:
        usual = max(comparison.usual(total_variation), comparison.turnover_in_gap())
        yield _drift(name, comparison.today(total_variation), usual, limits.max_drift)


def _is_comparable(today: ColumnSample, earlier: Sequence[ColumnSample]) -> bool:
    if not today.filled or not earlier or all(map(_follows_the_calendar, (today, *earlier))):
        return False
    return today.is_numeric or len(earlier) > 1 or len(np.unique(earlier[0].values)) <= MANY_VALUES


def _follows_the_calendar(column: ColumnSample) -> bool:
    """Tell whether a feature is constant all day, or changes once, as the weekday does in another time zone."""
    return bool(np.count_nonzero(column.values[1:] != column.values[:-1]) <= 1)


def _missing(name: str, today: ColumnSample, earlier: Sequence[ColumnSample], limit: float) -> CheckFinding:
    emptiest = min(earlier, key=lambda column: column.filled / column.size)
    share, usual = 1 - today.filled / today.size, 1 - emptiest.filled / emptiest.size
    at_least = share_bounds(share, today.size)[0]
    # A sparse column cannot rise by the limit, even when it vanishes.
    has_vanished = not today.filled and limit < 1 and at_least > share_bounds(usual, emptiest.size)[1]
    facts = f"{name!r} is missing in {share:.0%} of rows, against at most {usual:.0%} on earlier days"
    return finding("missing", at_least <= usual + limit and not has_vanished, facts, "max_missing_increase", limit)


def _unseen(name: str, comparison: DriftComparison, limit: float) -> CheckFinding:
    share, usual = comparison.today(unseen_share), comparison.usual(unseen_share)
    passed = usual > MOSTLY_NEW or share.at_least <= usual + limit * (1 - usual)
    facts = f"{share.measured:.0%} of the values of {name!r} are new, against at most {usual:.0%} on earlier days"
    return finding("unseen", passed, facts, "max_unseen_increase", limit)


def _drift(name: str, distance: Distance, usual: float, limit: float, detail: str = "") -> CheckFinding:
    facts = (
        f"The distribution of {name!r} moved by {distance.measured:.2f}, against at most {usual:.2f} on earlier days"
    )
    return finding("drift", distance.at_least <= usual + limit, facts + detail, "max_drift", limit)


def _numeric_drift(
    name: str, values: DriftComparison, today: ColumnSample, earlier: Sequence[ColumnSample], limit: float
) -> CheckFinding:
    """Measure how far a number has moved.

    A change of unit barely moves a number that is mostly zero or centred on it, so sizes are compared too.
    """
    result = _drift(name, values.today(kolmogorov), values.usual(kolmogorov), limit, _medians("median", today, earlier))
    sizes, earlier_sizes = _sizes(today), [column for column in map(_sizes, earlier) if column.filled]
    if not result.passed or not _is_comparable(sizes, earlier_sizes):
        return result
    comparison, detail = (
        DriftComparison(sizes, earlier_sizes),
        _medians("median size, zeros aside,", sizes, earlier_sizes),
    )
    return _drift(name, comparison.today(kolmogorov), comparison.usual(kolmogorov), limit, detail)


def _sizes(column: ColumnSample) -> ColumnSample:
    return replace(column, values=np.abs(column.values)).where(column.values != 0)


def _medians(title: str, today: ColumnSample, earlier: Sequence[ColumnSample]) -> str:
    return f"; its {title} went from {np.median(earlier[-1].values):.4g} to {np.median(today.values):.4g}"
