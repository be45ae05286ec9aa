"""Score rows with exported models on Spark, and store the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.config.gate import GateConfig
from daybreak.evaluation.own_rows import OwnRows
from daybreak.evaluation.segments import GROUP, slice_column
from daybreak.export.scorer import Scorer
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

ROWS_PER_FILE = 2_000_000
_TEXT = ColumnType(storage="text")


@dataclass(frozen=True)
class StoredModel:
    """A version, or a candidate in the workdir, as Spark's tasks are sent it."""

    folder: Location
    kind: ModelKind = field(compare=False)
    own_rows: OwnRows | None = field(default=None, compare=False)
    """Where the clean rows are not in the form that it learnt."""

    def score(self, row_range: RowRange, rows: pa.Table) -> NDArray[np.float32]:
        """Score the rows of a range. They get NaN where they cannot be had in the model's own form."""
        scorer = loaded(self)
        own = self.own_rows.matching(row_range, rows, list(scorer.columns)) if self.own_rows else rows
        return np.full(len(rows), np.nan, np.float32) if own is None else scorer.score(own)


@lru_cache(maxsize=2)
def loaded(model: StoredModel) -> Scorer:
    """Load a model once in each worker. Its folder never changes."""
    return model.kind.load(model.folder)


def score_holdout(
    cluster: Cluster,
    work: Location,
    holdout: Sequence[RowRange],
    models: dict[str, StoredModel],
    config: GateConfig,
    folder: Location,
) -> list[Location]:
    """Write files of `key`, `label`, `weight`, each model's scores under its name, the slices and the group."""
    return cluster.map(partial(_score_group, work, models, config, folder), scoring_groups(cluster, holdout))


def scoring_groups(cluster: Cluster, row_ranges: Sequence[RowRange]) -> list[list[RowRange]]:
    size = min(ROWS_PER_FILE, max(200_000, sum(row_range.file_rows for row_range in row_ranges) // cluster.slots))
    return in_groups(row_ranges, size)


def _score_group(
    work: Location, models: dict[str, StoredModel], config: GateConfig, folder: Location, group: list[RowRange]
) -> Location:
    names = [column for model in models.values() for column in loaded(model).columns]
    tables = []
    for row_range in group:
        rows = read_range(work, row_range, [*names, *config.slices, *filter(None, [config.group_by])])
        weights = rows[WEIGHT] if WEIGHT in rows.column_names else np.ones(len(rows))
        scores = {name: model.score(row_range, rows) for name, model in models.items()}
        truth = {"key": rows[KEY], "label": rows[LABEL], "weight": weights}
        tables.append(pa.table(truth | scores | _segment_columns(rows, config)))
    file = folder / unique_name(".parquet")
    write_table(file, pa.concat_tables(tables))
    return file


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
        logits = scorer.coordinates(rows)
        truth = {"id": rows[row_id or KEY].cast(pa.string()), "label": rows[LABEL], "weight": rows[WEIGHT]}
        tables.append(pa.table(truth | {"total": sum(logits.values())} | logits))
    write_table(file := folder / unique_name(".parquet"), pa.concat_tables(tables))
    return file
