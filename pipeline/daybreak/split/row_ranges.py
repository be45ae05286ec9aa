"""Sets of clean rows, named without copying them.

Within a day, rows are ordered by time and then by a seeded hash of their content. A cutoff is a place in that order.
Rows exploded from one share their place, so no cutoff parts them.
"""

from collections.abc import Sequence
from datetime import date
from typing import Literal

from daybreak.ingest.manifest import CleanDay
from daybreak.record import Record
from daybreak.storage.location import Location

FIXED = date.min
"""The day under which the rows of a fixed data set are filed, whichever day they are run on."""


class Cutoff(Record):
    """A place in a day's order."""

    seed: int
    time: int | None
    """None orders rows by their hash alone, as when the config had no timestamp."""
    hash: int


class RangeLabel(Record):
    """One task's label in a row range."""

    task_id: str
    column: str
    kind: Literal["binary", "number"]
    state: Literal["known", "waiting", "hidden"] = "known"
    """It reads as null while it is waiting to mature; and where hidden, as from a task that has learnt these rows."""
    not_before: tuple[Cutoff, ...] = ()
    """Before any of these, it is hidden too."""
    files: tuple[str, ...] | None = None
    """The clean files of a later conversion that hold it, where the task is slow."""

    def hidden(self) -> "RangeLabel":
        return RangeLabel(task_id=self.task_id, column=self.column, kind=self.kind, state="hidden")


class RowRange(Record):
    """The rows of one clean file that lie between cutoffs."""

    day: date
    source: str
    """The digest of the log file that they came from."""
    path: str
    """Within the workdir."""
    file_rows: int
    before: Cutoff | None = None
    not_before: tuple[Cutoff, ...] = ()
    labels: tuple[RangeLabel, ...] = ()
    """Each task's. With none, the file's labels are read as they are."""

    @property
    def is_cut(self) -> bool:
        """Whether it may have fewer rows than its file."""
        return bool(self.before or self.not_before or any(label.not_before for label in self.labels))

    @property
    def waiting(self) -> tuple[str, ...]:
        """The ids of the tasks whose labels it does not have yet."""
        return tuple(sorted({label.task_id for label in self.labels if label.state == "waiting"}))

    def starting_at(self, *cutoffs: Cutoff) -> "RowRange":
        return self.model_copy(update={"not_before": tuple(dict.fromkeys((*self.not_before, *cutoffs)))})


def row_ranges_of(clean: CleanDay, work: Location, is_fixed: bool) -> list[RowRange]:
    day = FIXED if is_fixed else clean.day
    return [
        RowRange(day=day, source=source.digest, path=(clean.folder / part.path).relative_to(work), file_rows=part.rows)
        for source in clean.manifest.sources
        for part in source.parts
    ]


def in_groups(row_ranges: Sequence[RowRange], most_rows: int) -> list[list[RowRange]]:
    """Gather consecutive row ranges into tasks of about this size."""
    groups: list[list[RowRange]] = []
    rows = most_rows
    for row_range in row_ranges:
        if rows >= most_rows:
            groups.append([])
            rows = 0
        groups[-1].append(row_range)
        rows += row_range.file_rows
    return groups
