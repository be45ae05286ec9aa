"""Logistic loss over weighted rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from daybreak.models.gdmix.design import Floats


class Targets(NamedTuple):
    labels: Floats
    weights: Floats

    def losses(self, logits: Floats) -> Floats:
        """As a function of the margin, so that a confident row's small loss keeps its digits."""
        margins = (2 * self.labels - 1) * logits
        return np.asarray(self.weights * (np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)))

    def slopes(self, logits: Floats) -> Floats:
        return np.asarray(self.weights * (expit(logits) - self.labels))

    def curvatures(self, logits: Floats) -> Floats:
        smaller = expit(-np.abs(logits))
        return np.asarray(self.weights * smaller * (1 - smaller))


def squared(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each entry."""
    return sparse.csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
