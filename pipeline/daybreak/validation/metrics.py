"""Weighted metrics from stored scores, with their sampling errors. Only histograms and sums reach the driver.

AUC comes from each class's weight in bins of the score. Up to SAMPLE_ROWS every distinct score has a bin, and it is
exact; above, the bins are quantiles. Errors are DeLong's: the root of the summed squares of each row's influence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.cluster import Cluster
from daybreak.record import Record
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table

SAMPLE_ROWS = 250_000
SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)

Floats = NDArray[np.float64]


class Metrics(Record):
    """None where the holdout has only one class, or the scores are not numbers."""

    auc: float | None = None
    logloss: float | None = None
    ne: float | None = None
    """Normalized entropy: logloss over that of predicting the holdout's own positive rate."""
    calibration: float | None = None
    """Predicted over observed positives."""


class Evaluation(Record):
    rows: int
    positives: int
    candidate: Metrics
    champion: Metrics | None = None
    auc_error: float = 0.0
    champion_auc_error: float = 0.0
    auc_difference_error: float = 0.0
    ne_difference_error: float = 0.0
    rate_error: float = 0.0
    """Of the observed positives, as a share of them."""


@dataclass(frozen=True)
class _Summary:
    """Of one model."""

    classes: Floats
    """[2, bins]: the weight of negatives and of positives."""
    sums: Floats
    """Weighted loss and score; positive rows; scores that are not numbers."""

    def __add__(self, other: "_Summary") -> "_Summary":
        return _Summary(self.classes + other.classes, self.sums + other.sums)

    @property
    def totals(self) -> Floats:
        return np.asarray(self.classes.sum(axis=1))

    @property
    def placements(self) -> Floats:
        """[2, bins]: the share of the other class against which a row here is ranked rightly."""
        below = (np.cumsum(self.classes, axis=1) - self.classes / 2) / self.totals[:, None]
        return np.stack([1 - below[1], below[0]])

    @property
    def entropy(self) -> float:
        shares = self.totals / self.totals.sum()
        return float(-shares @ np.log(shares))

    def metrics(self) -> Metrics:
        loss, predicted, _, not_numbers = self.sums
        if not_numbers or not self.totals.any():
            return Metrics()
        logloss = loss / self.totals.sum()
        if not self.totals.all():
            return Metrics(logloss=logloss)
        auc = self.classes[1] @ self.placements[1] / self.totals[1]
        return Metrics(auc=auc, logloss=logloss, ne=logloss / self.entropy, calibration=predicted / self.totals[1])


def evaluate(cluster: Cluster, files: Sequence[Location], rows: int, has_champion: bool) -> Evaluation:
    models = ["candidate", "champion"] if has_champion else ["candidate"]
    edges: NDArray[np.float32] = cluster.total(partial(_sample, models, -(-rows // SAMPLE_ROWS)), files, np.union1d)
    summaries = cluster.total(partial(_summarise, models, edges), files, lambda a, b: list(map(add, a, b)))
    metrics = [summary.metrics() for summary in summaries]
    found = {"rows": rows, "positives": int(summaries[0].sums[2])} | dict(zip(models, metrics, strict=True))
    if all(each.auc is not None for each in metrics):
        errors = np.sqrt(cluster.total(partial(_variances, models, edges, summaries), files, add))
        names = ("auc_error", "champion_auc_error", "auc_difference_error", "ne_difference_error", "rate_error")
        found |= dict(zip(names, errors.tolist(), strict=True))
    return Evaluation.model_validate(found)


def _sample(models: list[str], stride: int, file: Location) -> NDArray[np.float32]:
    table = read_table(file, models)
    return np.unique([np.sort(np.asarray(table[model]))[::stride] for model in models])


def _summarise(models: list[str], edges: NDArray[np.float32], file: Location) -> list[_Summary]:
    table, bins = read_table(file), 2 * len(edges) + 1
    labels, weights = np.asarray(table["label"], dtype=np.int64), np.asarray(table["weight"])
    summaries = []
    for model in models:
        scores = np.asarray(table[model])
        classes = np.bincount(labels * bins + _bins(edges, scores), weights, minlength=2 * bins).reshape(2, bins)
        sums = [weights @ _losses(table, model), weights @ scores, labels.sum(), np.isnan(scores).sum()]
        summaries.append(_Summary(classes.astype(np.float64), np.array(sums)))
    return summaries


def _variances(models: list[str], edges: NDArray[np.float32], summaries: list[_Summary], file: Location) -> Floats:
    table, first = read_table(file), summaries[0]
    labels, weights = np.asarray(table["label"], dtype=np.int64), np.asarray(table["weight"])
    on_auc, on_ne = [], []
    for model, summary in zip(models, summaries, strict=True):
        placements, metrics = summary.placements[labels, _bins(edges, np.asarray(table[model]))], summary.metrics()
        assert metrics.auc is not None
        assert metrics.logloss is not None
        on_auc.append(weights * (placements - metrics.auc) / first.totals[labels])
        on_ne.append(weights * (_losses(table, model) - metrics.logloss) / first.totals.sum() / first.entropy)
    on_rate = weights * (labels / first.totals[1] - 1 / first.totals.sum())
    influences = (on_auc[0], on_auc[-1], on_auc[0] - on_auc[-1], on_ne[0] - on_ne[-1], on_rate)
    return np.array([influence @ influence for influence in influences])


def _bins(edges: NDArray[np.float32], scores: NDArray[np.float32]) -> NDArray[np.int64]:
    """Each edge has a bin to itself, so that a much repeated score ties with nothing else."""
    return np.asarray(np.searchsorted(edges, scores, "left") + np.searchsorted(edges, scores, "right"))


def _losses(table: pa.Table, model: str) -> Floats:
    scores = np.clip(np.asarray(table[model], dtype=np.float64), SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    return np.asarray(-np.log(np.where(np.asarray(table["label"]) == 1, scores, 1 - scores)))
