"""The rules from day to day, as pure functions: which days a run looks at, what it learns and what it is judged on."""

from collections.abc import Sequence
from datetime import date, timedelta

from daybreak.config.gate import HoldoutConfig
from daybreak.record import Record
from daybreak.split.lineage import Learnt, extended, unlearnt, untouched
from daybreak.split.row_ranges import Cutoff, RowRange


class Boundary(Record):
    """Where the holdout starts."""

    day: date
    cutoff: Cutoff | None = None
    """None is the start of the day."""


class Split(Record):
    """A window's rows, parted at the boundary."""

    training: list[RowRange]
    newest: list[RowRange]
    """All rows from the boundary on. The holdout is those of them that neither model has learnt."""
    lineage: list[Learnt]
    """The candidate's."""

    def holdout(self, champion_lineage: Sequence[Learnt]) -> list[RowRange]:
        return untouched(self.newest, [*self.lineage, *champion_lineage])


def first_holdout_day(day: date, holdout: HoldoutConfig) -> date:
    return day - timedelta((holdout.days or 1) - 1)


def earlier_days(day: date, holdout: HoldoutConfig, window_days: int) -> list[date]:
    """List the days before this one that its run uses, oldest first."""
    count = (day - first_holdout_day(day, holdout)).days + window_days
    return [day - timedelta(back) for back in range(count, 0, -1)]


def split_rows(window: Sequence[RowRange], boundary: Boundary, parent_lineage: Sequence[Learnt]) -> Split:
    older = [row_range for row_range in window if row_range.day < boundary.day]
    newest = [row_range for row_range in window if row_range.day >= boundary.day]
    if cutoff := boundary.cutoff:
        older += [
            row_range.model_copy(update={"before": cutoff}) for row_range in newest if row_range.day == boundary.day
        ]
        newest = [row_range.starting_at(cutoff) if row_range.day == boundary.day else row_range for row_range in newest]
    training = unlearnt(older, parent_lineage)
    return Split(training=training, newest=newest, lineage=extended(parent_lineage, training))
