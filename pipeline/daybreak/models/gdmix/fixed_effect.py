"""The fixed effect: a regression by L-BFGS, with loss and gradient summed over the ranks."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize, sparse

from daybreak.distributed.collectives import ArrayCollectives
from daybreak.features.schema import Schema
from daybreak.models.gdmix.coefficients import NONE, Beliefs, Coefficients, merged
from daybreak.models.gdmix.coordinate import Kept, RowBlock, Spool
from daybreak.models.gdmix.design import Design, Floats
from daybreak.models.gdmix.solver import Targets, squared

GRADIENT_TOLERANCE = 1e-6
"""In units in which each coefficient's curvature is 1, so about this share of its standard deviation."""
LOSS_TOLERANCE = 1e-15

Objective = Callable[[Floats], tuple[float, Floats]]


class FixedCoordinate:
    def __init__(
        self,
        design: Design,
        schema: Schema,
        beliefs: Beliefs,
        collectives: ArrayCollectives,
        spool: Spool,
        targets: type[Targets],
        max_iterations: int,
    ) -> None:
        self._design, self._schema, self._beliefs, self._collectives, self._spool = (
            design,
            schema,
            beliefs,
            collectives,
            spool,
        )
        self._max_iterations, self._is_touched = max_iterations, np.zeros(design.width, np.bool_)
        self._blocks: list[tuple[Kept, bool]] = []
        self._targets, self.has_converged = targets, True

    def add(self, block: RowBlock) -> None:
        matrix = self._design.matrix(block.batch, self._schema)
        self._is_touched[matrix[block.weights > 0].indices] = True
        kept = self._spool.keep(matrix, block.batch.labels[:, 0].astype(np.float64), block.weights)
        self._blocks.append((kept, bool(block.weights.any())))

    def begin(self, start: Coefficients) -> None:
        """Find the columns that today's rows bear on, as only those are fitted."""
        self._keys = np.flatnonzero(self._collectives.total(self._is_touched))
        self._prior = self._beliefs.prior(self._keys)
        self._means, variances = start.at(np.arange(self._design.width))
        self._variances = variances[self._keys]

    def fit(self, offsets: Floats) -> None:
        first, basis = self._means[self._keys], self._basis(offsets)

        def objective(point: Floats) -> tuple[float, Floats]:
            self._collectives.tick()
            self._means[self._keys] = means = first + basis @ point
            loss, gradient = self._loss_and_gradient(offsets)
            gradient = gradient + self._prior.precisions * (means - self._prior.means)
            return loss + self._prior.penalties(means).sum(), basis.T @ gradient

        if len(self._keys):
            self._means[self._keys] = first + basis @ self._minimise(objective)
        self._variances = self._prior.variances_after(self._curvatures(offsets)[0])

    def scores(self) -> Floats:
        return np.concatenate([np.zeros(0), *(kept.load()[0] @ self._means for kept, _ in self._blocks)])

    def coefficients(self) -> Coefficients:
        fitted = Coefficients(self._keys, self._means[self._keys], self._variances)
        return merged([fitted, self._beliefs.inherited]) if self._collectives.rank == 0 else NONE

    def _minimise(self, objective: Objective) -> Floats:
        """Rank 0 decides and the others follow: hosts that round differently would not stop together."""

        def announced(point: Floats, is_last: bool) -> tuple[Floats, bool]:
            message = self._collectives.total(np.append(point, is_last))
            return message[:-1], bool(message[-1])

        def lead(point: Floats) -> tuple[float, Floats]:
            return objective(announced(point, False)[0])

        origin = np.zeros(len(self._keys))
        if self._collectives.rank == 0:
            options = {"maxiter": self._max_iterations, "gtol": GRADIENT_TOLERANCE, "ftol": LOSS_TOLERANCE}
            found = optimize.minimize(lead, origin, jac=True, method="L-BFGS-B", options=options)
            self.has_converged = found.nit < self._max_iterations
            return announced(found.x, True)[0]
        while not (message := announced(origin, False))[1]:
            objective(message[0])
        return message[0]

    def _loss_and_gradient(self, offsets: Floats) -> tuple[float, Floats]:
        loss, gradient = 0.0, np.zeros(self._design.width)
        for matrix, targets, logits in self._stream(offsets):
            loss += targets.losses(logits).sum()
            gradient += matrix.T @ targets.slopes(logits)
        sums = self._collectives.total(np.append(gradient[self._keys], loss))
        return sums[-1], sums[:-1]

    def _basis(self, offsets: Floats) -> sparse.csr_array:
        """Make a basis in which L-BFGS moves as if the features were centred and scaled.

        That puts rare and common ones on one footing.
        """
        diagonal, with_intercept = self._curvatures(offsets)
        variances, count = self._prior.variances_after(diagonal), len(self._keys)
        if not self._design.has_intercept or not count:
            return sparse.diags_array(np.sqrt(variances), format="csr")
        centres = np.append(0, with_intercept[1:] * variances[0])
        scales = np.sqrt(self._prior.variances_after(np.maximum(0, diagonal - centres * with_intercept)))
        shifts = sparse.csr_array((centres * scales, (np.zeros(count, np.int64), np.arange(count))), (count, count))
        return sparse.diags_array(scales, format="csr") - shifts

    def _curvatures(self, offsets: Floats) -> Floats:
        """Compute the rows' part of the Hessian: its diagonal, and the row of a constant."""
        sums = np.zeros((2, self._design.width))
        for matrix, targets, logits in self._stream(offsets):
            curvatures = targets.curvatures(logits)
            sums += [squared(matrix).T @ curvatures, matrix.T @ curvatures]
        return self._collectives.total(sums[:, self._keys])

    def _stream(self, offsets: Floats) -> Iterator[tuple[sparse.csr_array, Targets, Floats]]:
        stop = 0
        for kept, is_learnt in self._blocks:
            start, stop = stop, stop + kept.shape[0]
            if is_learnt:
                matrix, targets = kept.load()
                yield matrix, self._targets(*targets), offsets[start:stop] + matrix @ self._means
