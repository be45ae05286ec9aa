"""Convert a few rows, and read back what was stored."""

import io
import json
import struct
from datetime import date

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

from daybreak.rows.metadata import LINE, RESERVED
from daybreak.spark import InlineCluster
from daybreak.storage.tables import read_table
from daybreak.storage.tfrecords import frame
from tests.support import converter_for, write_config

DAY = date(2026, 3, 1)
FEATURES = {"numeric": ["price"], "categorical": ["user"]}
CSV = "user,price,click\nann,1.5,1\nbob,2,0\n"
ROWS = [{"user": "ann", "price": 1.5, "click": 1}, {"user": "bob", "price": 2.0, "click": 0}]


class NoCluster(InlineCluster):
    """For refusals and reuse, which must not need Spark."""

    @property
    def session(self):
        raise AssertionError("Spark was started")

    def map(self, task, items):
        raise AssertionError("Spark was started")


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def convert(folder, content=None, *, cluster=None, day=DAY, strict=True, source=None, **keys):
    """Convert `content` as the file `log`, or else the files that `source` names."""
    if content is not None:
        put(folder / "log", content)
    keys = {"label": "click", "features": FEATURES, "source": {"path": "log"} | (source or {})} | keys
    clean = converter_for(write_config(folder, **keys), cluster or InlineCluster()).convert(day, strict)
    rows = clean.manifest.rows
    assert rows.read == rows.kept + rows.rejected + rows.filtered
    assert rows.kept == sum(read_table(file, [LINE]).num_rows for file in clean.files)
    assert rows.rejected == len(rejected(clean))
    return clean


def stored(clean):
    """The clean rows with their row metadata, in the order of their files."""
    return [
        row
        for source in clean.manifest.sources
        for row in sorted(
            (row for part in source.parts for row in read_table(clean.folder / part.path).to_pylist()),
            key=lambda row: row[LINE],
        )
    ]


def kept(clean):
    return [{name: value for name, value in row.items() if name not in RESERVED} for row in stored(clean)]


def column(clean, name):
    return [row[name] for row in stored(clean)]


def rejected(clean):
    return [row for path in clean.manifest.rejected_files for row in read_table(clean.folder / path).to_pylist()]


def reasons(clean):
    return {row["line"]: row["reason"] for row in rejected(clean)}


def parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def orc(rows, **options):
    sink = io.BytesIO()
    pyarrow.orc.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), sink, **options)
    return sink.getvalue()


def avro(rows, types=None, **options):
    """Fields that `types` leaves out take the type of their first value."""
    usual = {str: "string", float: "double", int: "long"}
    fields = [{"name": name, "type": (types or {}).get(name) or usual[type(value)]} for name, value in rows[0].items()]
    sink = io.BytesIO()
    fastavro.writer(sink, {"type": "record", "name": "Row", "fields": fields}, rows, sync_marker=b"s" * 16, **options)
    return sink.getvalue()


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def tfrecord(rows):
    """Examples, encoded here from protobuf's wire format so that the reader's own declaration is put to the test."""
    entries = ([_field(1, _field(1, name.encode()) + _field(2, _feature(row[name]))) for name in row] for row in rows)
    return frame(_field(1, b"".join(features)) for features in entries)


def _feature(value):
    items = value if isinstance(value, list) else [value]
    if all(isinstance(item, str) for item in items):
        return _field(1, b"".join(_field(1, item.encode()) for item in items))
    if isinstance(items[0], float):
        return _field(2, _field(1, struct.pack(f"<{len(items)}f", *items)))
    return _field(3, _field(1, b"".join(_varint(item % 2**64) for item in items)))


def _field(number, data):
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
