"""One model's scores on one segment, summed in quantile bins. It gives the mean metrics, the errors and the curves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import kl_div

from daybreak.evaluation.metrics import Curves
from daybreak.evaluation.segments import Floats, Integers, Scores
from daybreak.tasks.metrics import BINARY, NUMBER, Scorecard

EDGES, AMOUNT_EDGES = 256, 32
SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)
SMALLEST_AMOUNT = float(np.finfo(np.float32).tiny)
FLOOR_SHARE = 0.01
"""A linear model may predict 0 or less, which has no deviance. That counts as this share of the mean label."""

Edges = NDArray[np.floating]


def quantiles(count: int, *values: Edges) -> Edges:
    """Pick so many of the values, or up to twice that, evenly by rank."""
    ordered = np.sort(np.concatenate(values))
    return np.unique(ordered[np.isfinite(ordered)][:: max(1, len(ordered) // count)])


def bins_of(edges: Edges, values: NDArray[np.floating]) -> Integers:
    """Find each value's bin. Each edge has a bin to itself, so that a much repeated value ties with nothing else."""
    below = np.searchsorted(edges, values)
    return np.asarray(2 * below + (np.append(edges, np.nan)[below] == values))


def group_covariance(influences: Floats, groups: Integers) -> float:
    """Sum the products of the influences of rows that share a group: what their likeness adds to a variance."""
    return float(np.square(np.bincount(groups, influences)).sum() - np.square(influences).sum())


class Grid(NamedTuple):
    """The edges of a histogram's bins. Histograms on one grid can be added."""

    scores: Edges
    amounts: Edges
    """Of the labels above 0, however few those are."""
    sums: Floats
    """The weight, and weight times label."""

    @classmethod
    def of(cls, scores: Scores) -> "Grid":
        amounts = scores.labels[scores.labels > 0] if scores.metrics.is_amount else np.zeros(0)
        sums = np.array([scores.weights.sum(), (scores.weights * scores.labels).sum()])
        return cls(quantiles(EDGES, scores.values), quantiles(AMOUNT_EDGES, amounts), sums)

    def merged(self, other: "Grid") -> "Grid":
        scores, amounts = (
            quantiles(EDGES, self.scores, other.scores),
            quantiles(AMOUNT_EDGES, self.amounts, other.amounts),
        )
        return Grid(scores, amounts, self.sums + other.sums)


