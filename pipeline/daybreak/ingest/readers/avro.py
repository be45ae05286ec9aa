"""Avro container files: a header with the schema, then blocks of records, each after its count and size."""

import bz2
import io
import json
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import fastavro
import pyarrow as pa
from fastavro.read import HEADER_SCHEMA

from daybreak.errors import DaybreakError, PermanentError
from daybreak.ingest.readers import typed
from daybreak.ingest.readers.compression import open_source, raw_snappy
from daybreak.ingest.readers.layout import FileStart, Layout, Span, require_few_columns, spans_of, too_deep
from daybreak.rows.limits import MAX_BLOCK_CELLS, MAX_NESTING, MAX_PACKED_BLOCK_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_TYPES = {
    **dict.fromkeys(("string", "enum", "null"), pa.string()),
    **dict.fromkeys(("bytes", "fixed"), pa.binary()),
    **dict.fromkeys(("int", "long"), pa.int64()),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_LOGICAL_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    ("fixed", "uuid"): pa.uuid(),
    **{("long", f"timestamp-{word}"): pa.timestamp(unit, "UTC") for word, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{word}"): pa.timestamp(unit) for word, unit in _UNITS.items()},
}
_MOST = MAX_PACKED_BLOCK_BYTES + 1
_UNPACKERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": bytes,
    b"deflate": lambda data: zlib.decompressobj(-15).decompress(data, _MOST),
    b"bzip2": lambda data: bz2.BZ2Decompressor().decompress(data, _MOST),
    b"xz": lambda data: lzma.LZMADecompressor().decompress(data, _MOST),
    b"zstandard": lambda data: zstd.ZstdDecompressor().decompress(data, _MOST),
    b"snappy": lambda data: _checked(raw_snappy(data[:-4]), data[-4:]),
}
"""fastavro's own would unpack a block whatever its size, and verify no checksum."""


class _Field(NamedTuple):
    path: tuple[str, ...]
    kind: pa.DataType | None
    """None where only text can hold its values: a union of several types, or records in a list."""


def inspect(layout: Layout, start: FileStart) -> Layout:
    with _open(layout) as (_, header):
        return typed.with_schema(layout, _table([], _fields(header, layout)).schema)


def split(layout: Layout, span_bytes: int) -> list[Span]:
    def pieces(stream: BinaryIO) -> Iterator[tuple[int, int, int]]:
        line, offset = 1, stream.tell()
        for count, size in _block_headers(stream):
            yield offset, line, size
            line, offset = line + count, stream.seek(size + 16, io.SEEK_CUR)

    with _open(layout) as (stream, _):
        return spans_of(pieces(stream), span_bytes)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    return typed.raw_blocks(_tables(layout, span, min(block_bytes, 4 << 20)), layout, span.first_line)


def _tables(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    with _open(layout) as (stream, header):
        schema = fastavro.parse_schema(json.loads(header["meta"]["avro.schema"], object_hook=_as_stored))
        fields = _fields(header, layout)
        unpack, records, size = _UNPACKERS[header["meta"].get("avro.codec", b"null")], [], 0
        if span.start:
            stream.seek(span.start)
        for count, packed_bytes in _block_headers(stream, span.end):
            packed = stream.read(packed_bytes)
            if stream.read(16) != header["sync"]:
                raise ValueError("a block is damaged or cut short")
            data = unpack(packed)
            size, block = size + _within_limit(len(data)), io.BytesIO(data)
            for _ in range(count):
                records.append(fastavro.schemaless_reader(block, schema))
                if size - len(data) + block.tell() >= block_bytes or len(records) * len(fields) > MAX_BLOCK_CELLS:
                    yield _table(records, fields)
                    records, size = [], len(data) - block.tell()
        if records:
            yield _table(records, fields)


def _as_stored(schema: dict[str, Any]) -> dict[str, Any]:
    """Leave logical types other than decimals to Arrow. fastavro would fail the file on one odd time or UUID."""
    return {key: value for key, value in schema.items() if key != "logicalType" or value == "decimal"}


@contextmanager
def _open(layout: Layout) -> Iterator[tuple[BinaryIO, Any]]:
    with open_source(layout.location) as stream:
        try:
            yield stream, fastavro.schemaless_reader(stream, HEADER_SCHEMA)
        except DaybreakError:
            raise
        except Exception as error:  # fastavro and the codecs have no common class for damage
            raise PermanentError(f"{layout.location} is not a whole Avro file: {error!r:.200}. Replace it.") from None


def _block_headers(stream: Any, end: int | None = None) -> Iterator[tuple[Any, Any]]:
    while stream.peek(1) and (end is None or stream.tell() < end):
        count, size = fastavro.schemaless_reader(stream, "long"), fastavro.schemaless_reader(stream, "long")
        yield count, _within_limit(size)


def _within_limit(size: Any) -> int:
    if not 0 <= size <= MAX_PACKED_BLOCK_BYTES:
        raise ValueError(f"a block is larger than the limit of {MAX_PACKED_BLOCK_BYTES >> 20} MB")
    return int(size)


def _checked(data: bytes, checksum: bytes) -> bytes:
    if zlib.crc32(data) != int.from_bytes(checksum):
        raise ValueError("a block's checksum is wrong")
    return data


def _fields(header: Any, layout: Layout) -> list[_Field]:
    """List the schema's leaves, with their types in Arrow."""
    named: dict[str, Any] = {}
    fields: list[_Field] = []

    def resolved(schema: Any) -> Any:
        if isinstance(schema, list):
            branches = [branch for branch in schema if branch != "null"] or ["null"]
            return resolved(branches[0]) if len(branches) == 1 else {"type": "union"}
        return named.get(schema, {"type": schema}) if isinstance(schema, str) else schema

    def kind_of(schema: Any, depth: int) -> pa.DataType | None:
        if depth > MAX_NESTING:
            raise too_deep(layout.location)
        if schema["type"] in ("array", "map"):
            item = kind_of(resolved(schema.get("items") or schema["values"]), depth + 1)
            return item and (pa.list_(item) if schema["type"] == "array" else pa.map_(pa.string(), item))
        if (logical := schema.get("logicalType")) == "decimal" and schema["type"] in ("bytes", "fixed"):
            return pa.decimal256(schema["precision"], schema.get("scale", 0)) if schema["precision"] <= 76 else None
        return _LOGICAL_TYPES.get((schema["type"], logical)) or _TYPES.get(schema["type"])

    def add(schema: Any, path: tuple[str, ...]) -> None:
        kind = kind_of(schema := resolved(schema), len(path))
        for field in schema.get("fields", ()):
            add(field["type"], (*path, field["name"]))
        if schema["type"] != "record":
            fields.append(_Field(path, kind))
            require_few_columns(layout.location, len(fields))

    add(fastavro.parse_schema(json.loads(header["meta"]["avro.schema"]), named), ())
    return fields


def _table(records: list[Any], fields: list[_Field]) -> pa.Table:
    columns = {}
    for path, kind in fields:
        values = records
        for name in path:
            values = [value and value[name] for value in values]
        if kind is None:
            values = [each if isinstance(each, str | None) else json.dumps(each, default=str) for each in values]
        columns[".".join(path) or "value"] = pa.array(values, _buildable(kind or pa.string())).cast(kind or pa.string())
    return pa.table(columns)


def _buildable(kind: pa.DataType) -> pa.DataType:
    """Put bytes in the place of UUIDs, which Arrow cannot build inside a list or map."""
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _buildable(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(_buildable(kind.value_type))
    return pa.binary(16) if kind == pa.uuid() else kind
