"""Find where the holdout starts, and count rows. Spark's tasks read only the bookkeeping columns."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from operator import add

import numpy as np
from numpy.typing import NDArray

from daybreak.cluster import Cluster
from daybreak.config.judging import HoldoutConfig
from daybreak.hashing import mix, to_unit
from daybreak.ingest.bookkeeping import LABEL
from daybreak.storage.location import Location
from daybreak.timeline.portions import Cutoff, Portion
from daybreak.timeline.reading import places, read_portion
from daybreak.timeline.split import Boundary

SAMPLE_ROWS = 200_000
"""Up to this many rows a day the fraction is exact; above, it is right to about 0.002."""

_PLACE = np.dtype([("day", np.int64), ("time", np.int64), ("hash", np.uint64)])
Places = NDArray[np.void]


def newest_fraction(cluster: Cluster, work: Location, day: Sequence[Portion], config: HoldoutConfig) -> Boundary:
    rate = SAMPLE_ROWS / sum(portion.file_rows for portion in day)
    sample = _ordered(cluster.total(partial(_sample, work, config.seed, rate), day, np.append))
    return _boundary(sample[-max(1, round(config.fraction * len(sample)))], config.seed)


def with_enough_positives(
    cluster: Cluster, work: Location, usable: Sequence[Portion], boundary: Boundary, config: HoldoutConfig
) -> Boundary | None:
    """The boundary, moved back as far as `min_positives` needs. None where the usable rows have too few."""
    if not usable:
        return None
    wanted = config.min_positives
    task = partial(_newest_positives, work, config.seed, wanted)
    newest = cluster.total(task, usable, lambda first, second: _ordered(np.append(first, second))[-wanted:])
    return min(boundary, _boundary(newest[0], config.seed), key=_order) if len(newest) == wanted else None


def count_rows(cluster: Cluster, work: Location, portions: Sequence[Portion]) -> int:
    cut = [portion for portion in portions if portion.before or portion.not_before]
    whole = sum(portion.file_rows for portion in portions) - sum(portion.file_rows for portion in cut)
    return whole + (cluster.total(lambda portion: len(read_portion(work, portion)), cut, add) if cut else 0)


def _sample(work: Location, seed: int, rate: float, portion: Portion) -> Places:
    found, _ = _places(work, seed, portion)
    return found[to_unit(mix(found["hash"])) < rate]


def _newest_positives(work: Location, seed: int, count: int, portion: Portion) -> Places:
    found, labels = _places(work, seed, portion)
    return _ordered(found[labels == 1])[-count:]


def _places(work: Location, seed: int, portion: Portion) -> tuple[Places, NDArray[np.int8]]:
    rows = read_portion(work, portion)
    found = np.empty(len(rows), _PLACE)
    found["day"] = portion.day.toordinal()
    found["time"], found["hash"] = places(rows, seed)
    return found, np.asarray(rows[LABEL])


def _ordered(found: Places) -> Places:
    return found[np.lexsort((found["hash"], found["time"], found["day"]))]


def _boundary(place: np.void, seed: int) -> Boundary:
    cutoff = Cutoff(seed=seed, time=int(place["time"]), hash=int(place["hash"]))
    return Boundary(day=date.fromordinal(int(place["day"])), cutoff=cutoff)


def _order(boundary: Boundary) -> tuple[date, tuple[int, ...]]:
    return boundary.day, (boundary.cutoff.time, boundary.cutoff.hash) if boundary.cutoff else ()
