"""The rules from day to day, as pure functions: which days a run looks at, what it learns and what it is judged on."""

from collections.abc import Mapping, Sequence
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
    """All rows from the boundary on, and the reserves. The holdout is those of them that neither model has learnt."""
    lineage: list[Learnt]
    """The candidate's."""

    def holdout(self, champion_lineage: Sequence[Learnt]) -> list[RowRange]:
        return untouched(self.newest, [*self.lineage, *champion_lineage])


def first_holdout_day(day: date, holdout: HoldoutConfig) -> date:
    return day - timedelta((holdout.days or 1) - 1)


def earlier_days(day: date, holdout: HoldoutConfig, window_days: int, delays: Mapping[str, int] = {}) -> list[date]:
    """List the days before this one that its run uses, oldest first. Slow labels are learnt late, so they add some."""
    count = (day - first_holdout_day(day, holdout)).days + window_days + max(delays.values(), default=0)
    return [day - timedelta(back) for back in range(count, 0, -1)]


def split_rows(
    window: Sequence[RowRange],
    boundary: Boundary,
    parent_lineage: Sequence[Learnt],
    reserves: Mapping[date, Cutoff | None] = {},
) -> Split:
    """Part a window. `reserves` says where, in earlier days, the rows start that slow tasks are judged on."""
    older = [row_range for row_range in window if row_range.day < boundary.day]
    newest = [row_range for row_range in window if row_range.day >= boundary.day]
    reserved = [_for_slow_tasks(each).starting_at(start) for each in older if (start := reserves.get(each.day))]
    reserved = [each for each in reserved if any(label.state == "known" for label in each.labels)]
    older = [each.model_copy(update={"before": reserves.get(each.day)}) for each in older]
    if cutoff := boundary.cutoff:
        older += [
            row_range.model_copy(update={"before": cutoff}) for row_range in newest if row_range.day == boundary.day
        ]
        newest = [row_range.starting_at(cutoff) if row_range.day == boundary.day else row_range for row_range in newest]
    training = unlearnt(older, parent_lineage)
    return Split(training=training, newest=[*reserved, *newest], lineage=extended(parent_lineage, training))


def _for_slow_tasks(row_range: RowRange) -> RowRange:
    """Hide the other labels, so that their tasks are judged on the newest rows alone."""
    labels = tuple(label.hidden() if label.files is None else label for label in row_range.labels)
    return row_range.model_copy(update={"labels": labels})
