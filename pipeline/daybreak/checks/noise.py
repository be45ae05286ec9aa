"""How far chance alone moves a statistic."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

Z = 4.0
"""Standard errors allowed. One comparison in 30,000 strays further, and a day makes a few hundred."""
NEVER_NONE = 10.4
"""Where this many events are expected, none at all is as rare as that."""
_SMALLEST_BURST = 5
_FEWEST_HOURS = 8
_MEDIAN_CHI_SQUARED = 0.455


def share_bounds(share: float, rows: float) -> tuple[float, float]:
    """Compute Wilson's interval for a share that was measured on this many rows."""
    weight = Z**2 / rows
    centre, radius = share + weight / 2, sqrt(weight * share * (1 - share) + weight**2 / 4)
    return max(0.0, (centre - radius) / (1 + weight)), min(1.0, (centre + radius) / (1 + weight))


def distance_noise(rows: float, other_rows: float, bins: int = 0) -> float:
    """Bound the distance between two samples of one distribution.

    Total variation over k bins averages at most sqrt(k / n) / 2; it, and Kolmogorov's distance, stray from their
    mean by a standard error of at most sqrt(1 / n) / 2. Here 1 / n is the sum of the two samples' reciprocals.
    """
    return (sqrt(bins) + Z) / 2 * sqrt(1 / rows + 1 / other_rows)


def burst_rows(rows_by_hour: NDArray[np.int64]) -> float:
    """Say how many rows count as one observation: 1, unless the hours are far more ragged than chance makes them.

    Rows that arrive b at a time give an hour's count b times the variance. Each hour is set against the mean of its
    two neighbours, so that the daily rise and fall is not taken for raggedness.
    """
    if np.count_nonzero(rows_by_hour) < _FEWEST_HOURS:
        return 1.0
    hours, around = rows_by_hour[1:-1], (rows_by_hour[:-2] + rows_by_hour[2:]) / 2
    variances = hours + around / 2
    ratios = (hours - around)[variances > 0] ** 2 / variances[variances > 0]
    burst = float(np.median(ratios)) / _MEDIAN_CHI_SQUARED
    return burst if burst >= _SMALLEST_BURST else 1.0
