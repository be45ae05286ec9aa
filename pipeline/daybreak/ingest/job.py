"""Run a conversion plan over its files."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import takewhile

from daybreak.ingest.events.counts import StreamCounts
from daybreak.ingest.events.streams import Stream
from daybreak.ingest.file_sample import tasks_of
from daybreak.ingest.pieces import Piece, RawPiece, in_tasks, stored_pieces
from daybreak.ingest.plan import ConversionPlan, Join
from daybreak.ingest.side_tables import SideTables, is_small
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
    parsed_in: Location | None = None,
) -> list[Tally]:
    """Convert the plan's files, but for those whose places are in `done`.

    A plan with joins or SQL keeps its parsed rows in the folder `parsed_in`, if there is one.
    """
    pieces: Sequence[Piece]
    if parsed_in and plan.needs_sql:
        pieces = stored_pieces(cluster, plan.logs, plan.parser, parsed_in, done)
    else:
        pieces = [RawPiece(plan.parser, task) for task in tasks_of(cluster, plan.logs, done)]
    if not pieces:
        return []
    small = list(takewhile(is_small, plan.joins))  # a later join may have its key from an earlier one
    for_spark = replace(plan, joins=plan.joins[len(small) :])
    if for_spark.needs_sql:
        from daybreak.ingest.transform.sql import shape_and_write  # imports PySpark

        return shape_and_write(cluster, for_spark, small, pieces, streams, writer)
    tasks = in_tasks(pieces, cluster.slots) if small else [[piece] for piece in pieces]
    return [tally for of_task in cluster.map(partial(_convert, small, writer), tasks) for tally in of_task]


def _convert(joins: Sequence[Join], writer: Writer, pieces: Sequence[Piece]) -> list[Tally]:
    tables = SideTables(joins)
    return [tally for piece in pieces for block in piece.blocks() for tally in writer.write(tables.joined(block))]
