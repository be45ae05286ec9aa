"""How one file is read, as decided from its start."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.config.source import ReaderConfig
from daybreak.errors import PermanentError
from daybreak.hashing import hash_text
from daybreak.rows.column_types import Storage
from daybreak.rows.limits import MAX_COLUMNS, MAX_NESTING, MAX_RECORD_BYTES
from daybreak.rows.names import MAP_WEIGHTS, fold, resolve
from daybreak.storage.location import Location


@dataclass(frozen=True)
class TableView:
    """What a table's log or a file's folders add to the file itself."""

    partition: dict[str, str | None] = field(default_factory=dict)
    """Each row's value in columns that the file lacks."""
    names: dict[str, str] | None = None
    """The table's name for each stored column, by its stored name or `#` and field id. The others were dropped."""
    deleted: NDArray[np.int64] | None = None
    """Places of rows, from 0."""


@dataclass(frozen=True)
class Layout:
    location: Location
    format: Literal["delimited", "jsonl", "libsvm", "parquet", "orc", "avro", "tfrecord", "empty"]
    view: TableView = field(default_factory=TableView)
    maps: tuple[str, ...] = ()
    """The columns that are read as maps if they hold some. Elsewhere a map is JSON text, and an object is flattened."""
    columns: dict[str, Storage] = field(default_factory=dict)
    """Each column's type in the file."""
    repeated: tuple[str, ...] = ()
    """Names that the header has more than once."""
    given_names: tuple[str, ...] = ()
    """In place of the file's own, by position."""
    splittable: bool = False
    encoding: str | None = None
    """None while all has been ASCII."""
    recode: bool = False
    """The bytes must pass through a decoder before they can be cut into lines."""
    breaks: Literal["", "cr", "joined", "indented"] = ""
    """How records end, where that is not with a newline: with CR alone, or where the next JSON object opens."""
    separator: str = ""
    quote: str = ""
    escape: str = ""
    """What stands before a quote or separator that is part of a value. Empty while no row has told."""
    skip_lines: int = 0
    header_line: int = 0
    """Set where rows lie above the header."""
    directive: str = ""
    """The `#Fields` of a W3C log, which name its columns."""
    null: str = ""
    """The format's own spelling of a missing value."""

    def __post_init__(self) -> None:
        require_few_columns(self.location, len(self.columns))

    @property
    def lists_all_columns(self) -> bool:
        """False where each record names its own fields, so that a rare one may lie beyond the sample."""
        return self.format not in ("jsonl", "tfrecord", "libsvm")

    @property
    def dialect(self) -> dict[str, str | int]:
        """What was decided about the file, for the manifest."""
        keys = ("format", "encoding", "breaks", "separator", "quote", "escape", "null", "skip_lines", "header_line")
        return {key: value for key in keys if (value := getattr(self, key))}

    def has(self, name: str) -> bool:
        columns = [*self.columns, *self.view.partition]
        return bool(resolve(name, columns) or resolve(name.removesuffix(MAP_WEIGHTS), columns))


@dataclass(frozen=True)
class FileStart:
    """What a format's `inspect` goes by."""

    config: ReaderConfig
    base: Location
    """Where the config's relative paths start."""
    expected: Collection[str]
    """Names that the config uses, which help to find a header."""
    text: str = ""
    """A text file's first lines."""


@dataclass(frozen=True)
class Span:
    """A part of a file that one task reads: bytes, row groups or stripes. The default is the whole file."""

    start: int = 0
    end: int | None = None
    first_line: int = 1


def spans_of(pieces: Iterable[tuple[int, int, int]], span_bytes: int) -> list[Span]:
    """Gather a file's pieces, each given as its start, first line and bytes, into spans of about this size."""
    starts, size = [(0, 1)], 0
    for start, line, piece_bytes in pieces:
        if size >= span_bytes:
            starts.append((start, line))
            size = 0
        size += piece_bytes
    ends = [start for start, _ in starts[1:]]
    return [Span(start, end, line) for (start, line), end in zip(starts, [*ends, None], strict=True)]


def hash_order(names: Iterable[str]) -> tuple[list[str], np.uint64]:
    """Order columns for hashing, and hash their names: a corrected header changes keys, and moved columns do not."""
    ordered = sorted(names, key=fold)
    return ordered, np.uint64(hash_text(pa.array(["\n".join(map(fold, ordered))]))[0])


def require_few_columns(location: Location, count: int) -> None:
    if count > MAX_COLUMNS:
        raise PermanentError(
            f"{location} has over {MAX_COLUMNS:,} columns, which is the limit. Put sparse features in a list column."
        )


def too_long(location: Location, line: int, unit: str = "line") -> PermanentError:
    remedy = "Check that the file has one row on each line." if unit == "line" else "Leave its largest field out."
    return PermanentError(
        f"{location}, {unit} {line:,} is longer than the limit of {MAX_RECORD_BYTES >> 20} MB. {remedy}"
    )


def too_deep(location: Location) -> PermanentError:
    return PermanentError(f"{location} is nested more than {MAX_NESTING} deep, which is the limit. Flatten it.")
