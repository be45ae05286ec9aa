"""Run a recipe over its files."""

from functools import partial

from daybreak.cluster import Cluster
from daybreak.ingest.finishing import Finisher
from daybreak.ingest.formats.layout import Span
from daybreak.ingest.parsing import Parser, Task
from daybreak.ingest.reader import SPAN_BYTES, split_file
from daybreak.ingest.recipe import Recipe
from daybreak.ingest.survey import Survey
from daybreak.ingest.writer import Tally, Writer
from daybreak.storage.location import Location


def writer_for(recipe: Recipe, folder: Location, assigns_days: bool) -> Writer:
    return Writer(Finisher.of(recipe), folder, [file.location.uri for file in recipe.logs.files], assigns_days)


def run_recipe(cluster: Cluster, recipe: Recipe, writer: Writer) -> list[Tally]:
    tasks = _tasks(cluster, recipe.logs)
    if recipe.needs_sql:
        from daybreak.ingest.sql import shape_and_write  # imports PySpark

        return shape_and_write(cluster, recipe, tasks, [_tasks(cluster, join.survey) for join in recipe.joins], writer)
    return [tally for tallies in cluster.map(partial(convert_span, recipe.parser, writer), tasks) for tally in tallies]


def convert_span(parser: Parser, writer: Writer, task: Task) -> list[Tally]:
    return [tally for block in parser.blocks(task) for tally in writer.write(block)]


def _tasks(cluster: Cluster, survey: Survey) -> list[Task]:
    large = [
        index for index, file in enumerate(survey.files) if file.size > SPAN_BYTES and survey.layouts[index].splittable
    ]
    spans = dict(zip(large, cluster.map(split_file, [survey.layouts[index] for index in large]), strict=True))
    return [
        Task(index, layout, span) for index, layout in enumerate(survey.layouts) for span in spans.get(index, [Span()])
    ]
