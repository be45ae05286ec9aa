"""Give clean rows their history, as columns in files beside them. No task holds more than one part of a state."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.history import HistoryFeature
from daybreak.features.history.entries import Integers, keys_of_rows, run_starts, split_by_key, values_at
from daybreak.features.history.state import ENTRY_VALUES, History
from daybreak.record import fingerprint
from daybreak.rows.clean import read_clean
from daybreak.rows.lists import from_lengths, list_lengths
from daybreak.rows.metadata import KEY, TIME, with_column
from daybreak.spark import Cluster
from daybreak.split.row_ranges import RowRange
from daybreak.storage.artifacts import delete_files, unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table, write_table

Reshape = Callable[[RowRange, pa.Table, list[str]], pa.Table | None]
"""Gives the named columns of some rows in the form that a model learnt."""


@dataclass(frozen=True)
class HistoryColumns:
    """Where the values of a model's histories lie, for Spark's tasks to add to the rows that they read."""

    folders: Mapping[HistoryFeature, Location] = field(default_factory=dict)
    """Each has a file for every clean one, with each distinct `value` and the keys of its `rows`."""

    @property
    def most_items(self) -> int:
        """Of a row's sequences together."""
        return sum(feature.length for feature in self.folders if feature.of)

    def among(self, names: Collection[str]) -> "HistoryColumns":
        return HistoryColumns({feature: folder for feature, folder in self.folders.items() if feature.name in names})

    def added_to(self, rows: pa.Table, row_range: RowRange, keys: pa.ChunkedArray | None = None) -> pa.Table:
        """Add the columns to any rows of this range. `keys` are their keys in the clean file, if not their own."""
        for feature, folder in self.folders.items():
            found = read_table(_file_for(folder, row_range))
            owners = pa.array(np.repeat(np.arange(len(found)), list_lengths(found["rows"])))
            places = pc.index_in(rows[KEY] if keys is None else keys, pc.list_flatten(found["rows"]))
            rows = with_column(rows, feature.name, found["value"].take(owners.take(places)))
        return rows


def write_column(
    cluster: Cluster,
    work: Location,
    history: History,
    row_ranges: Sequence[RowRange],
    folder: Location,
    reshape: Reshape | None = None,
) -> None:
    """Write a history's values for the files of these ranges, into a folder that is for this state alone.

    Each file is whole or absent, and follows from the state and the clean file, so one that exists is kept.
    """
    done = {entry.location for entry in folder.walk()}
    wanted = list({each.path: each for each in row_ranges if _file_for(folder, each) not in done}.values())
    if wanted:
        size = history.state.entries + sum(each.file_rows for each in wanted)
        cluster = cluster.sized_for(values=size * ENTRY_VALUES)
        join = _Join(work, history, wanted, folder, reshape)
        asked = cluster.shuffle(join.ask, join.collect, range(len(wanted)), len(history.state.files))
        cluster.shuffle(join.answer, join.write, asked, len(wanted))
        delete_files(file for _, file in asked)


def _file_for(folder: Location, row_range: RowRange) -> Location:
    return folder / f"{row_range.day}-{fingerprint(row_range.path)}.parquet"


class _Questions(NamedTuple):
    """What the rows of a clean file ask of a history."""

    distinct: pa.Table
    """`key` and `time`, in order."""
    rows: pa.Array
    """For each, the keys of the rows that ask it."""


@dataclass(frozen=True)
class _Join:
    """Sends each file's distinct questions to the parts of the state, and the answers back."""

    work: Location
    history: History
    row_ranges: Sequence[RowRange]
    folder: Location
    reshape: Reshape | None

    def ask(self, file: int) -> Iterator[tuple[int, pa.Table]]:
        distinct = self._questions(file).distinct
        distinct = distinct.append_column("file", pa.repeat(file, len(distinct)))
        return enumerate(split_by_key(distinct, len(self.history.state.files)))

    def collect(self, part: int, pieces: Iterable[pa.Table]) -> tuple[int, Location]:
        write_table(file := self.folder / f"questions-{unique_name('.parquet')}", pa.concat_tables(pieces))
        return part, file

    def answer(self, asked: tuple[int, Location]) -> Iterator[tuple[int, tuple[int, pa.Array]]]:
        (part, file), feature, totals = asked, self.history.feature, self.history.state.totals
        entries, questions = read_table(self.history.parts[part]).combine_chunks(), read_table(file)
        keys, times, files = (np.asarray(questions[name]) for name in ("key", "time", "file"))
        for start, end in pairwise([*run_starts(files), len(files)]):
            day = self.row_ranges[asker := int(files[start])].day
            yield asker, (part, values_at(feature, entries, totals, day, keys[start:end], times[start:end]))

    def write(self, file: int, pieces: Iterable[tuple[int, pa.Array]]) -> None:
        values = pa.chunked_array([answers for _, answers in sorted(pieces, key=lambda piece: piece[0])])
        found = pa.table({"value": values, "rows": self._questions(file).rows})
        write_table(_file_for(self.folder, self.row_ranges[file]), found)

    def _questions(self, file: int) -> _Questions:
        feature, row_range = self.history.feature, self.row_ranges[file]
        rows = read_clean(self.work / row_range.path, list(feature.by))
        own = self.reshape(row_range, rows, list(feature.by)) if self.reshape else None
        keys, times = keys_of_rows(feature, own or rows), np.asarray(rows[TIME], np.int64) * bool(feature.lag)
        order: Integers = np.lexsort((times, keys)) if feature.lag else np.argsort(keys)
        starts = run_starts(keys[order], times[order])
        return _Questions(
            pa.table({"key": keys[order[starts]], "time": times[order[starts]]}),
            from_lengths(np.diff(starts, append=len(rows)), rows[KEY].take(order).combine_chunks()),
        )
