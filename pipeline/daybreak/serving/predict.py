"""Score raw files with a stored version. Rows are parsed and shaped as were those that it learnt."""

import glob
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache

import pyarrow as pa

from daybreak import progress
from daybreak.config.logs import LogsConfig
from daybreak.config.operations import SparkConfig
from daybreak.config.source import JoinConfig
from daybreak.errors import PermanentError
from daybreak.evaluation.scoring import StoredModel, loaded
from daybreak.export.signature import task_outputs
from daybreak.features.history.carried import read_carried
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest import preflight
from daybreak.ingest.file_sample import FileSample, sample_logs
from daybreak.ingest.files import pattern_for
from daybreak.ingest.job import run_plan
from daybreak.ingest.manifest import Part, RowCounts, ShapingCounts
from daybreak.ingest.plan import ConversionPlan
from daybreak.ingest.tables.find import find_data
from daybreak.ingest.unlabelled import as_learnt, plan_inputs
from daybreak.ingest.writer import Finisher, Tally, Writer
from daybreak.models.kinds import kind_of
from daybreak.record import Record
from daybreak.registry.store import Registry
from daybreak.rows.expressions import Expression
from daybreak.rows.inputs import column_types
from daybreak.rows.metadata import ITEM, LINE, REASON, SOURCE, to_mask
from daybreak.rows.names import describe_columns, resolve
from daybreak.serving.preprocessing import PREPROCESSING, Recipe, read_recipe
from daybreak.serving.shaping import needs_spark, shape_here
from daybreak.spark import Cluster, InlineCluster
from daybreak.storage.artifacts import delete_files, unique_name
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.tables import read_table, write_table
from daybreak.storage.uris import locate

SMALL_BYTES = 32 << 20
"""Up to this size, files are scored in about the time that Spark takes to start."""
SUCCESS = "_SUCCESS"
PREDICTIONS = pa.schema({"line": pa.int64(), "score": pa.float32(), "reason": pa.string(), "item": pa.int32()})
KEPT = "_kept_"
"""Precedes the name of a kept column, such as a label, that a task has too."""
_OWN_FILE = re.compile(rf"{SUCCESS}|scores-\w{{8}}-\d+-\d{{12}}-\w{{16}}\.parquet")
_OWN_COLUMNS = ("score", "_file", "_line", "_item", "_reason")
_carried = lru_cache(maxsize=1)(read_carried)
"""Each worker reads a version's history once."""


class Predicted(Record):
    version: str
    rows: int
    """Those in the files, with or without a score."""
    unscored: int
    files: list[str]


@dataclass(frozen=True)
class ScoreWriter(Writer):
    """Scores shaped rows where they are, and writes the scores in their place."""

    model: StoredModel
    keep: Sequence[str] = ()
    prefix: str = "scores"

    def _write_group(self, rows: pa.Table, day: str) -> Tally:
        is_readable, source, lines = to_mask(rows[REASON].is_null()), rows[SOURCE][0].as_py(), rows[LINE].to_numpy()
        inputs = _carried(self.model.folder / "features").filled(
            rows if is_readable.all() else rows.filter(is_readable)
        )
        outputs, places = loaded(self.model).predict(inputs), pa.array(is_readable.cumsum() - 1, mask=~is_readable)
        scored = {
            **{KEPT + name if name in outputs else name: rows[resolve(name, rows.column_names)] for name in self.keep},
            **{name: pa.array(values).take(places) for name, values in outputs.items()},
            "_file": pa.repeat(self.source_uris[source], len(rows)),
            "_line": rows[LINE],
            "_item": rows[ITEM] if ITEM in rows.column_names else pa.nulls(len(rows), pa.int32()),
            "_reason": rows[REASON],
        }
        name = f"{self.prefix}-{source:06}-{lines.min():012}-{unique_name('.parquet')}"
        write_table(self.folder / name, pa.table(scored), compression="snappy")
        return Tally(
            day=day,
            source=source,
            rows=RowCounts(read=len(rows), kept=len(inputs), rejected=len(rows) - len(inputs)),
            shaping=ShapingCounts(),
            positives=0,
            matched={},
            missing={},
            checksum=0,
            outcome=0,
            part=Part(path=name, rows=len(rows)),
            rejected_file=None,
            rejected_examples=[
                "{_file}, line {_line}: {_reason}".format(**row)
                for row in pa.table(scored).filter(~is_readable)[:1].to_pylist()
            ],
            first_line=lines.min(),
            last_line=lines.max(),
        )


