"""Fit many entities' regressions at once.

Together they are one block-diagonal problem, so a product with its matrix serves them all. Each takes Newton steps,
found by conjugate gradients under a diagonal preconditioner, with a step length and a stopping point of its own. So
what an entity learns does not depend on which others are solved beside it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, xlogy

from daybreak.models.gdmix.coefficients import LEAST_PRECISION, Prior
from daybreak.models.gdmix.design import Floats, Numbers
from daybreak.tasks.task import LARGEST_LOGIT

Mask = NDArray[np.bool_]

TOLERANCE = 1e-10
"""An entity is done when a step promises to lower its objective by less than this share."""
RESIDUAL_SHARE = 1e-3
"""Of the squared residual, at which conjugate gradients stop."""
NEWTON_STEPS, GRADIENT_STEPS, HALVINGS = 100, 100, 40
SUFFICIENT_DECREASE = 1e-4


class Targets(NamedTuple):
    """The rows of a logistic regression."""

    labels: Floats
    weights: Floats

    def losses(self, logits: Floats) -> Floats:
        """Compute the losses from the margins, so that a confident row's small loss keeps its digits."""
        margins = (2 * self.labels - 1) * logits
        return np.asarray(self.weights * (np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)))

    def slopes(self, logits: Floats) -> Floats:
        return np.asarray(self.weights * (expit(logits) - self.labels))

    def curvatures(self, logits: Floats) -> Floats:
        smaller = expit(-np.abs(logits))
        return np.asarray(self.weights * smaller * (1 - smaller))


class LinearTargets(Targets):
    """The rows of a linear regression."""

    def losses(self, logits: Floats) -> Floats:
        return self.weights * (logits - self.labels) ** 2 / 2

    def slopes(self, logits: Floats) -> Floats:
        return self.weights * (logits - self.labels)

    def curvatures(self, logits: Floats) -> Floats:
        return self.weights


class PoissonTargets(Targets):
    """The rows of a Poisson regression. A line search may try any logit, so the exponential goes on as a line."""

    def losses(self, logits: Floats) -> Floats:
        means = self._means(logits) * (1 + np.maximum(logits - LARGEST_LOGIT, 0))
        return np.asarray(self.weights * (means - self.labels * (1 + logits) + xlogy(self.labels, self.labels)))

    def slopes(self, logits: Floats) -> Floats:
        return self.weights * (self._means(logits) - self.labels)

    def curvatures(self, logits: Floats) -> Floats:
        return self.weights * self._means(logits)

    def _means(self, logits: Floats) -> Floats:
        return np.asarray(np.exp(np.minimum(logits, LARGEST_LOGIT)))


def squared(matrix: sparse.csr_array) -> sparse.csr_array:
    """Square each entry."""
    return sparse.csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)


def blocks_for(matrix: sparse.csr_array, entities: Numbers) -> tuple[sparse.csr_array, Numbers]:
    """Give each row's entity columns of its own. Returns that matrix, and the key of each of its columns."""
    keys = np.repeat(entities, np.diff(matrix.indptr)) * matrix.shape[1] + matrix.indices
    keys, columns = np.unique(keys, return_inverse=True)
    shape, narrow = (matrix.shape[0], len(keys)), np.int32 if matrix.nnz < 2**31 else np.int64
    return sparse.csr_array((matrix.data, columns.astype(narrow), matrix.indptr.astype(narrow)), shape), keys


@dataclass(frozen=True)
class Entities:
    matrix: sparse.csr_array
    targets: Targets
    offsets: Floats
    prior: Prior
    row_owners: Numbers
    column_owners: Numbers
    """Owners are numbered from 0, below `count`."""
    count: int

    def solve(self, start: Floats, steps: int = NEWTON_STEPS) -> Floats:
        """Fit all the entities together. Once half are done, the others go on as a smaller problem."""
        means, is_open = start.copy(), np.ones(self.count, np.bool_)
        for taken in range(1, steps + 1):
            means, is_open = self._newton_step(means, is_open)
            if 2 * np.count_nonzero(is_open[self.row_owners]) <= len(self.row_owners):
                if (columns := is_open[self.column_owners]).any():
                    means[columns] = self._only(is_open).solve(means[columns], steps - taken)
                break
        return means

    def objectives(self, means: Floats, logits: Floats) -> Floats:
        losses = np.bincount(self.row_owners, self.targets.losses(logits), self.count)
        return losses + self._sums(self.prior.penalties(means))

    def logits(self, means: Floats) -> Floats:
        return np.asarray(self.offsets + self.matrix @ means)

    def curvatures(self, means: Floats) -> Floats:
        """Compute the rows' part of the Hessian's diagonal."""
        return np.asarray(self._squares @ self.targets.curvatures(self.logits(means)))

    @cached_property
    def _squares(self) -> sparse.csc_array:
        return squared(self.matrix).T

    def _sums(self, by_column: Floats) -> Floats:
        return np.asarray(np.bincount(self.column_owners, by_column, self.count), np.float64)

    def _newton_step(self, means: Floats, is_open: Mask) -> tuple[Floats, Mask]:
        logits = self.logits(means)
        gradient = self.matrix.T @ self.targets.slopes(logits) + self.prior.precisions * (means - self.prior.means)
        direction = self._direction(gradient * is_open[self.column_owners], self.targets.curvatures(logits))
        before, promise = self.objectives(means, logits), -self._sums(gradient * direction)
        is_open = promise > TOLERANCE * np.maximum(before, 1)
        lengths, shift = np.ones(self.count), self.matrix @ direction
        for _ in range(HALVINGS):
            moved = means + lengths[self.column_owners] * direction
            after = self.objectives(moved, logits + lengths[self.row_owners] * shift)
            if not (too_far := is_open & ~(after <= before - SUFFICIENT_DECREASE * lengths * promise)).any():
                break
            lengths[too_far] /= 2
        return np.where(too_far[self.column_owners], means, moved), is_open & ~too_far

    def _direction(self, gradient: Floats, curvatures: Floats) -> Floats:
        owners, transposed, precisions = self.column_owners, self.matrix.T, self.prior.precisions
        scales = 1 / np.maximum(self._squares @ curvatures + precisions, LEAST_PRECISION)
        direction, residual, search = np.zeros_like(gradient), -gradient, -gradient * scales
        size = self._sums(residual * search)
        enough = RESIDUAL_SHARE * size
        for _ in range(GRADIENT_STEPS):
            if not (is_open := size > enough).any():
                break
            product = transposed @ (curvatures * (self.matrix @ search)) + precisions * search
            lengths = _ratio(size, self._sums(search * product), is_open)[owners]
            direction += lengths * search
            residual -= lengths * product
            scaled = residual * scales
            size, earlier = self._sums(residual * scaled), size
            search = scaled + _ratio(size, earlier, is_open)[owners] * search
        return direction

    def _only(self, kept: Mask) -> "Entities":
        rows, columns, numbers = kept[self.row_owners], kept[self.column_owners], np.cumsum(kept) - 1
        return Entities(
            self.matrix[rows][:, columns],
            type(self.targets)(self.targets.labels[rows], self.targets.weights[rows]),
            self.offsets[rows],
            self.prior.where(columns),
            numbers[self.row_owners[rows]],
            numbers[self.column_owners[columns]],
            int(kept.sum()),
        )


def _ratio(above: Floats, below: Floats, wanted: Mask) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros_like(above), where=wanted & (below > 0)))
