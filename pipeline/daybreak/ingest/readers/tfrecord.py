"""TFRecord of `tf.train.Example`. Every feature is read as a list, and a record's line is its number."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from daybreak.errors import PermanentError
from daybreak.hashing import hash_text
from daybreak.ingest.readers.compression import open_source
from daybreak.ingest.readers.layout import Layout, Span, require_few_columns, spans_between
from daybreak.ingest.readers.parquet import storage_of
from daybreak.ingest.readers.tf_example import parse_example
from daybreak.rows.column_types import Storage
from daybreak.rows.limits import MAX_BLOCK_CELLS, MAX_RECORD_BYTES
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import Unreadable, data_columns, raw_block
from daybreak.rows.names import BAG_INDICES, BAG_VALUES
from daybreak.storage.location import Location
from daybreak.storage.tfrecords import FRAME_BYTES, FramingError, unframe

_GDMIX_TYPES: dict[str, Storage] = {"int": "integer", "long": "integer", "float": "number", "double": "number"}


def inspect(layout: Layout, metadata: Location | None) -> Layout:
    """The columns are the features of the file's first megabytes, and those that the metadata lists."""
    first = next(read(layout, Span(), MAX_RECORD_BYTES // 2), pa.table({}))
    columns = {name: _storage(name, first[name].combine_chunks()) for name in data_columns(first)}
    return replace(layout, columns=columns | (_declared(metadata) if metadata else {}))


def split(layout: Layout, span_bytes: int) -> list[Span]:
    starts, offset = [(0, 1)], 0
    for number, record in _records(layout, Span()):
        if offset - starts[-1][0] >= span_bytes:
            starts.append((offset, number))
        offset += len(record) + FRAME_BYTES
    return spans_between(starts)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    rows, unreadable, size = [], [], 0
    names: dict[str, Any] = {}
    for number, record in _records(layout, span):
        size += len(record) + FRAME_BYTES
        try:
            rows.append((number, record, parse_example(record)))
            names |= rows[-1][2]
        except DecodeError:
            unreadable.append((number, record.hex(), "it is not a tf.train.Example"))
        require_few_columns(layout.location, len(names))
        # As Python objects, rows take several times their size.
        if size >= min(block_bytes, 8 << 20) or len(rows) * len(names) > MAX_BLOCK_CELLS:
            yield _table(rows, sorted(names), unreadable)
            rows, unreadable, size, names = [], [], 0, {}
    if size:
        yield _table(rows, sorted(names), unreadable)


def _records(layout: Layout, span: Span) -> Iterator[tuple[int, bytes]]:
    number, offset = span.first_line, span.start
    with open_source(layout.location) as stream:
        if offset:
            stream.seek(offset)
        try:
            for record in unframe(stream, MAX_RECORD_BYTES):
                yield number, record
                number, offset = number + 1, offset + len(record) + FRAME_BYTES
                if offset == span.end:
                    return
        except FramingError as error:
            raise PermanentError(f"{layout.location}, record {number:,}: {error}. Replace the file.") from None


def _table(rows: list[tuple[int, bytes, dict[str, Any]]], names: list[str], unreadable: list[Unreadable]) -> pa.Table:
    columns = {name: _column([features.get(name) for _, _, features in rows]) for name in names}
    lines, records = [number for number, _, _ in rows], [record for _, record, _ in rows]
    return raw_block(columns, np.array(lines, np.int64), hash_text(pa.array(records, pa.binary())), unreadable)


def _column(values: list[list[Any] | None]) -> pa.Array:
    kinds = {type(items[0]) for items in values if items}
    if len(kinds) > 1:  # text holds any of them exactly
        values = [items and [item if isinstance(item, bytes) else b"%r" % item for item in items] for items in values]
    item_type = pa.int64() if kinds == {int} else pa.float32() if kinds == {float} else pa.binary()
    return pa.array(values, pa.list_(item_type))


def _storage(name: str, column: pa.Array) -> Storage:
    is_scalar = list_lengths(column).max(initial=0) <= 1 and not name.endswith((BAG_INDICES, BAG_VALUES))
    return storage_of(column.type.value_type if is_scalar else column.type)


def _declared(metadata: Location) -> dict[str, Storage]:
    columns: dict[str, Storage] = {}
    try:
        document = json.loads(metadata.read())
        for tensor in [*document["features"], *document.get("labels", [])]:
            name, scalar = tensor["name"], _GDMIX_TYPES.get(tensor["dtype"], "text")
            if tensor.get("isSparse"):
                columns |= {name + BAG_INDICES: "list", name + BAG_VALUES: "number_list"}
            elif math.prod(tensor.get("shape") or [1]) != 1:
                columns[name] = "number_list" if scalar == "number" else "list"
            else:
                columns[name] = scalar
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise PermanentError(
            f"{metadata} is not GDMix's metadata ({error!r}). It lists features and labels, each with name, dtype, "
            "shape and isSparse. Correct source.metadata."
        ) from None
    return columns
