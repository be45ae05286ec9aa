"""How unlike earlier days a day's values are, and how unlike each other those days were."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daybreak.checks.noise import distance_noise, share_bounds
from daybreak.checks.samples import Column

COMMON_VALUES = 32


@dataclass(frozen=True)
class Histogram:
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


Measure = Callable[[Histogram, Histogram], Distance]


def unseen_share(day: Histogram, earlier: Histogram) -> Distance:
    share = float(day.counts[earlier.counts == 0].sum() / day.counts.sum())
    return Distance(share, share_bounds(share, day.rows)[0])


def kolmogorov(day: Histogram, earlier: Histogram) -> Distance:
    """The largest gap between the two cumulative distributions."""
    gap = float(np.abs(np.cumsum(day.shares - earlier.shares)).max())
    return Distance(gap, gap - distance_noise(day.rows, earlier.rows))


def total_variation(day: Histogram, earlier: Histogram) -> Distance:
    """The share of values that would have to change. Rare ids count as one value, as any two samples differ in them."""
    ours, theirs = day.shares, earlier.shares
    bins = min(COMMON_VALUES, len(ours))
    gaps = (ours - theirs)[np.argpartition(-(ours + theirs), bins - 1)[:bins]]
    moved = float(np.abs(gaps).sum() + abs(gaps.sum())) / 2
    return Distance(moved, moved - distance_noise(day.rows, earlier.rows, bins))


class Comparison:
    """One feature on the day and on the earlier days, oldest first. Each of them has values."""

    def __init__(self, today: Column, earlier: Sequence[Column]) -> None:
        # A single earlier day is cut at its middle, to show what it can of how the feature moves with time.
        parts = list(earlier) if len(earlier) > 1 else _halves(earlier[0])
        columns = [*parts, today]
        distinct, codes = np.unique(np.concatenate([column.values for column in columns]), return_inverse=True)
        pieces = np.split(codes, np.cumsum([len(column.values) for column in columns])[:-1])
        *self._earlier, self._today = (
            Histogram(np.bincount(piece, minlength=len(distinct)), column.filled)
            for piece, column in zip(pieces, columns, strict=True)
        )
        self._days = [part.day for part in parts]
        self._gap = today.day - parts[-1].day

    def today(self, measure: Measure) -> Distance:
        return measure(self._today, _pooled(self._earlier))

    def usual(self, measure: Measure) -> float:
        """The most that an earlier day differed from those before it."""
        return max((measure(*pair).measured for pair in self._precedents()), default=0.0)

    def _precedents(self) -> Iterator[tuple[Histogram, Histogram]]:
        """Ids turn over, so after a gap in the baseline the earlier days are compared across a gap as long."""
        for index, day in enumerate(self._days[1:], 1):
            before = sum(other <= day - self._gap for other in self._days[:index])
            if before or index == len(self._days) - 1:
                yield self._earlier[index], _pooled(self._earlier[: before or 1])


def _halves(column: Column) -> list[Column]:
    is_early = column.rows < column.rows[len(column.rows) // 2]
    return [column.where(is_early), column.where(~is_early)] if is_early.any() else [column]


def _pooled(histograms: Sequence[Histogram]) -> Histogram:
    return Histogram(np.sum([each.counts for each in histograms], axis=0), sum(each.rows for each in histograms))
