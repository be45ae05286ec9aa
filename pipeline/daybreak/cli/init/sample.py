"""The first rows of a log, and each of its columns seen in the ways that it might be used."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.config.source import ReaderConfig
from daybreak.errors import PermanentError
from daybreak.ingest.plan import is_mostly_numbers
from daybreak.ingest.readers.delimited import UNNAMED
from daybreak.ingest.readers.formats import inspect_file, read_raw
from daybreak.ingest.readers.layout import FileStart, Layout, Span
from daybreak.ingest.readers.typed import storage_of
from daybreak.ingest.tables.find import view_of
from daybreak.rows.column_types import ColumnType, Storage
from daybreak.rows.lists import is_list, list_lengths
from daybreak.rows.metadata import REASON, RESERVED, data_columns, with_column
from daybreak.rows.names import MAP_WEIGHTS, resolve
from daybreak.rows.numerals import find_decimal_mark
from daybreak.rows.values import ConvertedColumn, Spelling, convert_column
from daybreak.storage.location import Entry, Location

SAMPLE_BYTES = 12 << 20
SAMPLE_ROWS = 100_000
PARTITIONS_SAMPLED = 16
_STARTS_AS_A_VALUE = r"^([+-]?[\d.,]*\d([eE][+-]?\d+)?$|\d+[-/.]\d+[-/.]\d+)"


@dataclass(frozen=True)
class LogSample:
    layout: Layout
    rows: pa.Table
    """The readable ones."""
    is_whole: bool
    unreadable: int
    has_header: bool = True

    @property
    def columns(self) -> dict[str, pa.Array]:
        """Those that convert will find, which a late JSON field is not. A bag's ids stand for its weights too."""
        names = [name for name in data_columns(self.rows) if name in self.layout.columns]
        weights = {name + MAP_WEIGHTS for name in names}
        return {name: self.rows[name].combine_chunks() for name in names if name not in weights}


def take_sample(file: Location, label: str | None, among: Sequence[Entry] = ()) -> LogSample:
    """Sample a file, or the first log `among` the files of its path. One without a header gets the names c1, c2, ..."""
    files = among or [Entry(file, 0, "")]
    first = next((each for each in files if _layout(each, label).format != "empty"), files[0])
    return _with_bags(_with_partitions(_sample_of(first, label), files, label))


