"""Columns that give the label away. Such a column is nearly always written after the outcome, so serving lacks it."""

import math

import numpy as np
from numpy.typing import NDArray

from daybreak.ingest.bookkeeping import Mask
from daybreak.starter.column import Column

LEAKING_AUC = 0.98
_BY_CHANCE = 1e-5


def find_leak(column: Column, positives: Mask) -> str | None:
    """Why the column is taken to give the label away, if it is."""
    rows, hits = len(positives), int(positives.sum())
    if math.comb(rows, min(hits, rows - hits, 50)) < 1 / _BY_CHANCE:  # so few rows can be told apart by luck
        return None
    scores = [_rate_in_other_half(column.codes, positives)]
    if column.numbers is not None:
        scores += [np.nan_to_num(sign * column.numbers, nan=gap) for sign in (1, -1) for gap in (-np.inf, np.inf)]
    if (auc := max(_auc(score, positives) for score in scores)) >= LEAKING_AUC:
        return f"gives the label away: alone it reaches an AUC of {auc:.3f}"
    for code in np.unique(column.codes[~positives][:1]):
        unusual = column.codes != code
        if positives[unusual].all() and (hits / rows) ** unusual.sum() < _BY_CHANCE:
            return f"gives the label away: the same on every negative row, it differs on {unusual.sum():,} others"
    return None


def _rate_in_other_half(codes: NDArray[np.int64], positives: Mask) -> NDArray[np.float64]:
    """No row sees its own label, or every rare id would look like a leak."""
    half = np.empty(len(codes), np.int64)
    half[np.argsort(positives, kind="stable")] = np.arange(len(codes)) % 2
    cells = 2 * codes + half
    size = 2 * int(codes.max()) + 2
    hits, rows = np.bincount(cells, positives, size), np.bincount(cells, minlength=size)
    return np.asarray((hits[cells ^ 1] + positives.mean()) / (rows[cells ^ 1] + 1))


def _auc(scores: NDArray[np.float64], positives: Mask) -> float:
    negatives = np.sort(scores[~positives])
    below = np.searchsorted(negatives, scores[positives], "left") + np.searchsorted(
        negatives, scores[positives], "right"
    )
    return float(below.mean() / 2 / len(negatives))
