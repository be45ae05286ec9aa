"""One model's scores on one segment, summed in quantile bins. It gives the mean metrics, the errors and the curves."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from daybreak.evaluation.metrics import Curves
from daybreak.evaluation.segments import Floats, Integers, Scores

EDGES = 256
SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)
INFLUENCED = ("auc", "logloss", "ne", "calibration")

Edges = NDArray[np.float32]


def quantiles(*values: Edges) -> Edges:
    ordered = np.sort(np.concatenate(values))
    return np.unique(ordered[np.isfinite(ordered)][:: max(1, len(ordered) // EDGES)])


def bins_of(edges: Edges, values: NDArray[np.float32]) -> Integers:
    """Find each score's bin. Each edge has a bin to itself, so that a much repeated score ties with nothing else."""
    below = np.searchsorted(edges, values)
    return np.asarray(2 * below + (np.append(edges, np.nan)[below] == values))


def group_covariance(influences: Floats, groups: Integers) -> float:
    """Sum the products of the influences of rows that share a group: what their likeness adds to a variance."""
    return float(np.square(np.bincount(groups, influences)).sum() - np.square(influences).sum())


@dataclass(frozen=True)
class Histogram:
    edges: Edges
    classes: Floats
    """[2, bins]: the weight of negatives and of positives."""
    predicted: Floats
    """[bins]: weight times score."""
    loss: float
    counts: Integers
    """Rows; positive rows; scores that are not numbers."""

    @classmethod
    def of(cls, edges: Edges, scores: Scores) -> "Histogram":
        size, bins = 2 * len(edges) + 1, bins_of(edges, scores.values)
        classes = np.bincount(scores.labels * size + bins, scores.weights, 2 * size).astype(np.float64)
        predicted = np.bincount(bins, scores.weights * scores.values, size).astype(np.float64)
        counts = np.array([len(bins), scores.labels.sum(), np.count_nonzero(~np.isfinite(scores.values))])
        return cls(edges, classes.reshape(2, size), predicted, float((scores.weights * _losses(scores)).sum()), counts)

    def __add__(self, other: "Histogram") -> "Histogram":
        parts = ("classes", "predicted", "loss", "counts")
        return replace(self, **{part: getattr(self, part) + getattr(other, part) for part in parts})

    @property
    def totals(self) -> Floats:
        return np.asarray(self.classes.sum(axis=1))

    @property
    def can_rank(self) -> bool:
        return bool(self.totals.all() and not self.counts[2])

    @property
    def auc(self) -> float:
        """Compute the AUC of a histogram.

        Scores in one bin count as ties, so it is exact where every score is an edge.
        """
        negatives, positives = self.classes
        return float(positives @ (np.cumsum(negatives) - negatives / 2) / self.totals.prod())

    def means(self) -> dict[str, float]:
        if self.counts[2] or not self.totals.any():
            return {}
        logloss = self.loss / self.totals.sum()
        if not self.can_rank:
            return {"logloss": logloss}
        return {"logloss": logloss, "ne": logloss / self._entropy, "calibration": self.predicted.sum() / self.totals[1]}

    def influences(self, scores: Scores) -> Floats:
        """Measure how far each row moves each metric, as [INFLUENCED, rows].

        The root of their summed squares is its error.
        For AUC this is DeLong's method. Two models' influences are subtracted row by row, which pairs the comparison.
        """
        if not self.can_rank:
            return np.zeros((len(INFLUENCED), len(scores.labels)))
        labels, means, totals, total = scores.labels, self.means(), self.totals, self.totals.sum()
        below = (np.cumsum(self.classes, axis=1) - self.classes / 2) / totals[:, None]
        ranked_rightly = np.stack([1 - below[1], below[0]])
        by_bin = (ranked_rightly - self.auc) / totals[:, None]
        on_loss = (_losses(scores) - means["logloss"]) / total
        on_entropy = np.log(totals[0] / totals[1]) * (labels - totals[1] / total) / total
        on_ne = (on_loss - means["ne"] * on_entropy) / self._entropy
        on_calibration = (scores.values - means["calibration"] * labels) / totals[1]
        on_auc = by_bin[labels, bins_of(self.edges, scores.values)]
        return np.asarray(scores.weights * np.stack([on_auc, on_loss, on_ne, on_calibration]))

    def curves(self) -> Curves:
        rates = np.cumsum(self.classes[:, ::-1], axis=1) / self.totals[:, None]
        weights = self.classes.sum(axis=0)
        tenths = np.minimum(9, (10 * (np.cumsum(weights) - weights / 2) / weights.sum()).astype(np.int64))
        size, predicted, observed = (np.bincount(tenths, each) for each in (weights, self.predicted, self.classes[1]))
        return Curves(
            roc=[(0, 0), *rates.T[::4].round(4).tolist(), (1, 1)],
            calibration=(np.stack([predicted, observed])[:, size > 0] / size[size > 0]).T.tolist(),
        )

    @property
    def _entropy(self) -> float:
        shares = self.totals / self.totals.sum()
        return float(-shares @ np.log(shares))


def _losses(scores: Scores) -> Floats:
    values = np.clip(scores.values.astype(np.float64), SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    return np.asarray(-np.log(np.where(scores.labels == 1, values, 1 - values)))
