"""Permutation importance: the AUC that a model loses when one feature's values are shuffled among the rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from daybreak.evaluation.histogram import Histogram, group_covariance
from daybreak.evaluation.metrics import Estimate
from daybreak.evaluation.scoring import StoredModel, group_ids, loaded
from daybreak.evaluation.segments import GROUP, Floats, Scores, group_numbers
from daybreak.features.schema import SCHEMA_FILE, Input, Schema
from daybreak.hashing import seeded, to_unit
from daybreak.record import Record
from daybreak.rows.clean import column_as
from daybreak.rows.metadata import KEY, LABEL, WEIGHT, keys_of
from daybreak.spark import Cluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest


class Importance(Record):
    """The AUC lost without one feature, and the ends of its 95% interval."""

    name: str
    auc_loss: float
    low: float
    high: float


class Importances(Record):
    rows: int
    auc: float
    """With every feature, on those rows."""
    features: list[Importance]
    """The most important first."""


@dataclass(frozen=True)
class Effort:
    """What an explanation may cost."""

    scorings: int
    """Rows scored in all. A larger holdout is sampled."""
    most_rows: int
    most_shuffles: int
    most_tasks: int


QUICK = Effort(scorings=100_000, most_rows=20_000, most_shuffles=1, most_tasks=1)
THOROUGH = Effort(scorings=10_000_000, most_rows=500_000, most_shuffles=5, most_tasks=16)


def permutation_importance(
    cluster: Cluster,
    work: Location,
    holdout: Sequence[RowRange],
    rows: int,
    model: StoredModel,
    group_by: str | None,
    effort: Effort,
) -> Importances | None:
    """Measure each feature on a holdout of so many rows. None where they have no AUC. Tasks share out the features."""
    inputs = require_manifest(model.folder / "features" / SCHEMA_FILE, Schema).inputs
    sampled = max(1, min(rows, effort.most_rows, effort.scorings // len(inputs)))
    shuffles = min(effort.most_shuffles, effort.scorings // (sampled * len(inputs)))
    tasks = min(cluster.slots, effort.most_tasks, len(inputs))
    sample = partial(_sample, work, model, group_by, sampled / max(1, rows), tasks)
    parts = cluster.shuffle(sample, partial(_measure, model, inputs, shuffles, tasks), holdout, tasks)
    if not (found := [part for part in parts if part]):
        return None
    features = sorted((each for part in found for each in part.features), key=lambda each: (-each.auc_loss, each.name))
    return found[0].model_copy(update={"features": features})


def _sample(
    work: Location, model: StoredModel, group_by: str | None, rate: float, tasks: int, row_range: RowRange
) -> Iterator[tuple[int, pa.Table]]:
    """Send every task the same rows."""
    columns = require_manifest(model.folder / "features" / SCHEMA_FILE, Schema).columns
    rows = read_range(work, row_range, [*columns, *filter(None, [group_by])])
    rows = rows.filter(to_unit(seeded(keys_of(rows), 0, "importance")) < rate)
    truth = {
        KEY: rows[KEY],
        LABEL: rows[LABEL],
        WEIGHT: rows[WEIGHT] if WEIGHT in rows.column_names else np.ones(len(rows)),
        f"__{GROUP}": group_ids(rows, group_by) if group_by else pa.nulls(len(rows), pa.uint64()),
    }
    table = pa.table({name: column_as(rows, name, kind) for name, kind in columns.items()} | truth)
    return ((task, table) for task in range(tasks))


def _measure(
    model: StoredModel, inputs: Sequence[Input], shuffles: int, tasks: int, task: int, pieces: Iterable[pa.Table]
) -> Importances | None:
    rows, scorer = pa.concat_tables(pieces).sort_by(KEY), loaded(model)
    labels, weights = np.asarray(rows[LABEL], np.int64), np.asarray(rows[WEIGHT], np.float64)
    groups = group_numbers(rows[f"__{GROUP}"])

    def judged(table: pa.Table) -> Floats:
        """Give the AUC, and then each row's influence on it. They are NaN where it has none."""
        scores = Scores(labels, weights, scorer.score(table))
        found = Histogram.of(np.unique(scores.values), scores)
        return np.append(found.auc, found.influences(scores)[0]) if found.can_rank else np.full(len(rows) + 1, np.nan)

    if not len(rows) or np.isnan(whole := judged(rows)).any():
        return None
    orders, features = [np.random.default_rng(seed).permutation(len(rows)) for seed in range(shuffles)], []
    for each in inputs[task::tasks]:
        change = whole - np.mean([judged(_shuffled(rows, each, order)) for order in orders], axis=0)
        if np.isfinite(change).all():
            variance = np.square(change[1:]).sum() + max(0, group_covariance(change[1:], groups))
            low, high = Estimate(value=change[0], error=np.sqrt(variance)).interval
            features.append(Importance(name=each.name, auc_loss=change[0], low=low, high=high))
    return Importances(rows=len(rows), auc=whole[0], features=features)


def _shuffled(rows: pa.Table, feature: Input, order: np.ndarray) -> pa.Table:
    """Shuffle a feature's column. A bag's weights go with its items."""
    for name in filter(None, (feature.name, feature.weights)):
        rows = rows.set_column(rows.column_names.index(name), name, rows[name].take(order))
    return rows
