"""Labels that mature days after their rows: where a run finds them, and which rows are kept back to judge them on.

No model is judged on rows that it has learnt for any task. So the newest rows of each day are a *reserve*, which no
task learns until the slow labels are known and have been judged there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import product

from daybreak.config.logs import LogsConfig
from daybreak.ingest.convert import Converter
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.manifest import CleanDay, Part, SlowDay, reopen_days
from daybreak.rows.meaning import Meaning
from daybreak.split.row_ranges import RangeLabel, RowRange, row_ranges_of
from daybreak.storage.location import DamagedError, Location

RESERVE_SHARE = 0.5
"""Of `holdout.fraction`."""
PATIENCE = timedelta(days=2)
"""How much longer a reserve waits for labels that are overdue or have failed their check."""


def reserved_days(today: date, delays: Mapping[str, int], slow: Sequence[SlowDay]) -> list[date]:
    """List the earlier days that keep their reserve: from the newest that has every slow label, up to yesterday."""
    first = today
    for task, delay in delays.items():
        due = today - timedelta(delay)
        first = min(first, max([due - PATIENCE, *(each.day for each in slow if task in each.tasks)]))
    return [first + timedelta(offset) for offset in range((today - first).days)]


def labelled_ranges(
    days: Sequence[CleanDay],
    slow: Sequence[SlowDay],
    meaning: Meaning,
    delays: Mapping[str, int],
    work: Location,
    is_fixed: bool,
) -> list[RowRange]:
    """Name all rows of these days, with each task's label: in their own file, in a later conversion, or waiting."""
    later = {(each.day, task): clean for each in slow for clean in [_reopened(work, each)] for task in each.tasks}
    labels = {
        task: RangeLabel(task_id=meaning.task_id(task), column=column, kind=meaning.all_tasks[task].kind)
        for task, column in meaning.columns.items()
    }

    def label(task: str, row_range: RowRange, part: Part) -> RangeLabel:
        if task not in delays:
            return labels[task]
        if not (clean := later.get((row_range.day, task))):
            return labels[task].model_copy(update={"state": "waiting"})
        parts = (
            each for source in clean.manifest.sources if source.digest == row_range.source for each in source.parts
        )
        files = tuple((clean.folder / each.path).relative_to(work) for each in parts if each.may_overlap(part))
        return labels[task].model_copy(update={"files": files})

    return [
        row_range.model_copy(update={"labels": tuple(label(task, row_range, part) for task in labels)})
        for clean in days
        for row_range, part in zip(row_ranges_of(clean, work, is_fixed), clean.parts, strict=True)
    ]


def mature_ranges(days: Sequence[CleanDay], logs: LogsConfig, converter: Converter, work: Location) -> list[RowRange]:
    """Name all rows of past days, with those slow labels that have matured by now. A model may be scored on them."""
    delays, slow = {task: delay for task, delay in logs.delays.items() if delay}, []
    for delay, clean in product(set(delays.values()), days):
        with suppress(NoRowsError):
            late = converter.after(delay).convert(clean.day, strict=False)
            tasks = [task for task in delays if delays[task] == delay and late.digests >= clean.digests]
            slow.append(SlowDay(**dict(late.reference(work)), tasks=tasks))
    if not delays:
        return [row_range for clean in days for row_range in row_ranges_of(clean, work, logs.source.is_fixed)]
    return labelled_ranges(days, slow, Meaning.of(logs, {}), delays, work, logs.source.is_fixed)


def _reopened(work: Location, day: SlowDay) -> CleanDay:
    if not (found := reopen_days(work, [day])):
        manifest = work / day.folder / "manifest.json"
        raise DamagedError(f"{manifest} has gone. Run the day again.", manifest.uri)
    return found[0]