class Predictor:
    """A version, with the config by which files are read for it. `day` picks side tables."""

    def __init__(self, config: LogsConfig, registry: Registry, version_name: str | None, day: date) -> None:
        self.version, self._day = registry.find(version_name), day
        folder = registry.verified(self.version, "saved_model", "features", PREPROCESSING)
        self.tasks = task_outputs(self.version.tasks)
        self._model, self._recipe = StoredModel(folder, kind_of(self.version.model)), read_recipe(folder)
        self._schema = require_manifest(folder / "features" / SCHEMA_FILE, Schema)
        self._config = self._with_kept_tables(as_learnt(config, self.version.shaping, self._schema.features, day))

    def write(
        self, files: list[Entry], cluster: Cluster, folder: Location, keep: Sequence[str] = (), prefix: str = "scores"
    ) -> list[Tally]:
        """Score the files into Parquet. An inline cluster starts Spark only for what cannot be done without."""
        logs, recipe = _sample(self._config, files), self._recipe or Recipe()
        if not logs.with_content:
            return []
        supplied = [each.name for each in self._schema.carried if resolve(each.name, logs.columns)]
        # The keys are still read, for the rows that leave a supplied value out.
        features = self._schema.features_given(supplied).model_copy(update={"history": self._config.features.history})
        plan = plan_inputs(replace(self._config, features=features), logs, self._day)
        preflight.require_columns(plan, in_every_file=len(files) > 1)
        _require_kept_columns(plan, keep)
        uris = [file.location.uri for file in files]
        writer = ScoreWriter(Finisher.of(plan), folder, uris, False, self._model, keep, prefix)
        if isinstance(cluster, InlineCluster) and not needs_spark(plan, recipe):
            keys = [key for join in plan.joins for key in join.keys]
            lists = [listed.column for listed in plan.shaping.explode.values()]
            return shape_here(plan, recipe, writer, [*column_types(plan.features), *recipe.types, *keys, *lists, *keep])
        return run_plan(cluster, plan, writer)

    def _with_kept_tables(self, config: LogsConfig) -> LogsConfig:
        """Take the version's own copy of each side table that is not found. One that it has no use for is left out."""
        if (recipe := self._recipe) is None:
            return config
        joins, kept = [], {table.join: table for table in recipe.tables}
        for at, join in enumerate(config.source.joins):
            if find_data(pattern := pattern_for(join.path, self._day), config.folder):
                joins.append(join)
            elif table := kept.get(at):
                progress.say(f"No file matches {pattern}, so the version's own copy of that table is used.")
                path = glob.escape((self._model.folder / PREPROCESSING / table.files[0]).parent.uri)
                joins.append(JoinConfig.model_construct(path=path, key=table.keys, null_values=()))
            elif recipe.left_to_caller:
                joins.append(join)
        return replace(config, source=config.source.model_copy(update={"joins": tuple(joins)}))


