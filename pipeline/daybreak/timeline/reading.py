"""Read the rows that a portion names."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.hashing import Hashes, seeded
from daybreak.ingest.bookkeeping import TIME, Mask, origins_of
from daybreak.ingest.rows import read_clean
from daybreak.storage.location import Location
from daybreak.timeline.portions import Cutoff, Portion


def read_portion(
    work: Location, portion: Portion, names: Sequence[str] = (), text_as_dictionaries: bool = False
) -> pa.Table:
    rows = read_clean(work / portion.path, list(names), text_as_dictionaries)
    wanted = come_before(rows, portion.before) if portion.before else np.ones(len(rows), np.bool_)
    for cutoff in portion.not_before:
        wanted &= ~come_before(rows, cutoff)
    return rows if wanted.all() else rows.filter(wanted)


def come_before(rows: pa.Table, cutoff: Cutoff) -> Mask:
    times, hashes = places(rows, cutoff.seed)
    return np.asarray((times < cutoff.time) | ((times == cutoff.time) & (hashes < np.uint64(cutoff.hash))))


def places(rows: pa.Table, seed: int) -> tuple[NDArray[np.int64], Hashes]:
    return np.asarray(rows[TIME], dtype=np.int64), seeded(origins_of(rows), seed, "holdout")
