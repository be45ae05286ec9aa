"""Spark scores the holdout with each model, and stores the scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from daybreak.cluster import Cluster
from daybreak.config.judging import GateConfig
from daybreak.config.root import Config
from daybreak.hashing import hash_text
from daybreak.ingest.bookkeeping import KEY, LABEL, WEIGHT, to_mask
from daybreak.ingest.column_types import ColumnType
from daybreak.ingest.inputs import missing_column
from daybreak.ingest.names import resolve
from daybreak.ingest.rows import column_as
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import write_table
from daybreak.timeline.portions import Portion, in_groups
from daybreak.timeline.reading import read_portion
from daybreak.validation.scorer import shared_scorer
from daybreak.validation.segments import GROUP, slice_column

ROWS_PER_FILE = 2_000_000
_TEXT = ColumnType(storage="text")


def score_holdout(
    cluster: Cluster,
    work: Location,
    holdout: Sequence[Portion],
    models: dict[str, Location],
    config: GateConfig,
    folder: Location,
) -> list[Location]:
    """Parquet files with `key`, `label`, `weight`, each model's scores under its name, the slices and the group."""
    return cluster.map(partial(_score_group, work, models, config, folder), scoring_groups(cluster, holdout))


def scoring_groups(cluster: Cluster, portions: Sequence[Portion]) -> list[list[Portion]]:
    size = min(ROWS_PER_FILE, max(200_000, sum(portion.file_rows for portion in portions) // cluster.slots))
    return in_groups(portions, size)


def require_scored_columns(config: Config, columns: Sequence[str]) -> None:
    gate, row_id = config.gate, config.model.row_id
    for key, names in (("gate.slices", gate.slices), ("gate.group_by", [gate.group_by]), ("model.row_id", [row_id])):
        for name in filter(None, names):
            if not resolve(name, columns):
                raise missing_column("The log", name, key, columns)


def _score_group(
    work: Location, models: dict[str, Location], config: GateConfig, folder: Location, group: list[Portion]
) -> Location:
    scorers = {name: shared_scorer(location) for name, location in models.items()}
    names = [column for scorer in scorers.values() for column in scorer.columns]
    tables = []
    for portion in group:
        rows = read_portion(work, portion, [*names, *config.slices, *filter(None, [config.group_by])])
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
