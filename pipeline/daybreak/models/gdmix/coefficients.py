"""What a coordinate has learnt, and how that becomes the next run's prior."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daybreak.models.gdmix.design import INTERCEPT_COLUMN, Floats, Numbers

LEAST_PRECISION = 1e-12
"""A free intercept that has seen only one class has next to none."""


class Coefficients(NamedTuple):
    """Those that some row has borne on; the others are 0. A fixed effect is the model of entity 0."""

    keys: Numbers
    """entity * the design's width + column, ascending."""
    means: Floats
    variances: Floats

    def where(self, kept: NDArray[np.bool_] | Numbers) -> "Coefficients":
        return Coefficients(self.keys[kept], self.means[kept], self.variances[kept])

    def at(self, keys: Numbers) -> tuple[Floats, Floats]:
        """Means and variances; an absent one is 0, with an infinite variance."""
        means, variances = np.zeros(len(keys)), np.full(len(keys), np.inf)
        places = np.searchsorted(self.keys, keys)
        found = np.flatnonzero(places < len(self.keys))
        found = found[self.keys[places[found]] == keys[found]]
        means[found], variances[found] = self.means[places[found]], self.variances[places[found]]
        return means, variances


NONE = Coefficients(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def merged(parts: Iterable[Coefficients]) -> Coefficients:
    """Where a key is in several, the first stands."""
    whole = Coefficients(*map(np.concatenate, zip(NONE, *parts, strict=True)))
    return whole.where(np.unique(whole.keys, return_index=True)[1])


class Prior(NamedTuple):
    """An independent Gaussian for each coefficient. It adds precision / 2 * (w - mean)^2 to the loss."""

    means: Floats
    precisions: Floats

    def penalties(self, coefficients: Floats) -> Floats:
        return self.precisions / 2 * (coefficients - self.means) ** 2

    def where(self, kept: NDArray[np.bool_]) -> "Prior":
        return Prior(self.means[kept], self.precisions[kept])

    def variances_after(self, curvatures: Floats) -> Floats:
        """1 / diag(H), given the rows' part of that diagonal."""
        return 1 / np.maximum(self.precisions + curvatures, LEAST_PRECISION)


class Beliefs(NamedTuple):
    """What is known of a coordinate before this run's rows."""

    inherited: Coefficients
    width: int
    l2: float
    intercept_l2: float
    memory: float

    def prior(self, keys: Numbers) -> Prior:
        """The parent's precision includes the penalty. Only the rest of it, which rows gave, is ever forgotten."""
        means, variances = self.inherited.at(keys)
        penalties = np.where(keys % self.width == INTERCEPT_COLUMN, self.intercept_l2, self.l2)
        return Prior(means, penalties + self.memory * np.maximum(0, 1 / variances - penalties))
