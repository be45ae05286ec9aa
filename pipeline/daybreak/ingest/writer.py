"""Write finished rows to clean and rejected files, by source file and day, and count them. Runs in Spark's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.hashing import mix
from daybreak.ingest import bookkeeping as books
from daybreak.ingest.bookkeeping import DROPPED, ITEM, KEEP, LABEL, LINE, REASON, SOURCE, TEXT, TIME, to_mask
from daybreak.ingest.finishing import Finisher
from daybreak.ingest.manifest import Part, RowCounts, ShapingCounts
from daybreak.ingest.times import days_of
from daybreak.record import Record
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import text_columns, write_table

EXAMPLES_KEPT = 5
_NO_DAY = -(2**31)
_NOT_STORED = (SOURCE, KEEP, REASON, TEXT, DROPPED)


class Tally(Record):
    """What became of a block of one file's rows of one day."""

    day: str
    source: int
    rows: RowCounts
    shaping: ShapingCounts
    positives: int
    matched: dict[str, int]
    missing: dict[str, int]
    checksum: int
    """Of the rows as they stood in the file."""
    outcome: int
    """Of which rows were kept, and of their events, both of which other files can change."""
    part: Part | None
    rejected_file: str | None
    rejected_examples: list[str]
    first_line: int


@dataclass(frozen=True)
class Writer:
    finisher: Finisher
    folder: Location
    source_uris: list[str]
    assigns_days: bool

    def write(self, block: pa.Table) -> Iterator[Tally]:
        if not len(block):
            return
        block = self.finisher.finish(block)
        groups = np.asarray(block[SOURCE]) << 32 | self._day_numbers(block).view(np.uint32)
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        for rows in np.split(order, starts[1:]):
            number = np.uint32(groups[rows[0]] & 0xFFFFFFFF).view(np.int32)
            day = "" if number == _NO_DAY else str(np.datetime64(int(number), "D"))
            yield self._write_group(block.take(rows) if len(starts) > 1 else block, day)

    def _day_numbers(self, block: pa.Table) -> NDArray[np.int32]:
        """A row with no readable time is counted on the day of its neighbour."""
        if not self.assigns_days:
            return np.full(len(block), _NO_DAY, np.int32)
        days = days_of(block[TIME].combine_chunks(), self.finisher.spelling.zone).cast(pa.int32())
        return np.asarray(pc.fill_null_backward(pc.fill_null_forward(days)).fill_null(_NO_DAY), dtype=np.int32)

    def _write_group(self, rows: pa.Table, day: str) -> Tally:
        source, is_readable = rows[SOURCE][0].as_py(), to_mask(rows[REASON].is_null())
        is_kept = is_readable & to_mask(rows[KEEP])
        kept = rows.drop_columns([name for name in _NOT_STORED if name in rows.column_names])
        kept = kept if is_kept.all() else kept.filter(is_kept)
        rejected = rows.select([LINE, REASON, TEXT]).filter(~is_readable).rename_columns(["line", "reason", "row"])
        rejected = rejected.add_column(0, "file", pa.repeat(self.source_uris[source], len(rejected)))
        if ITEM in rows.column_names:
            rejected = rejected.append_column("item", rows[ITEM].filter(~is_readable))
        part = self._store(kept, "rows", use_dictionary=text_columns(kept.schema))
        filtered = len(rows) - len(kept) - len(rejected)
        is_first = _numbers(rows, ITEM) == 0
        events = {stream.name: _numbers(kept, stream.name) for stream in self.finisher.shaping.events}
        outcomes = reduce(lambda hashes, flags: mix(hashes + flags), events.values(), mix(books.keys_of(kept)))
        return Tally(
            day=day,
            source=source,
            rows=RowCounts(read=len(rows), kept=len(kept), rejected=len(rejected), filtered=filtered),
            shaping=_shaping_counts(rows, is_first, is_readable),
            matched={name: int(flags.sum()) for name, flags in events.items()},
            positives=(pc.sum(kept[LABEL]).as_py() or 0) if LABEL in kept.column_names else 0,
            missing={name: kept[name].null_count for name in books.data_columns(kept) if kept[name].null_count},
            checksum=int(mix(books.origins_of(rows)[is_first]).sum(dtype=np.uint64)),
            outcome=int(outcomes.sum(dtype=np.uint64)),
            part=Part(path=part, rows=len(kept)) if part else None,
            rejected_file=self._store(rejected, "rejected"),
            rejected_examples=[
                "{file}, line {line}: {reason}".format(**row) for row in rejected[:EXAMPLES_KEPT].to_pylist()
            ],
            first_line=pc.min(rows[LINE]).as_py(),
        )

    def _store(self, table: pa.Table, folder: str, **options: object) -> str | None:
        if not len(table):
            return None
        path = f"{folder}/{unique_name('.parquet')}"
        write_table(self.folder / path, table, **options)
        return path


def _shaping_counts(rows: pa.Table, is_first: books.Mask, is_readable: books.Mask) -> ShapingCounts:
    dropped = _numbers(rows, DROPPED)[is_readable]
    return ShapingCounts(
        logged=int(is_first.sum()),
        unreadable=int((is_first & ~is_readable).sum()),
        duplicates=int((dropped == books.DUPLICATE).sum()),
        empty_lists=int((dropped == books.EMPTY_LIST).sum()),
    )


def _numbers(rows: pa.Table, name: str) -> NDArray[np.uint64]:
    """0 where the value or the column is missing."""
    if name not in rows.column_names:
        return np.zeros(len(rows), np.uint64)
    return np.asarray(rows[name].cast(pa.uint64()).fill_null(0), dtype=np.uint64)
