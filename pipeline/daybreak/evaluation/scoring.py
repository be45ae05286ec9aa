"""Score rows with exported models on Spark, and store the scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from threading import Lock

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.config.gate import GateConfig
from daybreak.errors import PermanentError
from daybreak.evaluation.own_rows import OwnRows
from daybreak.evaluation.segments import GROUP, slice_column, task_column
from daybreak.export.scorer import Scorer
from daybreak.features.history.columns import HistoryColumns
from daybreak.features.training_rows import typed_rows
from daybreak.hashing import hash_text
from daybreak.models.base import ModelKind
from daybreak.rows.clean import column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import KEY, LABEL, WEIGHT, to_mask
from daybreak.spark import Cluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange, in_groups
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import write_table
from daybreak.tasks.task import SCORE, AnyTask

ROWS_PER_FILE = 2_000_000
_TEXT = ColumnType(storage="text")
_LOADING = Lock()


@dataclass(frozen=True)
class StoredModel:
    """A version, or a candidate in the workdir, as Spark's tasks are sent it."""

    folder: Location
    kind: ModelKind = field(compare=False)
    own_rows: OwnRows | None = field(default=None, compare=False)
    """Where the clean rows are not in the form that it learnt."""
    counterparts: Mapping[str, str] | None = field(default=None, compare=False)
    """Where it was made under another config: its own name for each of today's tasks that it has."""
    history: HistoryColumns = field(default_factory=HistoryColumns, compare=False)
    is_candidate: bool = field(default=False, compare=False)
    """Its `score` must then be a number wherever its tasks' predictions are. The gate sees only those."""

    def inputs(self, row_range: RowRange, rows: pa.Table) -> pa.Table | None:
        """Give the rows of a range in the form that the model learnt, with their history, if they can be had so."""
        own = self.own_rows.matching(row_range, rows, list(loaded(self).columns)) if self.own_rows else rows
        return None if own is None else self.history.added_to(own, row_range, rows[KEY])

    def predict(
        self, scorer: Scorer, tasks: Sequence[AnyTask], row_range: RowRange, rows: pa.Table
    ) -> dict[AnyTask, NDArray[np.float32]]:
        """Predict those of the tasks that it has. Rows get NaN where they cannot be had in the model's own form."""
        names = {task.name: task.name for task in tasks} if self.counterparts is None else self.counterparts
        own = self.inputs(row_range, rows) if len(rows) else None
        found = None if own is None else scorer.predict(own)
        if found and self.is_candidate:
            _require_finite_score(found)
        return {
            task: found[names[task.name]] if found else np.full(len(rows), np.nan, np.float32)
            for task in tasks
            if task.name in names
        }


def _require_finite_score(outputs: Mapping[str, NDArray[np.float32]]) -> None:
    tasks = {name: values for name, values in outputs.items() if name != SCORE}
    is_bad = ~np.isfinite(outputs[SCORE]) & np.isfinite(list(tasks.values()) or [outputs[SCORE]]).all(0)
    if is_bad.any():
        at = is_bad.argmax()
        where = ", ".join(f"{name} is {values[at]:.4g}" for name, values in tasks.items())
        raise PermanentError(
            f"score is {outputs[SCORE][at]} for a row where {where}. "
            "Change its arithmetic, so that it takes no root of a negative number and cannot divide by 0."
        )


def loaded(model: StoredModel) -> Scorer:
    """Load a model once in each process, whichever of its threads asks first. Its folder never changes."""
    with _LOADING:
        return _loaded(model)


@lru_cache(maxsize=2)
def _loaded(model: StoredModel) -> Scorer:
    return model.kind.load(model.folder)


def score_holdout(
    cluster: Cluster,
    work: Location,
    holdout: Sequence[RowRange],
    models: dict[str, StoredModel],
    tasks: Sequence[AnyTask],
    config: GateConfig,
    folder: Location,
) -> list[Location]:
    """Write files of `key`, `label`, `weight`, each model's scores under its name, the slices and the group.

    A side task's label and scores have its name after a colon.
    """
    return cluster.map(partial(_score_group, work, models, tasks, config, folder), scoring_groups(cluster, holdout))


def scoring_groups(cluster: Cluster, row_ranges: Sequence[RowRange]) -> list[list[RowRange]]:
    size = min(ROWS_PER_FILE, max(200_000, sum(row_range.file_rows for row_range in row_ranges) // cluster.slots))
    return in_groups(row_ranges, size)


def _score_group(
    work: Location,
    models: dict[str, StoredModel],
    tasks: Sequence[AnyTask],
    config: GateConfig,
    folder: Location,
    group: list[RowRange],
) -> Location:
    names = [column for model in models.values() for column in loaded(model).columns]
    tables = []
    for row_range in group:
        rows = read_range(work, row_range, [*names, *config.slices, *filter(None, [config.group_by])])
        labels = {task_column("label", task): labels_of(rows, task) for task in tasks}
        truth = {"key": rows[KEY], **labels, "weight": weights_of(rows)}
        scores = {
            task_column(name, task): values
            for name, model in models.items()
            for task, values in model.predict(loaded(model), tasks, row_range, rows).items()
        }
        tables.append(pa.table(truth | scores | _segment_columns(rows, config)))
    file = folder / unique_name(".parquet")
    write_table(file, pa.concat_tables(tables))
    return file


def labels_of(rows: pa.Table, task: AnyTask) -> pa.ChunkedArray:
    """Give a task's labels. They are null where they are not known."""
    if task.label_column in rows.column_names:
        return rows[task.label_column]
    return pa.chunked_array([pa.nulls(len(rows), pa.float64() if task.metrics.is_amount else pa.int8())])


def weights_of(rows: pa.Table) -> pa.ChunkedArray:
    return rows[WEIGHT] if WEIGHT in rows.column_names else pa.chunked_array([np.ones(len(rows))])


def _segment_columns(rows: pa.Table, config: GateConfig) -> dict[str, pa.Array]:
    columns = {slice_column(name): column_as(rows, name, _TEXT) for name in config.slices}
    if config.group_by:
        columns[GROUP] = group_ids(rows, config.group_by)
    return columns


def group_ids(rows: pa.Table, name: str) -> pa.Array:
    """Hash a column of ids."""
    ids = column_as(rows, name, _TEXT)
    return pa.array(hash_text(ids), mask=to_mask(ids.is_null()))


def write_row_scores(
    cluster: Cluster,
    work: Location,
    row_ranges: Sequence[RowRange],
    model: StoredModel,
    row_id: str | None,
    folder: Location,
) -> list[Location]:
    """Write files of `id`, `label`, `weight`, `total` and each coordinate. By default the id is the key."""
    return cluster.map(partial(_write, work, model, row_id, folder), scoring_groups(cluster, row_ranges))


def _write(work: Location, model: StoredModel, row_id: str | None, folder: Location, group: list[RowRange]) -> Location:
    scorer, tables = loaded(model), []
    for row_range in group:
        rows = typed_rows(work, row_range, ({row_id: ColumnType(storage="text")} if row_id else {}) | scorer.columns)
        logits = scorer.coordinates(model.history.added_to(rows, row_range))
        truth = {"id": rows[row_id or KEY].cast(pa.string()), "label": rows[LABEL], "weight": rows[WEIGHT]}
        tables.append(pa.table(truth | {"total": sum(logits.values())} | logits))
    write_table(file := folder / unique_name(".parquet"), pa.concat_tables(tables))
    return file
