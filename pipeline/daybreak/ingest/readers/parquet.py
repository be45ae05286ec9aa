"""Parquet. Nested fields get dotted names, and a row's line is its number."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daybreak.errors import PermanentError
from daybreak.hashing import Hashes, hash_text, mix, sum_by_row
from daybreak.ingest.readers.compression import open_source
from daybreak.ingest.readers.layout import Layout, Span, spans_between
from daybreak.rows.column_types import Storage
from daybreak.rows.limits import MAX_NESTING
from daybreak.rows.lists import is_list, list_lengths
from daybreak.rows.metadata import raw_block
from daybreak.rows.times import INSTANT

_TYPICAL_VALUE_BYTES = 8


def inspect(layout: Layout) -> Layout:
    with _open(layout) as file:
        schema = file.schema_arrow
    columns = _columns(pa.table([pa.nulls(0, field.type) for field in schema], schema.names), layout)
    repeated = tuple(name for name, count in Counter(schema.names).items() if count > 1)
    return replace(
        layout, columns={name: storage_of(column.type) for name, column in columns.items()}, repeated=repeated
    )


def split(layout: Layout, span_bytes: int) -> list[Span]:
    starts, line, size = [(0, 1)], 1, 0
    with _open(layout) as file:
        for index in range(file.num_row_groups):
            if size >= span_bytes:
                starts.append((index, line))
                size = 0
            line += file.metadata.row_group(index).num_rows
            size += file.metadata.row_group(index).total_byte_size
    return spans_between(starts)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    line = span.first_line
    with _open(layout) as file:
        groups = range(span.start, file.num_row_groups if span.end is None else span.end)
        footers = [file.metadata.row_group(index) for index in groups]
        stored = max((group.total_byte_size / max(group.num_rows, 1) for group in footers), default=0)
        in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}
        rows = int(block_bytes / max(stored, _TYPICAL_VALUE_BYTES * len(layout.columns), 1)) + 1
        for batch in file.iter_batches(rows, row_groups=groups, use_threads=False) if groups else ():
            columns = _columns(pa.table(batch), layout)
            # Spark's default timestamps are instants, though their type names no zone.
            columns |= {name: columns[name].cast(INSTANT) for name in in_utc & columns.keys()}
            hashes = np.full(len(batch), layout.header_hash)
            for name in layout.hash_order:
                hashes = mix(hashes) + _hash(columns[name])
            yield raw_block(columns, line + np.arange(len(batch)), mix(hashes))
            line += len(batch)


def storage_of(kind: pa.DataType) -> Storage:
    if is_list(kind):
        return "number_list" if pa.types.is_floating(kind.value_type) else "list"
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return "integer"
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0):
        return "number"
    if pa.types.is_timestamp(kind):
        return "timestamp"
    return "boolean" if pa.types.is_boolean(kind) else "text"


@contextmanager
def _open(layout: Layout) -> Iterator[pq.ParquetFile]:
    with open_source(layout.location) as stream:
        if not stream.seekable():
            raise PermanentError(
                f"{layout.location} is Parquet inside an archive. Unpack it: Parquet compresses itself."
            )
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us")
        except (pa.ArrowException, OSError) as error:
            raise PermanentError(f"{layout.location} is not a whole Parquet file: {error} Replace it.") from None


def _columns(table: pa.Table, layout: Layout) -> dict[str, pa.Array]:
    for _ in range(MAX_NESTING):
        if not any(pa.types.is_struct(kind) for kind in table.schema.types):
            return {
                name: _plain(column.combine_chunks()) for name, column in zip(table.column_names, table, strict=True)
            }
        table = table.flatten()
    raise PermanentError(f"{layout.location} is nested more than {MAX_NESTING} deep, which is the limit.")


def _plain(column: pa.Array) -> pa.Array:
    """Scalars and lists of scalars stay; maps and deeper lists become JSON text."""
    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    if isinstance(column.type, pa.BaseExtensionType):
        return _plain(column.storage)
    if is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        return column
    if pa.types.is_nested(column.type):
        return pa.array([(row and json.dumps(row, default=str)) or None for row in column.to_pylist()], pa.string())
    return column


def _hash(column: pa.Array) -> Hashes:
    if is_list(column.type):
        return sum_by_row(mix(_hash(_plain(column.flatten()))), list_lengths(column))
    if pa.types.is_integer(column.type) or pa.types.is_timestamp(column.type):
        return np.asarray(column.cast(pa.int64(), safe=False).fill_null(-(2**63))).view(np.uint64)
    if pa.types.is_floating(column.type):
        return np.asarray(column.cast(pa.float64()).fill_null(np.nan)).view(np.uint64)
    is_bytes = "binary" in str(column.type) or "string" in str(column.type)
    return hash_text(column if is_bytes else column.cast(pa.string()))