def predict(config: LogsConfig, registry: Registry, file: Location, version_name: str | None, day: date) -> pa.Table:
    """Score each of the file's rows, in order, or give the reason for having no score.

    A row whose list is exploded gives one for each item, with its place as `item`. The columns of `PREDICTIONS` are
    followed by each task's prediction, for a model with `tasks`.
    """
    predictor = Predictor(config, registry, version_name, day)
    if not file.exists():
        raise PermanentError(
            f"There is no file {file}. Give one file, in the format of the logs; for a folder or a glob, add --output."
        )
    with tempfile.TemporaryDirectory(prefix="daybreak-predict-") as scratch, InlineCluster() as cluster:
        tallies = predictor.write([Entry(file, 0, "")], cluster, locate(scratch))
        parts = [read_table(locate(scratch) / tally.part.path) for tally in tallies if tally.part]
    schema = pa.schema([*PREDICTIONS, *((name, pa.float32()) for name in predictor.tasks)])
    if not parts:
        return schema.empty_table()
    rows = pa.concat_tables(parts, promote_options="default").sort_by([("_line", "ascending"), ("_item", "ascending")])
    return pa.table(rows.select(["_line", "score", "_reason", "_item", *predictor.tasks]).columns, schema=schema)


def predict_to(
    predictor: Predictor, pattern: str, output: Location, keep: Sequence[str], spark: SparkConfig
) -> Predicted:
    """Score a file, folder, table or glob into a folder of Parquet, in place of any earlier scores there."""
    if not (files := find_data(pattern, locate("."))):
        raise PermanentError(f"No file matches {pattern}. Give a file, a folder or a glob, in the format of the logs.")
    for name in (entry.location.relative_to(output) for entry in output.walk()):
        if not _OWN_FILE.fullmatch(name):
            raise PermanentError(f"{output} has other files than scores, such as {name}. Give --output a new folder.")
    prefix, is_small = f"scores-{unique_name()[:8]}", sum(file.size for file in files) <= SMALL_BYTES
    was_whole = (output / SUCCESS).exists()
    (output / SUCCESS).delete()  # until the earlier scores are gone, a reader would get rows twice
    try:
        with InlineCluster(spark) if is_small else Cluster(spark) as cluster:
            tallies = predictor.write(files, cluster, output, keep, prefix)
    except BaseException:
        delete_files(entry.location for entry in output.glob(f"{prefix}-*"))
        if was_whole:
            (output / SUCCESS).write(b"")
        raise
    written = {output / tally.part.path for tally in tallies if tally.part}
    earlier = {entry.location for entry in output.glob("scores-*") if _OWN_FILE.fullmatch(entry.location.name)}
    delete_files(earlier - written)  # with those of tasks that Spark has repeated
    (output / SUCCESS).write(b"")
    unscored = sum(tally.rows.rejected for tally in tallies)
    for example in [example for tally in tallies for example in tally.rejected_examples][:1]:
        progress.say(f"Rows without a score: {unscored:,}. The first is in {example}")
    rows = sum(tally.rows.read for tally in tallies)
    return Predicted(version=predictor.version.version, rows=rows, unscored=unscored, files=sorted(map(str, written)))


def _require_kept_columns(plan: ConversionPlan, keep: Sequence[str]) -> None:
    for name in keep:
        if name in _OWN_COLUMNS:
            raise PermanentError(f"--keep {name}: the output has a column of its own by that name. Keep another.")
        if not resolve(name, plan.columns):
            raise PermanentError(f"--keep {name}: the input has no such column; {describe_columns(name, plan.columns)}")


def _sample(config: LogsConfig, entries: list[Entry]) -> FileSample:
    """Sample the files. Those without a header may lack the label's column too."""
    source, columns = config.source, config.source.columns or ()
    labels = [each.name for sql in config.labels if columns for each in Expression("label", sql).references(columns)]
    unlabelled = tuple(name for name in columns if not resolve(name, labels))
    if unlabelled != columns:
        try:
            reader = source.model_copy(update={"columns": unlabelled})
            file_sample = sample_logs(entries, replace(config, source=reader))
            if any(2 * rows[REASON].null_count > len(rows) for _, rows in file_sample.samples):
                return file_sample
        except PermanentError:
            pass
    return sample_logs(entries, config)
