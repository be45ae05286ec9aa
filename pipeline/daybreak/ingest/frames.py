"""Parsed rows as Spark DataFrames, and the steps that several kinds of shaping share."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.classic.column import Column as JvmColumn
from pyspark.sql.pandas.types import from_arrow_schema

from daybreak.errors import PermanentError
from daybreak.ingest.parsing import Parser, ParseTask
from daybreak.rows.column_types import ColumnType
from daybreak.rows.expressions import Expression, quoted
from daybreak.rows.metadata import DROPPED, REASON, SQL_FAILURE, TEXT, TIME
from daybreak.rows.names import resolve
from daybreak.rows.values import convert_column
from daybreak.spark import Cluster, carried

Guard = Callable[[ParseTask, pa.Table], None]
Read = Callable[[int], Iterator[pa.Table]]
_BYTES_PER_PARTITION = 16 << 20
_TRIED = "__tried"
_DATA_ERROR = re.compile(r"\[[A-Z_.]+\] [^\n]*?(?= SQLSTATE: (?:22|P0))")
"""SQLSTATE class 22 is a value's fault, and P0 is raise_error()."""


def session_for(cluster: Cluster, zone: str) -> SparkSession:
    session = cluster.session.newSession()
    session.conf.set("spark.sql.session.timeZone", zone)
    session.conf.set("spark.sql.caseSensitive", "true")
    # Spark sizes our frames by their count of tasks, so it would try to broadcast a stream of any size.
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    return session


def parsed(
    session: SparkSession,
    parser: Parser,
    tasks: Sequence[ParseTask],
    timestamp: str | None = None,
    guard: Guard | None = None,
) -> DataFrame:
    """Parse files into a DataFrame.

    With a `timestamp`, rows also get their time. `guard` sees each block, and may raise.
    """
    schema = parser.schema.append(pa.field(TIME, pa.int64())) if timestamp else parser.schema
    slots, size = session.sparkContext.defaultParallelism, sum(task.size for task in tasks)
    # Starting a task costs more than reading a small file, and hourly streams have many.
    partitions = min(len(tasks), 8 * slots, max(slots, size // _BYTES_PER_PARTITION))
    return frame_of(session, schema, partial(_parsed, parser, tasks, timestamp, guard), len(tasks), partitions)


def frame_of(session: SparkSession, schema: pa.Schema, read: Read, count: int, partitions: int) -> DataFrame:
    """Make a DataFrame of the blocks that `read` gives for each number below `count`."""
    numbers = session.range(count, numPartitions=max(1, partitions))
    return numbers.mapInArrow(partial(_batches, read), from_arrow_schema(schema))


def column(name: str) -> Column:
    return sql.col(quoted(name))


def named(rows: DataFrame, name: str) -> Column:
    """The column that a name in the config stands for."""
    return column(resolve(name, rows.columns) or name)


def is_live(rows: DataFrame) -> Column:
    """Tell which rows are neither rejected nor dropped so far."""
    readable = column(REASON).isNull()
    return readable & column(DROPPED).isNull() if DROPPED in rows.columns else readable


def dropping(rows: DataFrame, condition: Column, why: int) -> DataFrame:
    """Mark rows as dropped. They travel on, so that they are counted with their file and day."""
    before = column(DROPPED) if DROPPED in rows.columns else sql.lit(None)
    return rows.withColumn(DROPPED, sql.when(is_live(rows) & condition, why).otherwise(before))


def rejecting(rows: DataFrame, condition: Column, reason: str | Column, shown: Column | None = None) -> DataFrame:
    """Reject the live rows for which the condition holds. Their text is `shown`, or else is left for the writer."""
    bad = is_live(rows) & condition
    text = column(TEXT) if shown is None else shown
    return rows.withColumns(
        {TEXT: sql.when(bad, text).otherwise(column(TEXT)), REASON: sql.when(bad, reason).otherwise(column(REASON))}
    )


def with_sql(rows: DataFrame, name: str, expression: Expression, where: Column) -> DataFrame:
    """Add a column by the user's SQL, and reject the rows on which it fails. `raise_error` still fails the day."""
    text = expression.to_sql(rows.columns)
    try:
        if re.search(r"(?i)\b(raise_error|assert_true)\b", text):
            return rows.withColumn(name, sql.when(where, sql.expr(text)))
        tried = rows.withColumn(
            _TRIED, sql.when(where, _or_null(rows.sparkSession, f"named_struct('value', ({text}\n))"))
        )
    except PySparkException as error:
        cause = str(error).split(" SQLSTATE")[0]
        raise PermanentError(f"{expression.key}: Spark refuses {expression.text!r}. {cause}") from None
    read = _as_json(
        sorted({found for each in expression.references(rows.columns) if (found := resolve(each.name, rows.columns))})
    )
    reason = sql.concat(sql.lit(f"{expression.key} {SQL_FAILURE} "), sql.substring(read, 1, 200))
    tried = rejecting(tried, where & column(_TRIED).isNull(), reason, read)
    return tried.withColumn(name, column(_TRIED)["value"]).drop(_TRIED)


def _or_null(session: SparkSession, text: str) -> Column:
    """Make SQL give null where it fails, by the expression behind Spark's `try_` functions. SQL has no name for it."""
    spark: Any = session.sparkContext._jvm
    parsed_sql = session._jsparkSession.sessionState().sqlParser().parseExpression(text)
    tried = spark.org.apache.spark.sql.catalyst.expressions.TryEval(parsed_sql)
    return JvmColumn(spark.org.apache.spark.sql.classic.ExpressionUtils.column(tried))


def _as_json(names: Sequence[str]) -> Column:
    return sql.to_json(sql.struct(*map(column, names))) if names else sql.lit("{}")


def with_filter(rows: DataFrame, name: str, expression: Expression | None) -> DataFrame:
    """Add a column that is true for the live rows that pass."""
    if expression is None:
        return rows.withColumn(name, is_live(rows))
    rows = with_sql(rows, name, expression, is_live(rows))
    if rows.schema[name].dataType.typeName() != "boolean":
        raise PermanentError(f"{expression.key} must be true or false for each row, such as kind = 'VIEW'. Correct it.")
    return rows


@contextmanager
def blamed_on(expressions: Sequence[Expression]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (found := _DATA_ERROR.search(str(error))):
            raise
        keys = ", ".join(expression.key for expression in expressions)
        raise PermanentError(
            f"The SQL under {keys} failed on a row: {found[0]} For a column's type, see source.types."
        ) from None


def _batches(read: Read, numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with carried():
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            for block in read(number):
                yield from block.to_batches()


def _parsed(
    parser: Parser, tasks: Sequence[ParseTask], timestamp: str | None, guard: Guard | None, number: int
) -> Iterator[pa.Table]:
    for block in parser.blocks(tasks[number]):
        if guard:
            guard(tasks[number], block)
        yield timed(block, timestamp, parser) if timestamp else block


def timed(block: pa.Table, timestamp: str, parser: Parser) -> pa.Table:
    """Add each row's time. The column is still text where it is also a key."""
    times = convert_column(block[timestamp], ColumnType(storage="timestamp"), parser.spelling).values
    return block.append_column(TIME, times.cast(pa.int64()))
