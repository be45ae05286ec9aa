"""What Parquet, ORC and Avro share: Arrow's columns become raw rows. A row's line is its number."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.errors import PermanentError
from daybreak.hashing import Hashes, hash_text, mix, sum_by_row
from daybreak.ingest.readers.compression import open_source
from daybreak.ingest.readers.layout import Layout, hash_order, too_deep, too_long
from daybreak.rows.column_types import Storage
from daybreak.rows.limits import MAX_NESTING, MAX_RECORD_BYTES
from daybreak.rows.lists import is_list, list_lengths
from daybreak.rows.metadata import raw_block
from daybreak.rows.names import resolve

_FIELD_ID = b"PARQUET:field_id"


@contextmanager
def open_seekable(layout: Layout, name: str) -> Iterator[BinaryIO]:
    """Open a file whose index is at its end. Arrow's complaints are then put down to damage."""
    with open_source(layout.location) as stream:
        if not stream.seekable():
            raise PermanentError(f"{layout.location} is {name} inside an archive. Unpack it: {name} compresses itself.")
        try:
            yield stream
        except (pa.ArrowException, OSError) as error:
            if "out of range for nanosecond" in str(error):
                raise PermanentError(
                    f"{layout.location} has a time before 1678 or after 2261, such as 9999-12-31, which Arrow cannot "
                    f"read from {name}. Leave that column out, or write the file as Parquet."
                ) from None
            raise PermanentError(f"{layout.location} is not a whole {name} file: {error} Replace it.") from None


def with_schema(layout: Layout, schema: pa.Schema) -> Layout:
    """Give a layout the columns of a file's schema. Nested fields get dotted names."""
    kinds = schema.types
    for _ in range(MAX_NESTING):
        kinds = [inner for kind in kinds for inner in _inside(kind)]
    if kinds:
        raise too_deep(layout.location)
    table = _flattened(pa.table([pa.nulls(0, field.type) for field in schema], schema=schema))
    columns = {name: storage_of(_plain(table.column(at).combine_chunks()).type) for at, name in _names(table, layout)}
    repeated = tuple(name for name, count in Counter(schema.names).items() if count > 1)
    return replace(layout, columns=columns, repeated=repeated)


def raw_blocks(tables: Iterable[pa.Table], layout: Layout, line: int) -> Iterator[pa.Table]:
    """Number and hash a file's rows. Keys come from the columns as stored, so no config or rename moves them."""
    for nested in tables:
        table = _flattened(nested)
        stored = [column.combine_chunks() for column in table.columns]
        plain = [_plain(column) for column in stored]
        by_name = dict(zip(table.column_names, plain, strict=True))
        ordered, names_hash = hash_order(by_name)
        hashes, lines = np.full(len(table), names_hash), line + np.arange(len(table))
        for name in ordered:
            hashes = mix(hashes) + _hash(by_name[name])
        if layout.format != "parquet":
            _require_short_values(plain, layout, line)
        columns = {
            name: stored[at] if pa.types.is_map(stored[at].type) and resolve(name, layout.maps) else plain[at]
            for at, name in _names(table, layout)
        }
        block = raw_block(columns, lines, mix(hashes))
        yield block if layout.view.deleted is None else block.filter(~np.isin(lines - 1, layout.view.deleted))
        line += len(table)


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


def _inside(kind: pa.DataType) -> list[pa.DataType]:
    if pa.types.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.field(at).type for at in range(kind.num_fields)]


def _flattened(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _names(table: pa.Table, layout: Layout) -> Iterator[tuple[int, str]]:
    """List the columns that the file's table still has, by place and present name."""
    names = layout.view.names
    for at, field in enumerate(table.schema):
        number = (field.metadata or {}).get(_FIELD_ID)
        if name := field.name if names is None else names.get(f"#{int(number)}" if number else field.name):
            yield at, name


def _plain(column: pa.Array) -> pa.Array:
    """Turn maps and nested lists into JSON text. Scalars and lists of scalars stay."""
    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    if isinstance(column.type, pa.BaseExtensionType) and column.type != pa.uuid():
        return _plain(column.storage)
    if is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        return column
    if pa.types.is_nested(column.type):
        return pa.array([(row and json.dumps(row, default=str)) or None for row in column.to_pylist()], pa.string())
    return column


def _hash(column: pa.Array) -> Hashes:
    if column.type == pa.uuid():
        return hash_text(column.storage)
    if is_list(column.type):
        return sum_by_row(mix(_hash(_plain(column.flatten()))), list_lengths(column))
    if pa.types.is_integer(column.type) or pa.types.is_timestamp(column.type):
        return np.asarray(column.cast(pa.int64(), safe=False).fill_null(-(2**63))).view(np.uint64)
    if pa.types.is_floating(column.type):
        return np.asarray(column.cast(pa.float64()).fill_null(np.nan)).view(np.uint64)
    is_bytes = "binary" in str(column.type) or "string" in str(column.type)
    return hash_text(column if is_bytes else column.cast(pa.string()))


def _require_short_values(columns: list[pa.Array], layout: Layout, line: int) -> None:
    texts = [column for column in columns if column.type in (pa.string(), pa.binary())]
    sizes = sum(np.asarray(pc.binary_length(column).fill_null(0), np.int64) for column in texts)
    for at in np.flatnonzero(np.asarray(sizes) > MAX_RECORD_BYTES):
        raise too_long(layout.location, line + int(at), "record")
