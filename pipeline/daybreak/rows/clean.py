"""Read clean rows in the types that a model needs, whatever config they were converted under."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import Mask, is_reserved
from daybreak.rows.names import resolve
from daybreak.rows.values import ARROW_TYPES, Spelling, convert_column
from daybreak.rows.vectors import of_length
from daybreak.storage.location import Location
from daybreak.storage.tables import open_table, read_columns

_ALREADY_CLEAN = Spelling(null_values=())


def read_clean(
    location: Location,
    names: list[str],
    text_as_dictionaries: bool = False,
    choose: Callable[[pa.Table], Mask] | None = None,
) -> pa.Table:
    """Read the named columns that the file has, and the row metadata.

    `choose` picks rows by their metadata. Where it picks none, as in most files of a day with times, no more is read.
    """
    with open_table(location, text_as_dictionaries) as file:
        stored = file.schema_arrow.names
        wanted = {resolve(name, stored) for name in names}
        columns = [name for name in stored if name in wanted or is_reserved(name)]
        chosen = choose(read_columns(file, list(filter(is_reserved, stored)))) if choose else np.ones(1, np.bool_)
        if not chosen.any():
            return file.schema_arrow.empty_table().select(columns)
        rows = read_columns(file, columns)
    return rows if chosen.all() else rows.filter(chosen)


def column_as(rows: pa.Table, name: str, wanted: ColumnType) -> pa.Array:
    """Give a column in the wanted type. A column that is absent, or a value that does not fit, reads as missing."""
    column, arrow_type = resolve(name, rows.column_names), ARROW_TYPES[wanted.storage]
    if column is None:
        return pa.nulls(len(rows), arrow_type)
    if rows[column].type == arrow_type:
        values = rows[column].combine_chunks()
        return of_length(values, wanted.length) if wanted.length else values
    return convert_column(rows[column], wanted, _ALREADY_CLEAN).values


def compact_column_as(rows: pa.Table, name: str, wanted: ColumnType) -> pa.Array:
    """Like `column_as`, with text as a dictionary. One that was read from the file is kept as it is."""
    if wanted.storage != "text":
        return column_as(rows, name, wanted)
    column = resolve(name, rows.column_names)
    if column and pa.types.is_dictionary(rows[column].type):
        return rows[column].combine_chunks()
    return column_as(rows, name, wanted).dictionary_encode()
