"""Large joins, events and the user's SQL: the only steps that run in the JVM."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from daybreak.ingest.events.counts import StreamCounts
from daybreak.ingest.events.matching import with_event, without_unknowable
from daybreak.ingest.events.streams import Stream
from daybreak.ingest.file_sample import tasks_of
from daybreak.ingest.frames import blamed_on, column, is_live, named, parsed, session_for, with_filter, with_sql
from daybreak.ingest.pieces import Piece, in_tasks
from daybreak.ingest.plan import ConversionPlan, Join
from daybreak.ingest.shaping import Shaping
from daybreak.ingest.side_tables import is_small, repeated_key
from daybreak.ingest.transform.projection import Projection
from daybreak.ingest.transform.redelivery import without_redelivered
from daybreak.ingest.transform.reshaping import deduplicated, exploded
from daybreak.ingest.writer import Tally, Writer
from daybreak.rows.metadata import KEEP
from daybreak.rows.names import fold, resolve
from daybreak.spark import Cluster, reported


def shape_and_write(
    cluster: Cluster,
    plan: ConversionPlan,
    small_joins: Sequence[Join],
    pieces: Sequence[Piece],
    streams: Sequence[tuple[Stream, StreamCounts]],
    writer: Writer,
) -> list[Tally]:
    """Shape the pieces' rows by the plan, after `small_joins`, which are done in Arrow."""
    session, shaping = session_for(cluster, plan.parser.spelling.zone), plan.shaping
    is_timed = (shaping.dedupe or streams) and shaping.timestamp not in shaping.made
    timestamp = resolve(shaping.timestamp, plan.parser.types) if shaping.timestamp and is_timed else None
    projection = Projection(plan.parser, small_joins, in_tasks(pieces, cluster.slots), _needed(plan), timestamp)
    with reported(), blamed_on(shaping.expressions):
        rows = projection.frame(session)
        rows = without_redelivered(rows, cluster, plan, plan.day_before, timestamp) if plan.day_before else rows
        rows = deduplicated(rows, shaping.dedupe) if shaping.dedupe else rows
        for join in plan.joins:
            side = parsed(session, join.parser, tasks_of(cluster, join.file_sample), guard=join.require_whole)
            rows = _joined(rows, side, join)
        for stream, stream_counts in streams:
            rows = rows if writer.assigns_days else without_unknowable(rows, stream, stream_counts)
            rows = with_event(session, rows, stream)
        read = shaping.read_by_sql(rows.columns) if shaping.explode else {}
        searched = [name for name in rows.columns if "list" in read.get(name, ())]
        return projection.write(_shaped(rows, shaping, searched), [*shaping.made, *searched], writer)


def _needed(plan: ConversionPlan) -> list[str]:
    """List the columns that Spark's steps may read."""
    shaping, columns = plan.shaping, [*plan.parser.types, *plan.columns]
    names = [*shaping.dedupe, *(listed.column for listed in shaping.explode.values())]
    names += [key for join in plan.joins for key in join.keys]
    names += [key for stream in shaping.events for key in stream.keys]
    names += [name for expression in shaping.expressions for name in expression.may_read(columns)]
    folded = set(map(fold, names))
    return [name for name in columns if fold(name) in folded]


def _joined(rows: DataFrame, side: DataFrame, join: Join) -> DataFrame:
    keys = {f"__join_{index}": key for index, key in enumerate(join.keys.values())}
    side = side.select(*(column(theirs).alias(name) for name, theirs in (keys | join.added).items())).dropna(
        subset=list(keys)
    )
    for repeated in side.groupBy(*keys).count().where("count > 1").limit(1).collect():
        values = {key: repeated[name] for name, key in keys.items()}
        raise repeated_key(join.file_sample.files[0].location, repeated["count"], values)
    matches = [named(rows, log_key) == column(name) for log_key, name in zip(join.keys, keys, strict=True)]
    return rows.join(sql.broadcast(side) if is_small(join) else side, matches, "left").drop(*keys)


def _shaped(rows: DataFrame, shaping: Shaping, searched: Sequence[str]) -> DataFrame:
    """Explode, derive, filter and label the rows.

    No expression is evaluated on a rejected or dropped row, nor label and weight on a filtered one.
    """
    if shaping.explode:
        # Each row that is scored gets an answer, if only a reason.
        rows = exploded(rows, shaping.explode, searched, must_have_items=not shaping.tasks)
    for name, expression in shaping.derive.items():
        rows = with_sql(rows, name, expression, is_live(rows))
    rows = with_filter(rows, KEEP, shaping.filter)
    for name, target in shaping.targets.items():
        if not target.column(rows.columns):
            rows = with_sql(rows, name, target, column(KEEP))
    return rows
