"""Score rows with exported models on Spark, and store the scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from daybreak.config.gate import GateConfig
from daybreak.config.root import Config
from daybreak.evaluation.segments import GROUP, slice_column
from daybreak.export.scorer import shared_scorer
from daybreak.features.training_rows import typed_rows
from daybreak.hashing import hash_text
from daybreak.rows.clean import column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.inputs import missing_column
from daybreak.rows.metadata import KEY, LABEL, WEIGHT, to_mask
from daybreak.rows.names import resolve
from daybreak.spark import Cluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange, in_groups
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import write_table

ROWS_PER_FILE = 2_000_000
_TEXT = ColumnType(storage="text")


def score_holdout(
    cluster: Cluster,
    work: Location,
    holdout: Sequence[RowRange],
    models: dict[str, Location],
    config: GateConfig,
    folder: Location,
) -> list[Location]:
    """Parquet files with `key`, `label`, `weight`, each model's scores under its name, the slices and the group."""
    return cluster.map(partial(_score_group, work, models, config, folder), scoring_groups(cluster, holdout))


def scoring_groups(cluster: Cluster, row_ranges: Sequence[RowRange]) -> list[list[RowRange]]:
    size = min(ROWS_PER_FILE, max(200_000, sum(row_range.file_rows for row_range in row_ranges) // cluster.slots))
    return in_groups(row_ranges, size)


def require_scored_columns(config: Config, columns: Sequence[str]) -> None:
    gate, row_id = config.gate, config.model.row_id
    for key, names in (("gate.slices", gate.slices), ("gate.group_by", [gate.group_by]), ("model.row_id", [row_id])):
        for name in filter(None, names):
            if not resolve(name, columns):
                raise missing_column("The log", name, key, columns)


def _score_group(
    work: Location, models: dict[str, Location], config: GateConfig, folder: Location, group: list[RowRange]
) -> Location:
    scorers = {name: shared_scorer(location) for name, location in models.items()}
    names = [column for scorer in scorers.values() for column in scorer.columns]
    tables = []
    for row_range in group:
        rows = read_range(work, row_range, [*names, *config.slices, *filter(None, [config.group_by])])
        weights = rows[WEIGHT] if WEIGHT in rows.column_names else np.ones(len(rows))
        scores = {name: scorer.score(rows) for name, scorer in scorers.items()}
        truth = {"key": rows[KEY], "label": rows[LABEL], "weight": weights}
        tables.append(pa.table(truth | scores | _segment_columns(rows, config)))
    file = folder / unique_name(".parquet")
    write_table(file, pa.concat_tables(tables))
    return file


def _segment_columns(rows: pa.Table, config: GateConfig) -> dict[str, pa.Array]:
    columns = {slice_column(name): column_as(rows, name, _TEXT) for name in config.slices}
    if config.group_by:
        ids = column_as(rows, config.group_by, _TEXT)
        columns[GROUP] = pa.array(hash_text(ids), mask=to_mask(ids.is_null()))
    return columns


def write_row_scores(
    cluster: Cluster,
    work: Location,
    row_ranges: Sequence[RowRange],
    model: Location,
    row_id: str | None,
    folder: Location,
) -> list[Location]:
    """Parquet files with `id`, `label`, `weight`, `total` and each coordinate. By default the id is the key."""
    return cluster.map(partial(_write, work, model, row_id, folder), scoring_groups(cluster, row_ranges))


def _write(work: Location, model: Location, row_id: str | None, folder: Location, group: list[RowRange]) -> Location:
    scorer, tables = shared_scorer(model), []
    for row_range in group:
        rows = typed_rows(work, row_range, ({row_id: ColumnType(storage="text")} if row_id else {}) | scorer.columns)
        logits = scorer.coordinates(rows)
        truth = {"id": rows[row_id or KEY].cast(pa.string()), "label": rows[LABEL], "weight": rows[WEIGHT]}
        tables.append(pa.table(truth | {"total": sum(logits.values())} | logits))
    write_table(file := folder / unique_name(".parquet"), pa.concat_tables(tables))
    return file
