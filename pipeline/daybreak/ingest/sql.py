"""Joins and the user's SQL: the only case in which rows pass through the JVM."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from daybreak.cluster import Cluster, carried, reported
from daybreak.errors import PermanentError
from daybreak.ingest.bookkeeping import KEEP, LABEL, LINE, REASON, WEIGHT
from daybreak.ingest.expressions import Expression, quoted
from daybreak.ingest.parsing import Parser, Task
from daybreak.ingest.recipe import Join, Recipe
from daybreak.ingest.writer import Tally, Writer

BROADCAST_BYTES = 32 << 20
_BLOCK_BYTES = 64 << 20
_DATA_ERROR = re.compile(r"\[[A-Z_.]+\] [^\n]*?(?= SQLSTATE: (?:22|P0))")
"""SQLSTATE class 22 is a value's fault, and P0 is raise_error()."""


def shape_and_write(
    cluster: Cluster, recipe: Recipe, tasks: Sequence[Task], side_tasks: Sequence[Sequence[Task]], writer: Writer
) -> list[Tally]:
    session = cluster.session.newSession()
    session.conf.set("spark.sql.session.timeZone", recipe.parser.spelling.zone)
    session.conf.set("spark.sql.caseSensitive", "true")
    with reported(), _blamed_on(recipe.shaping.expressions):
        rows = _parsed(session, partial(_log_batches, recipe.parser, tasks), len(tasks), recipe.parser, cluster.slots)
        for join, reads in zip(recipe.joins, side_tasks, strict=True):
            side = _parsed(session, partial(_side_batches, join.parser, reads), len(reads), join.parser, cluster.slots)
            rows = _joined(rows, side, join)
        rows = _shaped(rows, recipe)
        numbered = rows.toDF(*map(str, range(len(rows.columns))))  # mapInArrow trips on a name with a dot
        tallies = numbered.mapInArrow(partial(_write, writer, rows.columns), "tally string").collect()
    return [Tally.model_validate_json(row.tally) for row in tallies]


def _parsed(
    session: SparkSession, read: "partial[Iterator[pa.RecordBatch]]", count: int, parser: Parser, slots: int
) -> DataFrame:
    numbers = session.range(count, numPartitions=min(count, 8 * slots))
    return numbers.mapInArrow(read, from_arrow_schema(parser.schema))


def _blocks(
    parser: Parser, tasks: Sequence[Task], numbers: Iterator[pa.RecordBatch]
) -> Iterator[tuple[Task, pa.Table]]:
    for batch in numbers:
        for number in batch["id"].to_pylist():
            yield from ((tasks[number], block) for block in parser.blocks(tasks[number]))


def _log_batches(parser: Parser, tasks: Sequence[Task], numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with carried():
        for _, block in _blocks(parser, tasks, numbers):
            yield from block.to_batches()


def _side_batches(parser: Parser, tasks: Sequence[Task], numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with carried():
        for task, block in _blocks(parser, tasks, numbers):
            for row in block.filter(block[REASON].is_valid())[:1].to_pylist():
                raise PermanentError(
                    f"{task.layout.location}, line {row[LINE]}: {row[REASON]}. Correct it: a side table must be "
                    "whole, or rows would silently lose their features."
                )
            yield from block.to_batches()


def _joined(rows: DataFrame, side: DataFrame, join: Join) -> DataFrame:
    keys = {f"__join_{index}": column for index, column in enumerate(join.keys.values())}
    side = side.select(*(_column(column).alias(name) for name, column in (keys | join.added).items())).dropna(
        subset=list(keys)
    )
    for repeated in side.groupBy(*keys).count().where("count > 1").limit(1).collect():
        shown = ", ".join(f"{column} {repeated[name]!r}" for name, column in keys.items())
        raise PermanentError(
            f"{join.survey.files[0].location} has {repeated['count']} rows with {shown}; joining it would multiply "
            "rows. Remove the duplicates, or add a column to the join's key."
        )
    is_small = sum(file.size for file in join.survey.files) <= BROADCAST_BYTES
    matches = [_column(log_key) == _column(name) for log_key, name in zip(join.keys, keys, strict=True)]
    return rows.join(sql.broadcast(side) if is_small else side, matches, "left").drop(*keys)


def _shaped(rows: DataFrame, recipe: Recipe) -> DataFrame:
    """No expression is evaluated on a rejected row, nor label and weight on a filtered one."""
    shaping, readable = recipe.shaping, _column(REASON).isNull()
    for name, expression in shaping.derive.items():
        rows = _with(rows, name, expression, readable)
    rows = _with(rows, KEEP, shaping.filter or Expression("source.filter", "true"), readable)
    if rows.schema[KEEP].dataType.typeName() != "boolean":
        raise PermanentError("source.filter must be true or false for each row, such as kind = 'VIEW'. Correct it.")
    for name, target in ((LABEL, shaping.label), (WEIGHT, shaping.weight)):
        if target and not target.column(rows.columns):
            rows = _with(rows, name, target, _column(KEEP))
    return rows


def _with(rows: DataFrame, name: str, expression: Expression, where: Column) -> DataFrame:
    try:
        rows = rows.withColumn(name, sql.when(where, sql.expr(expression.to_sql(rows.columns))))
    except PySparkException as error:
        cause = str(error).split(" SQLSTATE")[0]
        raise PermanentError(f"{expression.key}: Spark refuses {expression.text!r}. {cause}") from None
    return rows


def _column(name: str) -> Column:
    return sql.col(quoted(name))


def _write(writer: Writer, names: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with carried():
        for block in _regrouped(batches):
            tallies = writer.write(block.rename_columns(names))
            yield pa.record_batch({"tally": [tally.model_dump_json() for tally in tallies]})


def _regrouped(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Spark's batches are too small to be files."""
    pending, size = [], 0
    for batch in batches:
        pending += [batch] if len(batch) else []
        size += batch.nbytes
        if pending and size >= _BLOCK_BYTES:
            yield pa.Table.from_batches(pending)
            pending, size = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


@contextmanager
def _blamed_on(expressions: Sequence[Expression]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (found := _DATA_ERROR.search(str(error))):
            raise
        keys = ", ".join(expression.key for expression in expressions)
        raise PermanentError(
            f"The SQL under {keys} failed on a row: {found[0]} For a column's type, see source.types."
        ) from None
