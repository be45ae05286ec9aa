"""Run a conversion plan over its files."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial

from daybreak.ingest.events.counts import StreamCounts
from daybreak.ingest.events.streams import Stream
from daybreak.ingest.file_sample import tasks_of
from daybreak.ingest.parsing import Parser, ParseTask
from daybreak.ingest.plan import ConversionPlan
from daybreak.ingest.writer import Finisher, Tally, Writer
from daybreak.spark import Cluster
from daybreak.storage.location import Location


def writer_for(plan: ConversionPlan, folder: Location, assigns_days: bool) -> Writer:
    return Writer(Finisher.of(plan), folder, [file.location.uri for file in plan.logs.files], assigns_days)


def count_events(cluster: Cluster, stream: Stream, zone: str, now: datetime) -> StreamCounts:
    from daybreak.ingest.events.matching import count_stream
    from daybreak.ingest.frames import session_for  # imports PySpark

    return count_stream(session_for(cluster, zone), stream, now)


def run_plan(
    cluster: Cluster,
    plan: ConversionPlan,
    writer: Writer,
    streams: Sequence[tuple[Stream, StreamCounts]] = (),
    done: Collection[int] = (),
) -> list[Tally]:
    """Convert the plan's files, but for those whose places are in `done`."""
    if not (tasks := tasks_of(cluster, plan.logs, done)):
        return []
    if plan.needs_sql:
        from daybreak.ingest.transform.sql import shape_and_write  # imports PySpark

        return shape_and_write(cluster, plan, tasks, streams, writer)
    return [tally for of_span in cluster.map(partial(convert_span, plan.parser, writer), tasks) for tally in of_span]


def convert_span(parser: Parser, writer: Writer, task: ParseTask) -> list[Tally]:
    return [tally for block in parser.blocks(task) for tally in writer.write(block)]
