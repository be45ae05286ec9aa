"""Score a raw file with a stored version. Rows are parsed and shaped by the code that shaped those it learnt."""

import tempfile
from datetime import date

import numpy as np
import pyarrow as pa

from daybreak.config.root import Config, SparkConfig
from daybreak.errors import PermanentError
from daybreak.export.scorer import Scorer
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest import preflight
from daybreak.ingest.file_sample import FileSample, sample_files
from daybreak.ingest.job import convert_span, run_plan, writer_for
from daybreak.ingest.parsing import ParseTask
from daybreak.ingest.plan import ConversionPlan, plan_conversion
from daybreak.ingest.readers.layout import Span
from daybreak.ingest.shaping import Shaping, names_in
from daybreak.ingest.writer import Tally
from daybreak.registry.store import Registry
from daybreak.rows.clean import read_clean
from daybreak.rows.expressions import Expression
from daybreak.rows.meaning import Meaning
from daybreak.rows.metadata import ITEM, LINE, REASON
from daybreak.rows.names import resolve
from daybreak.spark import Cluster
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate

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
    plan = _plan(config, logs, day, schema, version.meaning)
    with tempfile.TemporaryDirectory(prefix="daybreak-predict-") as scratch:
        folder = locate(scratch)
        tallies, scorer = _convert(plan, folder), Scorer(model)
        tables = [PREDICTIONS.empty_table()]
        for tally in tallies:
            if tally.part:
                rows = read_clean(folder / tally.part.path, list(scorer.columns))
                items = rows[ITEM] if ITEM in rows.column_names else pa.nulls(len(rows), pa.int32())
                tables.append(pa.table({"line": rows[LINE], "score": np.asarray(scorer.score(rows)), "item": items}))
            if tally.rejected_file:
                tables.append(read_table(folder / tally.rejected_file).drop_columns(["file", "row"]))
    return pa.concat_tables(tables, promote_options="default").sort_by([("line", "ascending"), ("item", "ascending")])


def _survey(config: Config, file: Location, names: list[str]) -> FileSample:
    """A file without a header may lack the label's column too."""
    if not file.exists():
        raise PermanentError(f"There is no file {file}. Give one file, in the format of the logs.")
    entries, source = [Entry(file, 0, "")], config.source
    labels = [found.name for found in Expression("label", config.label).references(source.columns or ())]
    unlabelled = tuple(name for name in source.columns or () if not resolve(name, labels))
    if source.columns and unlabelled != source.columns:
        try:
            reader = source.model_copy(update={"columns": unlabelled})
            file_sample = sample_files(entries, reader, config.folder, names)
            if any(2 * rows[REASON].null_count > len(rows) for _, rows in file_sample.samples):
                return file_sample
        except PermanentError:
            pass
    return sample_files(entries, source, config.folder, [*names, *names_in(config)])


def _plan(config: Config, logs: FileSample, day: date, schema: Schema, meaning: Meaning) -> ConversionPlan:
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
    plan = plan_conversion(config, logs, day, shaping, schema.features)
    preflight.require_columns(plan, in_every_file=False)
    return plan


def _convert(plan: ConversionPlan, folder: Location) -> list[Tally]:
    writer = writer_for(plan, folder, assigns_days=False)
    if not plan.needs_sql:
        return convert_span(plan.parser, writer, ParseTask(0, plan.logs.layouts[0], Span()))
    with Cluster(SparkConfig()) as cluster:
        return run_plan(cluster, plan, writer)
