"""The steps that change how many rows there are: `dedupe` and `explode`."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as sql

from daybreak.config.source import ExplodeConfig
from daybreak.ingest.frames import column, dropping, is_live, named, rejecting
from daybreak.rows.metadata import DUPLICATE, EMPTY_LIST, ITEM, LINE, SOURCE, TIME


def deduplicated(rows: DataFrame, names: Sequence[str]) -> DataFrame:
    """Drop the rows that repeat a key.

    The earliest row of each key stays; among equals, the first in the order of the files. A row that is unreadable, or
    lacks part of its key, is a group of its own.
    """
    keys, place = [named(rows, name) for name in names], [column(SOURCE), column(LINE)]
    is_alone = reduce(or_, (key.isNull() for key in keys), ~is_live(rows))
    order = [column(TIME).asc_nulls_last(), *place] if TIME in rows.columns else place
    copies = Window.partitionBy(*keys, sql.when(is_alone, sql.struct(*place))).orderBy(*order)
    return dropping(rows, sql.row_number().over(copies) > 1, DUPLICATE)


def exploded(
    rows: DataFrame, lists: Mapping[str, ExplodeConfig], searched: Sequence[str], must_have_items: bool
) -> DataFrame:
    """Make a row for each place in the lists. One that is rejected or dropped stays one row.

    `searched` are the lists that SQL looks into. A missing one becomes empty, as it means that nothing was clicked.
    """
    columns = {name: named(rows, listed.column) for name, listed in lists.items()}
    length, *others = (sql.coalesce(sql.array_size(items), sql.lit(0)) for items in columns.values())
    if others:
        reason = f"{', '.join(listed.column for listed in lists.values())} differ in length"
        rows = rejecting(rows, reduce(or_, (other != length for other in others)), reason)
    if must_have_items:
        rows = rejecting(rows, length == 0, f"{next(iter(lists.values())).column} has no items")
    rows = dropping(rows, length == 0, EMPTY_LIST)
    rows = rows.withColumn(ITEM, sql.explode_outer(sql.when(is_live(rows), sql.sequence(sql.lit(0), length - 1))))
    arrays = [name for name in searched if rows.schema[name].dataType.typeName() == "array"]
    filled = {name: sql.coalesce(column(name), sql.array()) for name in arrays}
    return rows.withColumns(filled | {name: sql.get(items, column(ITEM)) for name, items in columns.items()})
