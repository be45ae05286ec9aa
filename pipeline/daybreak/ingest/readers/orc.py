"""ORC, a stripe at a time."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa
from pyarrow.orc import ORCFile

from daybreak.ingest.readers import typed
from daybreak.ingest.readers.layout import FileStart, Layout, Span, spans_of

_SPARK = b"org.apache.spark.version"


def inspect(layout: Layout, start: FileStart) -> Layout:
    """Read the schema.

    Hive may store no names but _col0, _col1 and so on, and then the config's `columns` give them.
    """
    with typed.open_seekable(layout, "ORC") as stream:
        schema, given = ORCFile(stream).schema, start.config.columns or ()
    if len(given) == len(schema) and all(re.fullmatch(r"_col\d+", name) for name in schema.names):
        layout, schema = replace(layout, given_names=given), pa.schema(zip(given, schema.types, strict=True))
    return typed.with_schema(layout, schema)


def split(layout: Layout, span_bytes: int) -> list[Span]:
    """Group stripes into spans. Arrow does not tell a stripe's rows or bytes, so one column is read to count them."""
    with typed.open_seekable(layout, "ORC") as stream:
        file = ORCFile(stream)
        rows = [len(file.read_stripe(at, file.schema.names[:1])) for at in range(file.nstripes)]
    lines = list(accumulate(rows, initial=1))
    return spans_of(((at, lines[at], file.file_length * n // file.nrows) for at, n in enumerate(rows)), span_bytes)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    def blocks(file: ORCFile) -> Iterator[pa.Table]:
        for at in range(span.start, file.nstripes if span.end is None else span.end):
            stripe = pa.table(file.read_stripe(at)).rename_columns(list(layout.given_names or file.schema.names))
            if _SPARK in file.metadata:  # its timestamps are instants, as in Parquet, though their type names no zone
                stripe = stripe.cast(pa.schema(map(_as_instant, stripe.schema)))
            rows = block_bytes * len(stripe) // max(stripe.nbytes, 1) + 1
            yield from (stripe[first : first + rows] for first in range(0, len(stripe), rows))

    with typed.open_seekable(layout, "ORC") as stream:
        yield from typed.raw_blocks(blocks(ORCFile(stream)), layout, span.first_line)


def _as_instant(field: pa.Field) -> pa.Field:
    return field.with_type(pa.timestamp(field.type.unit, "UTC")) if pa.types.is_timestamp(field.type) else field
