"""Permutation importance: the AUC or concordance that a model loses when one feature's values are shuffled."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from daybreak.evaluation.histogram import Histogram, group_covariance
from daybreak.evaluation.metrics import Estimate
from daybreak.evaluation.scoring import StoredModel, group_ids, labels_of, loaded, weights_of
from daybreak.evaluation.segments import GROUP, Floats, Scores, group_numbers
from daybreak.features.schema import SCHEMA_FILE, Input, Schema
from daybreak.hashing import seeded, to_unit
from daybreak.record import Record
from daybreak.rows.clean import column_as
from daybreak.rows.metadata import KEY, WEIGHT, keys_of
from daybreak.spark import Cluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import RowRange
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.tasks.task import AnyTask


class Importance(Record):
    """The AUC or the concordance lost without one feature, and the ends of its 95% interval."""

    name: str
    auc_loss: float | None = None
    concordance_loss: float | None = None
    low: float
    high: float

    @property
    def loss(self) -> float:
        return self.auc_loss or self.concordance_loss or 0.0


class Importances(Record):
    """For one task."""

    rows: int
    auc: float | None = None
    concordance: float | None = None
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
    most_workers: int


QUICK = Effort(scorings=100_000, most_rows=20_000, most_shuffles=1, most_workers=1)
THOROUGH = Effort(scorings=10_000_000, most_rows=500_000, most_shuffles=5, most_workers=16)


def permutation_importance(
    cluster: Cluster,
    work: Location,
    holdout: Sequence[RowRange],
    rows: int,
    model: StoredModel,
    tasks: Sequence[AnyTask],
    group_by: str | None,
    effort: Effort,
) -> dict[str, Importances]:
    """Measure each feature on a holdout of so many rows, for each task that has a ranking there.

    Spark's workers share out the features.
    """
    inputs = require_manifest(model.folder / "features" / SCHEMA_FILE, Schema).inputs
    sampled = max(1, min(rows, effort.most_rows, effort.scorings // len(inputs)))
    shuffles = max(1, min(effort.most_shuffles, effort.scorings // (sampled * len(inputs))))
    workers = min(cluster.slots, effort.most_workers, len(inputs))
    sample = partial(_sample, work, model, tasks, group_by, sampled / max(1, rows), workers)
    parts = cluster.shuffle(sample, partial(_measure, model, tasks, inputs, shuffles, workers), holdout, workers)

    def merged(name: str) -> Importances:
        features = (each for part in parts for each in part[name].features)
        return parts[0][name].model_copy(
            update={"features": sorted(features, key=lambda each: (-each.loss, each.name))}
        )

    return {name: merged(name) for part in parts[:1] for name in part}


def _sample(
    work: Location,
    model: StoredModel,
    tasks: Sequence[AnyTask],
    group_by: str | None,
    rate: float,
    workers: int,
    row_range: RowRange,
) -> Iterator[tuple[int, pa.Table]]:
    """Send every worker the same rows."""
    columns = require_manifest(model.folder / "features" / SCHEMA_FILE, Schema).columns
    rows = read_range(work, row_range, [*columns, *filter(None, [group_by])])
    rows = rows.filter(to_unit(seeded(keys_of(rows), 0, "importance")) < rate)
    truth = {
        KEY: rows[KEY],
        **{task.label_column: labels_of(rows, task) for task in tasks},
        WEIGHT: weights_of(rows),
        f"__{GROUP}": group_ids(rows, group_by) if group_by else pa.nulls(len(rows), pa.uint64()),
    }
    if (own := model.inputs(row_range, rows)) is not None:
        table = pa.table({name: column_as(own, name, kind) for name, kind in columns.items()} | truth)
        yield from ((worker, table) for worker in range(workers))


def _measure(
    model: StoredModel,
    tasks: Sequence[AnyTask],
    inputs: Sequence[Input],
    shuffles: int,
    workers: int,
    worker: int,
    pieces: Iterable[pa.Table],
) -> dict[str, Importances]:
    rows, scorer = pa.concat_tables(pieces).sort_by(KEY), loaded(model)
    labels = {task: np.asarray(rows[task.label_column], np.float64) for task in tasks}
    weights, groups = np.asarray(rows[WEIGHT], np.float64), group_numbers(rows[f"__{GROUP}"])

    def judged(table: pa.Table) -> dict[AnyTask, Floats]:
        predictions = scorer.predict(table)
        return {
            task: _ranking(Scores.where_known(task, labels[task], weights, predictions[task.name])) for task in tasks
        }

    wholes = {task: whole for task, whole in judged(rows).items() if np.isfinite(whole).all()} if len(rows) else {}
    orders = [np.random.default_rng(seed).permutation(len(rows)) for seed in range(shuffles)]
    features: dict[AnyTask, list[Importance]] = {task: [] for task in wholes}
    for each in inputs[worker::workers] if wholes else ():
        without = [judged(_shuffled(rows, each, order)) for order in orders]
        for task, whole in wholes.items():
            if np.isfinite(change := whole - np.mean([found[task] for found in without], axis=0)).all():
                shared = group_covariance(change[1:], groups[~np.isnan(labels[task])])
                low, high = Estimate(
                    value=change[0], error=np.sqrt(np.square(change[1:]).sum() + max(0, shared))
                ).interval
                loss = {f"{task.metrics.ranking.name}_loss": change[0]}
                features[task].append(Importance(name=each.name, low=low, high=high, **loss))
    return {
        task.name: Importances(rows=len(whole) - 1, features=features[task], **{task.metrics.ranking.name: whole[0]})
        for task, whole in wholes.items()
    }


def _ranking(scores: Scores) -> Floats:
    """Give the ranking measure, and then each row's influence on it. The first is NaN where there is none."""
    found = Histogram.of(scores)
    return np.append(found.measure().get(scores.metrics.ranking.name, np.nan), found.influences(scores)[0])


def _shuffled(rows: pa.Table, feature: Input, order: np.ndarray) -> pa.Table:
    """Shuffle a feature's column. A bag's weights go with its items."""
    for name in filter(None, (feature.name, feature.weights)):
        rows = rows.set_column(rows.column_names.index(name), name, rows[name].take(order))
    return rows
