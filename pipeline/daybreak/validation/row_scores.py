"""GDMix's files of scores: each row's logit, in total and by coordinate."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from daybreak.cluster import Cluster
from daybreak.features.training_rows import typed_rows
from daybreak.ingest.bookkeeping import KEY, LABEL, WEIGHT
from daybreak.ingest.column_types import ColumnType
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import write_table
from daybreak.timeline.portions import Portion
from daybreak.validation.scorer import shared_scorer
from daybreak.validation.scoring import scoring_groups


def write_row_scores(
    cluster: Cluster, work: Location, portions: Sequence[Portion], model: Location, row_id: str | None, folder: Location
) -> list[Location]:
    """Parquet files with `id`, `label`, `weight`, `total` and each coordinate. By default the id is the key."""
    return cluster.map(partial(_write, work, model, row_id, folder), scoring_groups(cluster, portions))


def _write(work: Location, model: Location, row_id: str | None, folder: Location, group: list[Portion]) -> Location:
    scorer, tables = shared_scorer(model), []
    for portion in group:
        rows = typed_rows(work, portion, ({row_id: ColumnType(storage="text")} if row_id else {}) | scorer.columns)
        logits = scorer.coordinates(rows)
        truth = {"id": rows[row_id or KEY].cast(pa.string()), "label": rows[LABEL], "weight": rows[WEIGHT]}
        tables.append(pa.table(truth | {"total": sum(logits.values())} | logits))
    write_table(file := folder / unique_name(".parquet"), pa.concat_tables(tables))
    return file
