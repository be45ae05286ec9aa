"""Parquet. Pages that have a checksum are verified."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from daybreak.ingest.readers import typed
from daybreak.ingest.readers.layout import FileStart, Layout, Span, spans_of
from daybreak.rows.times import INSTANT

_TYPICAL_VALUE_BYTES = 8


def inspect(layout: Layout, start: FileStart) -> Layout:
    with _open(layout) as file:
        return typed.with_schema(layout, file.schema_arrow)


def split(layout: Layout, span_bytes: int) -> list[Span]:
    with _open(layout) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    lines = list(accumulate((group.num_rows for group in groups), initial=1))
    return spans_of(((at, lines[at], group.total_byte_size) for at, group in enumerate(groups)), span_bytes)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    with _open(layout) as file:
        groups = range(span.start, file.num_row_groups if span.end is None else span.end)
        footers = [file.metadata.row_group(index) for index in groups]
        stored = max((group.total_byte_size / max(group.num_rows, 1) for group in footers), default=0)
        rows = int(block_bytes / max(stored, _TYPICAL_VALUE_BYTES * len(layout.columns), 1)) + 1
        batches = file.iter_batches(rows, row_groups=groups, use_threads=False) if groups else ()
        # Spark's default timestamps are instants, though their type names no zone.
        names = layout.view.names or {}
        in_utc = {names.get(column.path, column.path) for column in file.schema if column.physical_type == "INT96"}
        for block in typed.raw_blocks(map(pa.table, batches), layout, span.first_line):
            yield block.cast(
                pa.schema(each.with_type(INSTANT) if each.name in in_utc else each for each in block.schema)
            )


@contextmanager
def _open(layout: Layout) -> Iterator[pq.ParquetFile]:
    with typed.open_seekable(layout, "Parquet") as stream:
        yield pq.ParquetFile(
            stream,
            pre_buffer=False,
            buffer_size=1 << 20,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
