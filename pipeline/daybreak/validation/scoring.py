"""Spark scores the holdout with each model, and stores the scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from daybreak.cluster import Cluster
from daybreak.ingest.bookkeeping import KEY, LABEL, WEIGHT
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import write_table
from daybreak.timeline.portions import Portion, in_groups
from daybreak.validation.scorer import shared_scorer

ROWS_PER_FILE = 2_000_000


def score_holdout(
    cluster: Cluster, work: Location, holdout: Sequence[Portion], models: dict[str, Location], folder: Location
) -> list[Location]:
    """Parquet files with `key`, `label`, `weight`, and a column of scores under each model's name."""
    size = min(ROWS_PER_FILE, max(200_000, sum(portion.file_rows for portion in holdout) // cluster.slots))
    return cluster.map(partial(_score_group, work, models, folder), in_groups(holdout, size))


def _score_group(work: Location, models: dict[str, Location], folder: Location, group: list[Portion]) -> Location:
    scorers = {name: shared_scorer(location) for name, location in models.items()}
    names = [column for scorer in scorers.values() for column in scorer.columns]
    tables = []
    for portion in group:
        rows = portion.read(work, names)
        weights = rows[WEIGHT] if WEIGHT in rows.column_names else np.ones(len(rows))
        scores = {name: scorer.score(rows) for name, scorer in scorers.items()}
        tables.append(pa.table({"key": rows[KEY], "label": rows[LABEL], "weight": weights} | scores))
    file = folder / unique_name(".parquet")
    write_table(file, pa.concat_tables(tables))
    return file
