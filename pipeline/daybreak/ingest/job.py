"""Run a recipe over its files."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from daybreak.cluster import Cluster
from daybreak.ingest.census import Census
from daybreak.ingest.event_streams import Stream
from daybreak.ingest.finishing import Finisher
from daybreak.ingest.parsing import Parser, Task
from daybreak.ingest.recipe import Recipe
from daybreak.ingest.survey import tasks_of
from daybreak.ingest.writer import Tally, Writer
from daybreak.storage.location import Location


def writer_for(recipe: Recipe, folder: Location, assigns_days: bool) -> Writer:
    return Writer(Finisher.of(recipe), folder, [file.location.uri for file in recipe.logs.files], assigns_days)


def count_events(cluster: Cluster, stream: Stream, zone: str, now: datetime) -> Census:
    from daybreak.ingest.frames import session_for  # imports PySpark
    from daybreak.ingest.matching import take_census

    return take_census(session_for(cluster, zone), stream, now)


def run_recipe(
    cluster: Cluster, recipe: Recipe, writer: Writer, streams: Sequence[tuple[Stream, Census]] = ()
) -> list[Tally]:
    if recipe.needs_sql:
        from daybreak.ingest.sql import shape_and_write  # imports PySpark

        return shape_and_write(cluster, recipe, streams, writer)
    tallies = cluster.map(partial(convert_span, recipe.parser, writer), tasks_of(cluster, recipe.logs))
    return [tally for of_span in tallies for tally in of_span]


def convert_span(parser: Parser, writer: Writer, task: Task) -> list[Tally]:
    return [tally for block in parser.blocks(task) for tally in writer.write(block)]
