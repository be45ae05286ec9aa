"""What the start of a file tells about how to read it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from daybreak.errors import PermanentError
from daybreak.hashing import hash_text
from daybreak.rows.column_types import Storage
from daybreak.rows.limits import MAX_COLUMNS
from daybreak.rows.names import fold
from daybreak.storage.location import Location


@dataclass(frozen=True)
class Layout:
    location: Location
    format: Literal["delimited", "jsonl", "parquet", "tfrecord", "empty"]
    columns: dict[str, Storage] = field(default_factory=dict)
    """Each column's type in the file."""
    repeated: tuple[str, ...] = ()
    """Names that the header has more than once."""
    splittable: bool = False
    encoding: str | None = None
    """None is UTF-8, or else Latin-1."""
    recode: bool = False
    """The bytes must pass through a decoder before they can be cut into lines."""
    separator: str = ""
    quote: str = ""
    skip_lines: int = 0

    def __post_init__(self) -> None:
        require_few_columns(self.location, len(self.columns))

    @property
    def hash_order(self) -> list[str]:
        """Rows are hashed by name, not position: a corrected header changes them, and moved columns do not."""
        return sorted(self.columns, key=fold)

    @property
    def header_hash(self) -> np.uint64:
        return np.uint64(hash_text(pa.array(["\n".join(map(fold, self.hash_order))]))[0])


@dataclass(frozen=True)
class Span:
    """A part of a file that one task reads: bytes, or Parquet's row groups. The default is the whole file."""

    start: int = 0
    end: int | None = None
    first_line: int = 1


def require_few_columns(location: Location, count: int) -> None:
    if count > MAX_COLUMNS:
        raise PermanentError(
            f"{location} has over {MAX_COLUMNS:,} columns, which is the limit. Put sparse features in a list column."
        )


def spans_between(starts: list[tuple[int, int]]) -> list[Span]:
    """From each span's start and first line."""
    ends = [start for start, _ in starts[1:]]
    return [Span(start, end, line) for (start, line), end in zip(starts, [*ends, None], strict=True)]
