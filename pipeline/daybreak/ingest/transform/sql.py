"""Joins, events and the user's SQL: the only case in which rows pass through the JVM."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from daybreak.errors import PermanentError
from daybreak.ingest.events.counts import StreamCounts
from daybreak.ingest.events.matching import with_event, without_unknowable
from daybreak.ingest.events.streams import Stream
from daybreak.ingest.file_sample import tasks_of
from daybreak.ingest.frames import blamed_on, column, is_live, named, parsed, session_for, with_filter, with_sql
from daybreak.ingest.parsing import ParseTask
from daybreak.ingest.plan import ConversionPlan, Join
from daybreak.ingest.shaping import Shaping
from daybreak.ingest.transform.redelivery import without_redelivered
from daybreak.ingest.transform.reshaping import deduplicated, exploded, in_file_order
from daybreak.ingest.writer import Tally, Writer
from daybreak.rows.metadata import KEEP
from daybreak.rows.names import resolve
from daybreak.spark import Cluster, carried, reported

BROADCAST_BYTES = 32 << 20
_BLOCK_BYTES = 64 << 20


def shape_and_write(
    cluster: Cluster,
    plan: ConversionPlan,
    tasks: Sequence[ParseTask],
    streams: Sequence[tuple[Stream, StreamCounts]],
    writer: Writer,
) -> list[Tally]:
    session, shaping = session_for(cluster, plan.parser.spelling.zone), plan.shaping
    is_shuffled = bool(shaping.dedupe or streams)
    timestamp = shaping.timestamp if is_shuffled and shaping.timestamp not in shaping.made else None
    with reported(), blamed_on(shaping.expressions):
        timestamp = timestamp and resolve(timestamp, plan.parser.types)
        rows = parsed(session, plan.parser, tasks, timestamp)
        rows = without_redelivered(rows, cluster, plan, plan.day_before, timestamp) if plan.day_before else rows
        rows = deduplicated(rows, shaping.dedupe) if shaping.dedupe else rows
        for join in plan.joins:
            side = parsed(session, join.parser, tasks_of(cluster, join.file_sample), guard=join.require_whole)
            rows = _joined(rows, side, join)
        for stream, stream_counts in streams:
            rows = rows if writer.assigns_days else without_unknowable(rows, stream, stream_counts)
            rows = with_event(session, rows, stream)
        rows = _shaped(in_file_order(rows) if is_shuffled else rows, shaping)
        numbered = rows.toDF(*map(str, range(len(rows.columns))))  # mapInArrow trips on a name with a dot
        tallies = numbered.mapInArrow(partial(_write, writer, rows.columns), "tally string").collect()
    return [Tally.model_validate_json(row.tally) for row in tallies]


def _joined(rows: DataFrame, side: DataFrame, join: Join) -> DataFrame:
    keys = {f"__join_{index}": key for index, key in enumerate(join.keys.values())}
    side = side.select(*(column(theirs).alias(name) for name, theirs in (keys | join.added).items())).dropna(
        subset=list(keys)
    )
    for repeated in side.groupBy(*keys).count().where("count > 1").limit(1).collect():
        shown = ", ".join(f"{key} {repeated[name]!r}" for name, key in keys.items())
        raise PermanentError(
            f"{join.file_sample.files[0].location} has {repeated['count']} rows with {shown}; joining it would "
            "multiply rows. Remove the duplicates, or add a column to the join's key."
        )
    is_small = sum(file.size for file in join.file_sample.files) <= BROADCAST_BYTES
    matches = [named(rows, log_key) == column(name) for log_key, name in zip(join.keys, keys, strict=True)]
    return rows.join(sql.broadcast(side) if is_small else side, matches, "left").drop(*keys)


def _shaped(rows: DataFrame, shaping: Shaping) -> DataFrame:
    """Explode, derive, filter and label the rows.

    No expression is evaluated on a rejected or dropped row, nor label and weight on a filtered one.
    """
    if shaping.explode:
        read = shaping.read_by_sql(rows.columns)
        searched = [name for name in rows.columns if "list" in read.get(name, ())]
        # Each row that is scored gets an answer, if only a reason.
        rows = exploded(rows, shaping.explode, searched, must_have_items=not shaping.tasks)
    for name, expression in shaping.derive.items():
        rows = with_sql(rows, name, expression, is_live(rows))
    rows = with_filter(rows, KEEP, shaping.filter)
    for name, target in shaping.targets.items():
        if not target.column(rows.columns):
            rows = with_sql(rows, name, target, column(KEEP))
    return rows


def _write(writer: Writer, names: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with carried():
        for block in _regrouped(batches):
            tallies = writer.write(block.rename_columns(names))
            yield pa.record_batch({"tally": [tally.model_dump_json() for tally in tallies]})


def _regrouped(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather Spark's batches into blocks that are large enough to be files."""
    pending, size = [], 0
    for batch in batches:
        pending += [batch] if len(batch) else []
        size += batch.nbytes
        if pending and size >= _BLOCK_BYTES:
            yield pa.Table.from_batches(pending)
            pending, size = [], 0
    if pending:
        yield pa.Table.from_batches(pending)