@dataclass(frozen=True)
class Histogram(ABC):
    """Rows by the class of their label and the bin of their score. Each kind of task has a subclass."""

    metrics: ClassVar[Scorecard]

    grid: Grid
    classes: Floats
    """[classes, bins]: weight. The classes are in the order of their labels."""
    predicted: Floats
    """[bins]: weight times score."""
    observed: Floats
    """[bins]: weight times label."""
    losses: Floats
    """The weighted sums of what `_losses` gives."""
    counts: Integers
    """Rows; rows with a label above 0; scores that are not numbers."""

    @staticmethod
    def of(scores: Scores, grid: Grid | None = None) -> "Histogram":
        """Count some rows. Without a grid they are taken to be all, and get the finest that is affordable."""
        kind = _KINDS[scores.metrics]
        grid, (labels, weights, values, _) = grid or kind._finest_grid(scores), scores
        size, bins, classes = 2 * len(grid.scores) + 1, bins_of(grid.scores, values), len(kind._is_mixed(grid))
        cells = np.bincount(kind._classes_of(grid, labels) * size + bins, weights, classes * size).astype(np.float64)
        predicted, observed = (np.bincount(bins, weights * each, size).astype(np.float64) for each in (values, labels))
        counts = np.array([len(bins), np.count_nonzero(labels), np.count_nonzero(~np.isfinite(values))])
        with np.errstate(invalid="ignore"):  # from scores that are not numbers, which are counted
            losses = (kind._losses(grid, labels, values) * weights).sum(axis=1)
        return kind(grid, cells.reshape(classes, size), predicted, observed, losses, counts)

    def __add__(self, other: Self) -> Self:
        parts = ("classes", "predicted", "observed", "losses", "counts")
        return replace(self, **{part: getattr(self, part) + getattr(other, part) for part in parts})

    @property
    def totals(self) -> Floats:
        return np.asarray(self.classes.sum(axis=1))

    @property
    def can_rank(self) -> bool:
        return bool(np.count_nonzero(self.totals) > 1 and not self.counts[2])

    def measure(self) -> dict[str, float]:
        """Compute the metrics that these rows have. In the ranking, scores in one bin count as ties."""
        if self.counts[2] or not self.totals.any():
            return {}
        ranking, plain_loss, loss, calibration = self.metrics.with_errors
        found = {plain_loss: self._plain_loss}
        if self.can_rank:
            found[ranking] = float((self.classes * self._ranked_rightly()).sum() / (self.totals @ self._rivals()))
            found[loss] = self.losses[0] / self.totals.sum() / self._loss_of_the_mean
            found[calibration] = self.predicted.sum() / self.observed.sum()
        return found

    def influences(self, scores: Scores) -> Floats:
        """Measure how far each row moves each metric, as [metrics.with_errors, rows].

        The root of their summed squares is its error. For the ranking this is DeLong's method.
        Two models' influences are subtracted row by row, which pairs the comparison.
        """
        labels, weights, values, _ = scores
        if not self.can_rank:
            return np.zeros((len(self.metrics.with_errors), len(labels)))
        ranking, _, loss, calibration = map(self.measure().__getitem__, self.metrics.with_errors)
        total, rivals, losses = self.totals.sum(), self._rivals(), self._losses(self.grid, labels, values)
        by_cell = 2 * (self._ranked_rightly() - ranking * rivals[:, None]) / (self.totals @ rivals)
        on_ranking = by_cell[self._classes_of(self.grid, labels), bins_of(self.grid.scores, values)]
        of_the_mean = self._losses(self.grid, labels, np.array(self._mean))[0]
        on_loss = (losses[0] - loss * of_the_mean) / (total * self._loss_of_the_mean)
        on_calibration = (values - calibration * labels) / self.observed.sum()
        return np.asarray(weights * np.stack([on_ranking, self._on_plain_loss(losses), on_loss, on_calibration]))

    def curves(self) -> Curves:
        weights = self.classes.sum(axis=0)
        axes = np.stack([weights, self.observed]) if self.metrics.is_amount else self.classes
        rates = np.cumsum(axes[:, ::-1], axis=1) / axes.sum(axis=1, keepdims=True)
        tenths = np.minimum(9, (10 * (np.cumsum(weights) - weights / 2) / weights.sum()).astype(np.int64))
        size, predicted, observed = (np.bincount(tenths, each) for each in (weights, self.predicted, self.observed))
        return Curves(
            roc=[(0, 0), *rates.T[::4].round(4).tolist(), (1, 1)],
            calibration=(np.stack([predicted, observed])[:, size > 0] / size[size > 0]).T.tolist(),
        )

    def _rivals(self) -> Floats:
        """Give, for a row of each class, the weight of the rows whose label differs from its own."""
        return np.asarray(self.totals.sum() - self.totals * ~self._is_mixed(self.grid))

    def _ranked_rightly(self) -> Floats:
        """Give, for a row in each cell, the weight of its rivals that the scores put on the right side of it.

        A tie counts half, and so does a rival of its own class.
        """
        below = np.cumsum(self.classes, axis=1) - self.classes / 2
        above = self.totals[:, None] - below
        lesser, greater = np.cumsum(below, axis=0) - below, above.sum(axis=0) - np.cumsum(above, axis=0)
        return np.asarray(lesser + greater + (self._is_mixed(self.grid) * self.totals / 2)[:, None])

    @property
    def _mean(self) -> float:
        return float(self.observed.sum() / self.totals.sum())

    @staticmethod
    @abstractmethod
    def _finest_grid(scores: Scores) -> Grid: ...

    @staticmethod
    @abstractmethod
    def _classes_of(grid: Grid, labels: Floats) -> Integers: ...

    @staticmethod
    @abstractmethod
    def _is_mixed(grid: Grid) -> NDArray[np.bool_]:
        """Tell for each class whether it holds different labels."""

    @staticmethod
    @abstractmethod
    def _losses(grid: Grid, labels: Floats, values: NDArray[np.floating]) -> Floats:
        """Compute [terms, rows]: each row's loss in training, and then any others that the metrics need."""

    @property
    @abstractmethod
    def _loss_of_the_mean(self) -> float: ...

    @property
    @abstractmethod
    def _plain_loss(self) -> float: ...

    @abstractmethod
    def _on_plain_loss(self, losses: Floats) -> Floats:
        """Give the influence on it of rows that have these losses."""


