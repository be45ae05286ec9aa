"""The shard plan: which rows each rank reads, from row counts alone.

The shuffled rows are cut into lanes, and every batch takes its rows from the lanes in turn. Ranks own whole lanes,
so a batch is the same on any number of ranks. Batches differ in size by at most one row: none is short.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from daybreak.record import Record

TARGET_STEPS = 400
BATCH_SIZES = (64, 4096)


class GroupSlice(NamedTuple):
    """Rows of one row group. Groups are numbered through all files."""

    group: int
    start: int
    stop: int


class ShardPlan(Record):
    group_rows: tuple[int, ...]
    first_row: int = 0
    rows: int
    lanes: int
    batch_size: int
    steps: int
    """In an epoch, on every rank."""

    def lanes_of(self, rank: int, ranks: int) -> range:
        return range(rank, self.lanes, ranks)

    def rows_of(self, rank: int, ranks: int) -> int:
        return sum(self.taken(lane, self.steps) for lane in self.lanes_of(rank, ranks))

    def rows_after(self, steps: int) -> int:
        """Count the rows learnt after so many steps, over all ranks and epochs."""
        return steps * self.rows // self.steps

    def taken(self, lane: int, steps: int) -> int:
        """Count the rows that a lane has given after so many steps."""
        return (self.rows_after(steps) - lane + self.lanes - 1) // self.lanes

    def step_of(self, lane: int, row: int) -> int:
        """Find the step at which a lane gives its row of this number."""
        return bisect_right(range(1, self.steps + 1), row, key=lambda steps: self.taken(lane, steps))

    def pieces(self, lane: int) -> Iterator[GroupSlice]:
        ends = list(accumulate(self.group_rows))
        start = self.first_row + sum(self.taken(earlier, self.steps) for earlier in range(lane))
        stop = start + self.taken(lane, self.steps)
        while start < stop:
            group = bisect_right(ends, start)
            first, end = ends[group] - self.group_rows[group], min(stop, ends[group])
            yield GroupSlice(group, start - first, end - first)
            start = end


def plan_shards(group_rows: Sequence[int], lanes: int, batch_size: int | None, span: range | None = None) -> ShardPlan:
    """Cut all rows, or a span of them, into lanes and steps."""
    span = span or range(sum(group_rows))
    size = batch_size or default_batch_size(len(span))
    return ShardPlan(
        group_rows=tuple(group_rows),
        first_row=span.start,
        rows=len(span),
        lanes=lanes,
        batch_size=size,
        steps=-(-len(span) // size),
    )


def default_batch_size(rows: int) -> int:
    """Choose a batch size by which small data gets enough steps to learn in one epoch."""
    smallest, largest = BATCH_SIZES
    return min(largest, 1 << (max(smallest, rows // TARGET_STEPS).bit_length() - 1))
