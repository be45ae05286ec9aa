"""TFRecord of `tf.train.Example`. Every feature is read as a list, and a record's line is its number."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from daybreak.errors import PermanentError
from daybreak.hashing import hash_text
from daybreak.ingest.readers.compression import open_source
from daybreak.ingest.readers.layout import FileStart, Layout, Span, require_few_columns, spans_of
from daybreak.ingest.readers.typed import storage_of
from daybreak.rows.column_types import Storage
from daybreak.rows.limits import MAX_BLOCK_CELLS, MAX_RECORD_BYTES
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import Unreadable, data_columns, raw_block
from daybreak.rows.names import BAG_INDICES, BAG_VALUES
from daybreak.storage.location import Location
from daybreak.storage.tfrecords import FRAME_BYTES, FramingError, unframe
from daybreak.storage.uris import locate

_Field = descriptor_pb2.FieldDescriptorProto
_ONE, _MANY = _Field.LABEL_OPTIONAL, _Field.LABEL_REPEATED
_MESSAGES: dict[str, list[tuple[str, Any, Any]]] = {
    "BytesList": [("value", _MANY, _Field.TYPE_BYTES)],
    "FloatList": [("value", _MANY, _Field.TYPE_FLOAT)],
    "Int64List": [("value", _MANY, _Field.TYPE_INT64)],
    "Feature": [("bytes", _ONE, "BytesList"), ("floats", _ONE, "FloatList"), ("integers", _ONE, "Int64List")],
    "Entry": [("key", _ONE, _Field.TYPE_STRING), ("value", _ONE, "Feature")],
    "Features": [("feature", _MANY, "Entry")],
    "Example": [("features", _ONE, "Features")],
}
"""`tf.train.Example`, declared from its wire format so that Spark's workers need not import TensorFlow."""
_GDMIX_TYPES: dict[str, Storage] = {"int": "integer", "long": "integer", "float": "number", "double": "number"}


def inspect(layout: Layout, start: FileStart) -> Layout:
    """Take as columns the features of the file's first megabytes, and those that the metadata lists."""
    metadata = start.config.metadata
    first = next(read(layout, Span(), MAX_RECORD_BYTES // 2), pa.table({}))
    columns = {name: _storage(name, first[name].combine_chunks()) for name in data_columns(first)}
    return replace(layout, columns=columns | (_declared(locate(metadata, start.base)) if metadata else {}))


def split(layout: Layout, span_bytes: int) -> list[Span]:
    def pieces() -> Iterator[tuple[int, int, int]]:
        offset = 0
        for number, record in _records(layout, Span()):
            yield offset, number, len(record) + FRAME_BYTES
            offset += len(record) + FRAME_BYTES

    return spans_of(pieces(), span_bytes)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    rows, unreadable, size = [], [], 0
    names: dict[str, Any] = {}
    for number, record in _records(layout, span):
        size += len(record) + FRAME_BYTES
        try:
            rows.append((number, record, _parse_example(record)))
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


def _parse_example(record: bytes) -> dict[str, list[Any]]:
    """Give each feature's values. Raises protobuf's DecodeError."""
    example = _example_class().FromString(record)
    return {
        entry.key: (entry.value.bytes.value[:] or entry.value.integers.value[:] or entry.value.floats.value[:])
        for entry in example.features.feature
    }


@cache
def _example_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, label, kind) in enumerate(fields, 1):
            typed = {"type": _Field.TYPE_MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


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
