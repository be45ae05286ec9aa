"""Whole Parquet files, to and from Arrow tables."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daybreak.storage.location import DamagedError, Location


def write_table(location: Location, table: pa.Table, **options: Any) -> int:
    """Write a table, and give the file's size."""
    with location.create() as file:
        pq.write_table(table, file, **({"compression": "lz4", "write_statistics": False} | options))
        return file.tell()


@contextmanager
def open_table(location: Location, text_as_dictionaries: bool = False) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file that Daybreak wrote earlier."""
    with reported_as_damage(location), location.open() as file:
        table = pq.ParquetFile(file)
        if text_as_dictionaries:
            table = pq.ParquetFile(file, metadata=table.metadata, read_dictionary=text_columns(table.schema_arrow))
        yield table


@contextmanager
def reported_as_damage(location: Location) -> Iterator[None]:
    """Raise DamagedError if the block finds this Parquet file absent, or Arrow cannot make sense of it."""
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):  # Arrow's own have no number
            raise
        message = f"{location} is missing or damaged ({error}). In the registry, restore it from a copy."
        raise DamagedError(message, location.uri) from error


def text_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == pa.string()]


def values_per_row(location: Location) -> float:
    """Count the values in a file's mean row, with each item of a list as one. Only the footer is read."""
    with open_table(location) as file:
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        values: int = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        return values / max(1, int(file.metadata.num_rows))


def read_table(location: Location, columns: list[str] | None = None) -> pa.Table:
    with open_table(location) as file:
        return read_columns(file, columns)


def read_columns(file: pq.ParquetFile, columns: list[str] | None) -> pa.Table:
    # Reading from a Python file in Arrow's own threads can abort the interpreter when it exits.
    return file.read(columns=columns, use_threads=False)
