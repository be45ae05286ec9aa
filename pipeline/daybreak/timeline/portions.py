"""Sets of clean rows, named without copying them.

Within a day, rows are ordered by time and then by a seeded hash of their content. A cutoff is a place in that order.
Rows exploded from one share their place, so no cutoff parts them.
"""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.hashing import Hashes, seeded
from daybreak.ingest.bookkeeping import TIME, Mask, origins_of
from daybreak.ingest.manifest import CleanDay
from daybreak.ingest.rows import read_clean
from daybreak.record import Record
from daybreak.storage.location import Location

FIXED = date.min
"""The day under which the rows of a fixed data set are filed, whichever day they are run on."""


def places(rows: pa.Table, seed: int) -> tuple[NDArray[np.int64], Hashes]:
    return np.asarray(rows[TIME], dtype=np.int64), seeded(origins_of(rows), seed, "holdout")


class Cutoff(Record):
    seed: int
    time: int
    hash: int

    def follows(self, rows: pa.Table) -> Mask:
        """Which rows come before this place."""
        times, hashes = places(rows, self.seed)
        return np.asarray((times < self.time) | ((times == self.time) & (hashes < np.uint64(self.hash))))


class Portion(Record):
    """The rows of one clean file that lie between cutoffs."""

    day: date
    source: str
    """The digest of the log file that they came from."""
    path: str
    """Within the workdir."""
    file_rows: int
    before: Cutoff | None = None
    not_before: tuple[Cutoff, ...] = ()

    def starting_at(self, *cutoffs: Cutoff) -> "Portion":
        return self.model_copy(update={"not_before": tuple(dict.fromkeys((*self.not_before, *cutoffs)))})

    def read(self, work: Location, names: Sequence[str] = ()) -> pa.Table:
        rows = read_clean(work / self.path, list(names))
        wanted = self.before.follows(rows) if self.before else np.ones(len(rows), np.bool_)
        for cutoff in self.not_before:
            wanted &= ~cutoff.follows(rows)
        return rows if wanted.all() else rows.filter(wanted)


def portions_of(clean: CleanDay, work: Location, is_fixed: bool) -> list[Portion]:
    day = FIXED if is_fixed else clean.day
    return [
        Portion(day=day, source=source.digest, path=(clean.folder / part.path).relative_to(work), file_rows=part.rows)
        for source in clean.manifest.sources
        for part in source.parts
    ]


def in_groups(portions: Sequence[Portion], most_rows: int) -> list[list[Portion]]:
    """Consecutive portions, gathered into tasks of about this size."""
    groups: list[list[Portion]] = []
    rows = most_rows
    for portion in portions:
        if rows >= most_rows:
            groups.append([])
            rows = 0
        groups[-1].append(portion)
        rows += portion.file_rows
    return groups
