"""Match event streams to impressions, in Spark."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from daybreak import progress
from daybreak.errors import PermanentError
from daybreak.ingest.events.counts import SLOT_MICROSECONDS, Slot, StreamCounts, microseconds
from daybreak.ingest.events.streams import Reading, Stream
from daybreak.ingest.frames import blamed_on, column, named, parsed, rejecting, with_filter
from daybreak.rows.metadata import KEEP, LINE, REASON, SOURCE, TIME
from daybreak.spark import reported

_BUCKET, _LAST, _NEXT, _SHOWN = "__bucket", "__last", "__next", "__shown"


def with_event(session: SparkSession, rows: DataFrame, stream: Stream) -> DataFrame:
    """Add the stream's column: whether an event with the row's key has a time in [t, t + window].

    Time is cut into buckets as long as the window. A row's window is then the end of its own bucket and the start of
    the next, so two numbers for each key and bucket decide it: its last event, and the next bucket's first. Each row
    thus meets at most one other, however many rows and events share a key.
    """
    window, keys, time = stream.config.within // timedelta(microseconds=1), _key_names(stream.events), column(TIME)
    bucket = sql.expr(f"({TIME} - pmod({TIME}, {window}L)) div {window}L")
    events = _read(session, stream.events).where(column(KEEP)).dropna(subset=[*keys, TIME])
    ahead = column("__ahead")
    edges = (
        events.select(*keys, time, sql.explode(sql.array(sql.lit(0), sql.lit(1))).alias("__ahead"))
        .groupBy(*keys, (bucket - ahead).alias(_BUCKET))
        .agg(sql.max(sql.when(ahead == 0, time)).alias(_LAST), sql.min(sql.when(ahead == 1, time)).alias(_NEXT))
    )
    matches = [named(rows, ours) == column(theirs) for ours, theirs in zip(stream.config.keys, keys, strict=True)]
    followed = sql.coalesce((column(_LAST) >= time) | (column(_NEXT) <= time + window), sql.lit(False))
    joined = rows.join(edges, [*matches, bucket == column(_BUCKET)], "left")
    return joined.withColumn(stream.config.name, followed).drop(*keys, _BUCKET, _LAST, _NEXT)


def without_unknowable(rows: DataFrame, stream: Stream, stream_counts: StreamCounts) -> DataFrame:
    """Set aside the rows whose window lies outside the events read. They are of other days, and no negatives."""
    first, end = stream.labelled_span(stream_counts.latest)
    reason = f"its time is too far outside the day for {stream.config.name} to be known; check timezone"
    return rejecting(rows, (column(TIME) < first) | (column(TIME) >= end), reason)


def count_stream(session: SparkSession, stream: Stream, now: datetime) -> StreamCounts:
    """Count a stream's events and orphans.

    Orphans are only reported, so a damaged log of an earlier day must not fail this one.
    """
    if stream.impressions is None:
        return _count(session, stream.events, None, now)
    try:
        return _count(session, stream.events, stream.impressions, now)
    except PermanentError as error:
        stream_counts = _count(session, stream.events, None, now)
        progress.say(f"Warning: the orphans of {stream.config.name} are not counted. {error}")
        return stream_counts


def _count(session: SparkSession, events: Reading, impressions: Reading | None, now: datetime) -> StreamCounts:
    rows, keys, time = _read(session, events), _key_names(events), column(TIME)
    if impressions is None:
        rows = rows.withColumn(_SHOWN, sql.lit(True))
    else:
        shown = _read(session, impressions)
        # In files that hold both, an event is not its own impression.
        shown = shown.where(~column(KEEP).eqNullSafe(True)) if impressions.filter else shown
        rows = rows.join(shown.select(*keys).distinct().withColumn(_SHOWN, sql.lit(True)), keys, "left")
    problem = sql.coalesce(column(REASON), sql.when(column(KEEP) & time.isNull(), "the timestamp is missing"))
    is_event = column(KEEP) & problem.isNull()
    # A time in the future is a fault of some clock, and no proof that the stream has come that far.
    slot = sql.when(time <= microseconds(now), sql.floor(time / SLOT_MICROSECONDS))
    with reported(), blamed_on([events.filter] if events.filter else []):
        found = (
            rows.groupBy(slot.alias("slot"))
            .agg(
                sql.count("*").alias("rows"),
                sql.count_if(is_event).alias("events"),
                sql.count_if(is_event & column(_SHOWN).isNull()).alias("orphans"),
                sql.max(time).alias("latest"),
                sql.count(problem).alias("rejected"),
                sql.min(sql.when(problem.isNotNull(), sql.struct(SOURCE, LINE, problem))).alias("example"),
            )
            .collect()
        )
    examples = sorted(tuple(row.example) for row in found if row.example)[:1]
    return StreamCounts(
        slots={row.slot: Slot(row.rows, row.events, row.orphans, row.latest) for row in found if row.slot is not None},
        read=sum(row.rows for row in found),
        rejected=sum(row.rejected for row in found),
        example=next(
            (f"{events.file_sample.files[at].location}, line {line}: {why}" for at, line, why in examples), None
        ),
        has_orphans=impressions is not None,
    )


def _read(session: SparkSession, reading: Reading) -> DataFrame:
    rows = with_filter(parsed(session, reading.parser, reading.tasks, reading.timestamp), KEEP, reading.filter)
    keys = (column(key).alias(name) for key, name in zip(reading.keys, _key_names(reading), strict=True))
    others: Sequence[str] = (KEEP, SOURCE, LINE, REASON, TIME) if reading.timestamp else (KEEP,)
    return rows.select(*keys, *others)


def _key_names(reading: Reading) -> list[str]:
    return [f"__event_{index}" for index in range(len(reading.keys))]
