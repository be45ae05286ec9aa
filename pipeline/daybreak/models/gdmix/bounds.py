"""Bounds on the rows that one entity learns from."""

import numpy as np
from numpy.typing import NDArray

from daybreak.config.effects import RandomEffect
from daybreak.hashing import positions_in_row
from daybreak.models.gdmix.design import Floats, Numbers


def bounded_weights(effect: RandomEffect, entities: Numbers, weights: Floats, has_model: NDArray[np.bool_]) -> Floats:
    """Rows are ordered by entity, and at random within each. A row that is left out gets weight 0."""
    learnt, bounded = np.flatnonzero(weights > 0), np.zeros(len(weights))
    counts = np.unique(entities[learnt], return_counts=True)[1]
    rows, most = np.repeat(counts, counts), effect.max_rows or len(weights)
    is_taken = (positions_in_row(counts) < most) & ((rows >= effect.min_rows) | has_model[learnt])
    bounded[learnt] = weights[learnt] * is_taken * np.maximum(1, rows / most)
    return bounded
