"""Score a raw file with a stored version. Rows are parsed and shaped by the code that shaped those it learnt."""

import tempfile
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa

from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest import preflight
from daybreak.ingest.file_sample import FileSample, sample_logs
from daybreak.ingest.job import run_plan, writer_for
from daybreak.ingest.unlabelled import as_learnt, plan_inputs
from daybreak.models.kinds import kind_of
from daybreak.registry.store import Registry
from daybreak.rows.clean import read_clean
from daybreak.rows.expressions import Expression
from daybreak.rows.metadata import ITEM, LINE, REASON
from daybreak.rows.names import resolve
from daybreak.spark import InlineCluster
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate

PREDICTIONS = pa.schema({"line": pa.int64(), "score": pa.float32(), "reason": pa.string(), "item": pa.int32()})


def predict(config: LogsConfig, registry: Registry, file: Location, version_name: str | None, day: date) -> pa.Table:
    """Score each of the file's rows, in order, or give the reason for having no score.

    `day` picks side tables. A row whose list is exploded gives one for each item, with its place as `item`.
    """
    version = registry.find(version_name)
    model = registry.verified(version, "saved_model", "features")
    schema = require_manifest(model / "features" / SCHEMA_FILE, Schema)
    config = as_learnt(config, version.shaping, schema.features, day)
    logs = _sample(config, file)
    if not logs.with_content:
        return PREDICTIONS.empty_table()
    plan = plan_inputs(config, logs, day)
    preflight.require_columns(plan, in_every_file=False)
    with tempfile.TemporaryDirectory(prefix="daybreak-predict-") as scratch, InlineCluster() as cluster:
        folder = locate(scratch)
        tallies, scorer = (
            run_plan(cluster, plan, writer_for(plan, folder, assigns_days=False)),
            kind_of(version.model).load(model),
        )
        tables = [PREDICTIONS.empty_table()]
        for tally in tallies:
            if tally.part:
                rows = read_clean(folder / tally.part.path, list(scorer.columns))
                items = rows[ITEM] if ITEM in rows.column_names else pa.nulls(len(rows), pa.int32())
                tables.append(pa.table({"line": rows[LINE], "score": np.asarray(scorer.score(rows)), "item": items}))
            if tally.rejected_file:
                tables.append(read_table(folder / tally.rejected_file).drop_columns(["file", "row"]))
    return pa.concat_tables(tables, promote_options="default").sort_by([("line", "ascending"), ("item", "ascending")])


def _sample(config: LogsConfig, file: Location) -> FileSample:
    """Sample the file. One without a header may lack the label's column too."""
    if not file.exists():
        raise PermanentError(f"There is no file {file}. Give one file, in the format of the logs.")
    entries, source = [Entry(file, 0, "")], config.source
    labels = [found.name for found in Expression("label", config.label).references(source.columns or ())]
    unlabelled = tuple(name for name in source.columns or () if not resolve(name, labels))
    if source.columns and unlabelled != source.columns:
        try:
            reader = source.model_copy(update={"columns": unlabelled})
            file_sample = sample_logs(entries, replace(config, source=reader))
            if any(2 * rows[REASON].null_count > len(rows) for _, rows in file_sample.samples):
                return file_sample
        except PermanentError:
            pass
    return sample_logs(entries, config)
