"""Write finished rows to clean and rejected files, by source file and day, and count them. Runs in Spark's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.hashing import mix
from daybreak.ingest import bookkeeping as books
from daybreak.ingest.bookkeeping import KEEP, LABEL, LINE, REASON, SOURCE, TEXT, TIME, to_mask
from daybreak.ingest.finishing import Finisher
from daybreak.ingest.manifest import Part, RowCounts
from daybreak.ingest.times import days_of
from daybreak.record import Record
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import write_table

EXAMPLES_KEPT = 5
_NO_DAY = -(2**31)


class Tally(Record):
    """What became of a block of one file's rows of one day."""

    day: str
    source: int
    rows: RowCounts
    positives: int
    missing: dict[str, int]
    checksum: int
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
        kept = rows.drop_columns([SOURCE, KEEP, REASON, TEXT])
        kept = kept if is_kept.all() else kept.filter(is_kept)
        rejected = rows.select([LINE, REASON, TEXT]).filter(~is_readable).rename_columns(["line", "reason", "row"])
        rejected = rejected.add_column(0, "file", pa.repeat(self.source_uris[source], len(rejected)))
        part = self._store(kept, "rows", use_dictionary=False)
        filtered = len(rows) - len(kept) - len(rejected)
        return Tally(
            day=day,
            source=source,
            rows=RowCounts(read=len(rows), kept=len(kept), rejected=len(rejected), filtered=filtered),
            positives=(pc.sum(kept[LABEL]).as_py() or 0) if LABEL in kept.column_names else 0,
            missing={name: kept[name].null_count for name in books.data_columns(kept) if kept[name].null_count},
            checksum=int(mix(books.keys_of(rows)).sum(dtype=np.uint64)),
            part=Part(path=part, rows=len(kept)) if part else None,
            rejected_file=self._store(rejected, "rejected"),
            rejected_examples=[
                "{file}, line {line}: {reason}".format(**row) for row in rejected[:EXAMPLES_KEPT].to_pylist()
            ],
            first_line=pc.min(rows[LINE]).as_py(),
        )

    def _store(self, table: pa.Table, folder: str, **options: bool) -> str | None:
        if not len(table):
            return None
        path = f"{folder}/{unique_name('.parquet')}"
        write_table(self.folder / path, table, **options)
        return path
