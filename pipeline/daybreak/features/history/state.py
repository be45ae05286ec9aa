"""A history's stored entries, and the step from one state to the next. A run's folder and a version hold them alike."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from math import ceil
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daybreak.config.history import HistoryFeature
from daybreak.features.history.entries import HistoryDefinition, Totals, entries_of, reduced, split_by_key, totals_of
from daybreak.ingest.manifest import CleanDay
from daybreak.rows.clean import read_clean
from daybreak.spark import Cluster
from daybreak.storage.artifacts import Checksums, copy_files, require_whole, sha256, unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_manifest
from daybreak.storage.tables import read_table, write_table

HISTORY = "history"
"""The folder, within a run's or a version's."""
STATES_FILE = f"{HISTORY}/states.json"
ENTRY_VALUES = 6
"""The columns of an entry, by which work on them is sized."""
LEAST_PART_ENTRIES, MOST_PART_ENTRIES = 200_000, 2_000_000


class HistoryState(Manifest):
    """One feature's entries, which give the values of any row from the first day of a run's window on."""

    definition: HistoryDefinition
    days: dict[date, str]
    """The `data_id` of each day of that window whose rows it has."""
    files: Checksums
    """Within the run's or version's folder. Each has one range of keys, in order."""
    entries: int
    totals: dict[int, tuple[float, float]]


class HistoryStates(Manifest):
    states: list[HistoryState]


class History(NamedTuple):
    """A state, with the folder of the run or version that holds it."""

    folder: Location
    state: HistoryState

    @property
    def feature(self) -> HistoryFeature:
        return self.state.definition.feature

    @property
    def parts(self) -> list[Location]:
        return [self.folder / file for file in self.state.files]


def read_histories(folder: Location) -> dict[HistoryDefinition, History]:
    found = read_manifest(folder / STATES_FILE, HistoryStates)
    return {state.definition: History(folder, state) for state in (found.states if found else ())}


def copy_histories(run: Location, model: Location) -> Checksums:
    """Put a run's states in its model's folder, so that later runs need only the registry. Returns the files."""
    if not (histories := read_histories(run)):
        return {}
    files = {file: digest for each in histories.values() for file, digest in each.state.files.items()}
    require_whole(run, files)
    copy_files(run, model, [STATES_FILE, *files])
    return files | {STATES_FILE: str(sha256(model / STATES_FILE))}


def unread_days(before: History | None, days: Sequence[CleanDay]) -> list[CleanDay]:
    """Pick the days that a state lacks, or has in another form."""
    return [clean for clean in days if not before or before.state.days.get(clean.day) != clean.manifest.data_id]


def advance(
    cluster: Cluster,
    definition: HistoryDefinition,
    before: History | None,
    days: Sequence[CleanDay],
    left_out: Collection[date],
    first_day: date,
    folder: Location,
) -> HistoryState:
    """Write the next state into a run's folder: the one before, without the days `left_out`, and with these days.

    Only the days that it lacks or that have changed are read.
    """
    new = unread_days(before, days)
    sources = [_Source(part, None) for part in before.parts] if before else []
    sources += [_Source(file, clean.day) for clean in new for file in clean.files]
    size = (before.state.entries if before else 0) + sum(clean.manifest.rows.kept for clean in new)
    cluster = cluster.sized_for(values=size * ENTRY_VALUES)
    parts = max(1, ceil(size / MOST_PART_ENTRIES), min(cluster.slots, size // LEAST_PART_ENTRIES))
    dropped = [day.toordinal() for day in (*left_out, *(clean.day for clean in new))]
    step = _Step(definition, dropped, first_day, parts, folder / HISTORY)
    written = cluster.shuffle(step.scatter, step.write, sources, parts)
    held = (before.state.days if before else {}) | {clean.day: clean.manifest.data_id for clean in new}
    return HistoryState(
        definition=definition,
        days={day: held[day] for day in sorted(held) if day >= first_day and day not in left_out},
        files={f"{HISTORY}/{part.name}": part.digest for part in written},
        entries=sum(part.entries for part in written),
        totals=_added([part.totals for part in written]),
    )


class _Source(NamedTuple):
    file: Location
    day: date | None
    """That of a file of clean rows. A file of entries has none."""


class _Part(NamedTuple):
    name: str
    digest: str
    entries: int
    totals: Totals


@dataclass(frozen=True)
class _Step:
    definition: HistoryDefinition
    dropped: list[int]
    first_day: date
    parts: int
    folder: Location

    def scatter(self, source: _Source) -> Iterator[tuple[int, pa.Table]]:
        """Send a file's entries to their parts. They are reduced first, so a very active key sends no more than any."""
        feature = self.definition.feature
        if source.day:
            entries = entries_of(self.definition, read_clean(source.file, feature.columns), source.day)
            entries = reduced(feature, entries, self.first_day)
        else:
            entries = read_table(source.file)
            entries = entries.filter(~np.isin(np.asarray(entries["day"]), self.dropped))
        return enumerate(split_by_key(entries, self.parts))

    def write(self, _: int, pieces: Iterable[pa.Table]) -> _Part:
        entries = reduced(self.definition.feature, pa.concat_tables(pieces), self.first_day)
        write_table(self.folder / (name := unique_name(".parquet")), entries)
        totals = totals_of(entries) if self.definition.feature.mean else {}
        return _Part(name, str(sha256(self.folder / name)), len(entries), totals)


def _added(parts: Sequence[Totals]) -> Mapping[int, tuple[float, float]]:
    days = sorted({day for totals in parts for day in totals})
    return {day: tuple(np.sum([totals[day] for totals in parts if day in totals], axis=0).tolist()) for day in days}