def _with_partitions(sample: LogSample, files: Sequence[Entry], label: str | None) -> LogSample:
    """Add the columns by which the files are partitioned, with rows of several files, as each has only one value."""
    layout, views = sample.layout, {tuple(view_of(file).partition.items()): file for file in files}
    varying = [name for name in layout.view.partition if len({dict(view).get(name) for view in views}) > 1]
    if not (added := dict.fromkeys(set(varying) - layout.columns.keys(), "text")) or not sample.has_header:
        return sample
    others = [_read(file, label) for file in list(views.values())[:: len(views) // PARTITIONS_SAMPLED + 1]]
    alike = [each.rows[: SAMPLE_ROWS // len(others)] for each in others if each.rows.schema == sample.rows.schema]
    columns: Any = layout.columns | added
    return replace(sample, layout=replace(layout, columns=columns), rows=pa.concat_tables(alike or [sample.rows]))


def _with_bags(sample: LogSample) -> LogSample:
    """Show each map from ids to numbers as the list of its ids, and any other as text."""
    rows, columns = sample.rows, dict(sample.layout.columns)
    for field in (field for field in rows.schema if pa.types.is_map(field.type)):
        values = convert_column(rows[field.name], ColumnType(storage="list"), Spelling()).values
        if storage_of(field.type.item_type) in ("integer", "number"):
            columns[field.name] = "list"
        else:
            values = pa.array(
                [(pairs and json.dumps(pairs, default=str)) or None for pairs in rows[field.name].to_pylist()],
                pa.string(),
            )
        rows = with_column(rows, field.name, values)
    return replace(sample, rows=rows, layout=replace(sample.layout, columns=columns))


def _sample_of(entry: Entry, label: str | None) -> LogSample:
    sample, file = _read(entry, label), entry.location
    if sample.layout.quote and sample.unreadable > len(sample.rows) / 100:
        unquoted = _read(entry, label, quote="none")
        sample = unquoted if unquoted.unreadable < sample.unreadable / 2 else sample
    layout = sample.layout
    if layout.format == "delimited" and not layout.directive and not _has_header(sample, label):
        names = [f"c{number}" for number in range(1, len(layout.columns) + 1)]
        keys = {"columns": names, "separator": layout.separator, "quote": layout.quote or "none"}
        keys |= {"escape": "backslash"} if layout.escape == "\\" else {}
        sample = replace(_read(entry, None, **keys), has_header=False)
    if not len(sample.rows):
        raise PermanentError(f"{file} has no readable rows. Give a log file that has some.")
    for name in set(RESERVED) & sample.layout.columns.keys():
        raise PermanentError(f"{file} has a column {name}, a name that Daybreak uses. Rename it.")
    return sample


def decimal_mark(sample: LogSample) -> tuple[str, bool]:
    """The mark, and whether the rows prove it. Where they do not, the separator suggests one."""
    semicolons = sample.layout.separator == ";"
    if sample.layout.format != "delimited":
        return ".", True
    numerals = [(name, text) for name, text in sample.columns.items() if is_mostly_numbers(text) and not _is_list(text)]
    try:
        return find_decimal_mark(numerals, "", doubt_points=semicolons) or ".", True
    except PermanentError:
        return "," if semicolons else ".", False


def _is_list(text: pa.Array) -> bool:
    """Such as 3,14,15, which is no number with either mark."""
    return bool(pc.match_substring_regex(text, r",(\d{1,2}|\d{4,}),|\.\d+,.*\.").true_count > len(text) / 100)


def _layout(file: Entry, label: str | None, **keys: Any) -> Layout:
    start = FileStart(ReaderConfig(path="-", **keys), file.location.parent, [label] if label else [])
    layout = inspect_file(Layout(file.location, "empty", view_of(file)), start)
    return replace(layout, maps=tuple(layout.columns))


def _read(file: Entry, label: str | None, **keys: Any) -> LogSample:
    layout = _layout(file, label, **keys)
    blocks: Iterator[pa.Table] = (block for block in read_raw(layout, Span(), SAMPLE_BYTES) if len(block))
    if (block := next(blocks, None)) is None:
        return LogSample(layout, pa.table({}), is_whole=True, unreadable=0)
    is_whole, block = len(block) <= SAMPLE_ROWS and next(blocks, None) is None, block[:SAMPLE_ROWS]
    rows = block.filter(block[REASON].is_null())
    return LogSample(layout, rows, is_whole, unreadable=len(block) - len(rows))


def _has_header(sample: LogSample, label: str | None) -> bool:
    """Each column votes: a name is a word above numbers, and does not come again among the values."""
    layout, votes = sample.layout, 0
    if list(layout.columns) == [str(number) for number in range(len(layout.columns))]:  # as pandas writes them
        return True
    if label and not label.isdigit() and resolve(label, layout.columns):
        return True
    for position, (name, text) in enumerate(sample.columns.items(), 1):
        first, values = name.removesuffix(f"_{position}"), text.drop_null()
        first = first if first in layout.repeated else name
        if name == f"{UNNAMED}{position}":
            continue
        if pc.match_substring_regex(values, _STARTS_AS_A_VALUE).true_count > len(values) / 2:
            votes += -1 if re.match(_STARTS_AS_A_VALUE, first) else 1
        elif pc.equal(values, first).true_count > max(1, len(values) / 1000):
            votes -= 1
    return votes >= 0


MOST = 0.98
"""The share of its values that must fit a type; the others would be rejected."""


@dataclass(frozen=True, eq=False)
class SampledColumn:
    name: str
    raw: pa.Array
    storage: Storage
    spelling: Spelling

    def read_as(self, storage: Storage, separator: str | None = None) -> ConvertedColumn:
        return convert_column(self.raw, ColumnType(storage=storage, separator=separator), self.spelling)

    def fitting(self, storage: Storage) -> pa.Array | None:
        """The values in this type, if there are some and nearly all fit."""
        if (pa.types.is_temporal(self.raw.type) and storage != "timestamp") or self.is_list:
            return None
        head = convert_column(self.raw[:200], ColumnType(storage=storage), self.spelling)
        if head.bad.mean() > 0.5:  # spares a pass over every text column
            return None
        values, bad = self.read_as(storage)
        readable = len(values) - values.null_count
        return values if readable and readable >= MOST * (readable + bad.sum()) else None

    def is_called(self, words: set[str]) -> bool:
        """Whether one of the words is part of its name, as `id` is of `userId` and `user_id`."""
        return not words.isdisjoint(self.words)

    @cached_property
    def words(self) -> list[str]:
        return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)]

    @cached_property
    def is_list(self) -> bool:
        return is_list(self.raw.type) and ("list" in self.storage or list_lengths(self.raw).max(initial=0) > 1)

    @cached_property
    def text(self) -> pa.Array:
        """One text for each row, a list's items joined."""
        if self.is_list:
            return pc.binary_join(self.read_as("list").values, ",")
        return self.read_as("text").values

    @cached_property
    def present(self) -> pa.Array:
        return self.text.drop_null()

    @cached_property
    def numbers(self) -> NDArray[np.float64] | None:
        """NaN where missing."""
        values = self.fitting("number")
        return None if values is None else np.asarray(values.fill_null(np.nan))

    @cached_property
    def codes(self) -> NDArray[np.int64]:
        """Equal values have equal codes; missing is 0."""
        values = self.raw if pa.types.is_floating(self.raw.type) else self.text
        return np.asarray(values.dictionary_encode().indices.fill_null(-1), np.int64) + 1

    @property
    def distinct(self) -> int:
        return int(self.codes.max())

    def share(self, pattern: str) -> float:
        """Of the values that are present."""
        return int(pc.match_substring_regex(self.present, pattern).true_count) / max(len(self.present), 1)