class _BinaryHistogram(Histogram):
    """The two classes are the negatives and the positives."""

    metrics = BINARY

    @staticmethod
    def _finest_grid(scores: Scores) -> Grid:
        """Give every score a bin of its own, so that the AUC is exact."""
        return Grid.of(scores)._replace(scores=np.unique(scores.values[np.isfinite(scores.values)]))

    @staticmethod
    def _classes_of(grid: Grid, labels: Floats) -> Integers:
        return labels.astype(np.int64)

    @staticmethod
    def _is_mixed(grid: Grid) -> NDArray[np.bool_]:
        return np.zeros(2, np.bool_)

    @staticmethod
    def _losses(grid: Grid, labels: Floats, values: NDArray[np.floating]) -> Floats:
        clipped = np.clip(values.astype(np.float64), SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        return np.asarray(-np.log(np.where(labels == 1, clipped, 1 - clipped))[None])

    @property
    def _loss_of_the_mean(self) -> float:
        shares = self.totals / self.totals.sum()
        return float(-shares @ np.log(shares))

    @property
    def _plain_loss(self) -> float:
        return float(self.losses[0] / self.totals.sum())

    def _on_plain_loss(self, losses: Floats) -> Floats:
        return np.asarray((losses[0] - self._plain_loss) / self.totals.sum())


class _NumberHistogram(Histogram):
    """The first class is the rows of 0, and the others are the bins of the amounts."""

    metrics = NUMBER

    @staticmethod
    def _finest_grid(scores: Scores) -> Grid:
        return Grid.of(scores)

    @staticmethod
    def _classes_of(grid: Grid, labels: Floats) -> Integers:
        return np.where(labels > 0, 1 + bins_of(grid.amounts, labels), 0)

    @staticmethod
    def _is_mixed(grid: Grid) -> NDArray[np.bool_]:
        return np.tile([False, True], len(grid.amounts) + 1)

    @staticmethod
    def _losses(grid: Grid, labels: Floats, values: NDArray[np.floating]) -> Floats:
        """Compute half of Poisson's deviance, the squared error, and half the deviance of predicting 1."""
        weight, total = grid.sums
        means = np.where(values > 0, values.astype(np.float64), FLOOR_SHARE * total / (weight or 1) or SMALLEST_AMOUNT)
        return np.stack([kl_div(labels, means), np.square(labels - values), kl_div(labels, 1)])

    @property
    def _loss_of_the_mean(self) -> float:
        """Deviances add up as squares do: that from any constant is that from the mean, plus the mean's own."""
        return max(float(self.losses[2] / self.totals.sum() - kl_div(self._mean, 1)), SMALLEST_AMOUNT)

    @property
    def _plain_loss(self) -> float:
        return float(np.sqrt(self.losses[1] / self.totals.sum()))

    def _on_plain_loss(self, losses: Floats) -> Floats:
        rmse = max(self._plain_loss, SMALLEST_AMOUNT)
        return np.asarray((losses[1] - rmse**2) / (2 * rmse * self.totals.sum()))


_KINDS: dict[Scorecard, type[Histogram]] = {BINARY: _BinaryHistogram, NUMBER: _NumberHistogram}
