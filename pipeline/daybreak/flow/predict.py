"""Score a raw file with a stored version. Rows are parsed and shaped by the code that shaped those it learnt."""

import tempfile
from datetime import date

import numpy as np
import pyarrow as pa

from daybreak.cluster import Cluster
from daybreak.config.root import Config, SparkConfig
from daybreak.errors import PermanentError
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest import preflight
from daybreak.ingest.bookkeeping import ITEM, LINE, REASON
from daybreak.ingest.expressions import Expression
from daybreak.ingest.formats.layout import Span
from daybreak.ingest.job import convert_span, run_recipe, writer_for
from daybreak.ingest.names import resolve
from daybreak.ingest.parsing import Task
from daybreak.ingest.recipe import Recipe, make_recipe
from daybreak.ingest.rows import read_clean
from daybreak.ingest.shaping import Shaping, names_in
from daybreak.ingest.survey import Survey, survey_files
from daybreak.ingest.writer import Tally
from daybreak.registry.store import Registry
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate
from daybreak.validation.changes import Meaning
from daybreak.validation.scorer import Scorer

PREDICTIONS = pa.schema({"line": pa.int64(), "score": pa.float32(), "reason": pa.string(), "item": pa.int32()})


def predict(config: Config, file: Location, version_name: str | None, day: date) -> pa.Table:
    """One row for each of the file's, in order: a score, or the reason for having none. `day` picks side tables.

    A row whose list is exploded gives one for each item, and `item` is its place in the list.
    """
    registry = Registry(config.registry_location)
    version = registry.find(version_name)
    model = registry.verified(version, "saved_model", "features")
    schema = require_manifest(model / "features" / SCHEMA_FILE, Schema)
    logs = _survey(config, file, list(schema.columns))
    if not logs.with_content:
        return PREDICTIONS.empty_table()
    recipe = _recipe(config, logs, day, schema, version.meaning)
    with tempfile.TemporaryDirectory(prefix="daybreak-predict-") as scratch:
        folder = locate(scratch)
        tallies, scorer = _convert(recipe, folder), Scorer(model)
        tables = [PREDICTIONS.empty_table()]
        for tally in tallies:
            if tally.part:
                rows = read_clean(folder / tally.part.path, list(scorer.columns))
                items = rows[ITEM] if ITEM in rows.column_names else pa.nulls(len(rows), pa.int32())
                tables.append(pa.table({"line": rows[LINE], "score": np.asarray(scorer.score(rows)), "item": items}))
            if tally.rejected_file:
                tables.append(read_table(folder / tally.rejected_file).drop_columns(["file", "row"]))
    return pa.concat_tables(tables, promote_options="default").sort_by([("line", "ascending"), ("item", "ascending")])


def _survey(config: Config, file: Location, names: list[str]) -> Survey:
    """A file without a header may lack the label's column too."""
    if not file.exists():
        raise PermanentError(f"There is no file {file}. Give one file, in the format of the logs.")
    entries, source = [Entry(file, 0, "")], config.source
    labels = [found.name for found in Expression("label", config.label).references(source.columns or ())]
    unlabelled = tuple(name for name in source.columns or () if not resolve(name, labels))
    if source.columns and unlabelled != source.columns:
        try:
            reader = source.model_copy(update={"columns": unlabelled})
            survey = survey_files(entries, reader, config.folder, names)
            if any(2 * rows[REASON].null_count > len(rows) for _, rows in survey.samples):
                return survey
        except PermanentError:
            pass
    return survey_files(entries, source, config.folder, [*names, *names_in(config)])


def _recipe(config: Config, logs: Survey, day: date, schema: Schema, meaning: Meaning) -> Recipe:
    """Only what the inputs depend on is derived, exploded or joined. No events are read, and no row is dropped."""
    steps = meaning.derivations(list(schema.columns))
    derive = {name: Expression(f"source.derive.{name}", sql) for name, sql in steps.items()}
    read = [found.name for step in derive.values() for found in step.references([*logs.columns, *derive])]
    needed = list(schema.columns)
    for target, step in reversed(derive.items()):  # a step may read the column that it replaces
        needed = [name for name in needed if name != target]
        needed += [found.name for found in step.references([*logs.columns, *derive])]
    explode = {
        name: listed
        for name, listed in config.source.explode.items()
        if resolve(name, [*schema.columns, *read])
        # A file may also name each item on a row of its own.
        and (resolve(listed.column, logs.columns) or not resolve(name, logs.columns))
    }
    needed = [*(name for name in needed if not resolve(name, explode)), *(each.column for each in explode.values())]
    if all(resolve(name, logs.columns) for name in needed):
        config = config.model_copy(update={"source": config.source.model_copy(update={"joins": ()})})
    timestamp = config.source.timestamp
    shaping = Shaping(
        explode=explode,
        derive=derive,
        timestamp=timestamp if timestamp and resolve(timestamp, [*needed, *derive]) else None,
    )
    recipe = make_recipe(config, logs, day, shaping, schema.features)
    preflight.require_columns(recipe, in_every_file=False)
    return recipe


def _convert(recipe: Recipe, folder: Location) -> list[Tally]:
    writer = writer_for(recipe, folder, assigns_days=False)
    if not recipe.needs_sql:
        return convert_span(recipe.parser, writer, Task(0, recipe.logs.layouts[0], Span()))
    with Cluster(SparkConfig()) as cluster:
        return run_recipe(cluster, recipe, writer)
