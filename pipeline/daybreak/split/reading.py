"""Read and count the rows of row ranges, and find where in them the holdout starts."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.config.gate import HoldoutConfig
from daybreak.hashing import Hashes, mix, seeded, to_unit
from daybreak.rows.clean import read_clean
from daybreak.rows.metadata import KEY, LABEL, TIME, Mask, label_column, origins_of
from daybreak.spark import Cluster
from daybreak.split.holdout import Boundary
from daybreak.split.row_ranges import Cutoff, RangeLabel, RowRange
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table


def read_range(
    work: Location, row_range: RowRange, names: Sequence[str] = (), text_as_dictionaries: bool = False
) -> pa.Table:
    """Read a range's rows, with the named columns, the row metadata and each task's label as the range has it."""
    is_cut = row_range.before or row_range.not_before or row_range.labels
    choose = partial(_in_range, row_range) if is_cut else None
    rows = read_clean(work / row_range.path, list(names), text_as_dictionaries, choose)
    if not row_range.labels:
        return rows
    labels = {label.column: _labels(work, rows, label, _shown(rows, label)) for label in row_range.labels}
    return pa.table({name: rows[name] for name in rows.column_names if not name.startswith(label_column(""))} | labels)


def _in_range(row_range: RowRange, rows: pa.Table) -> Mask:
    wanted = _come_after(rows, row_range.not_before)
    if row_range.before:
        wanted &= come_before(rows, row_range.before)
    if row_range.labels:
        wanted &= np.logical_or.reduce([_shown(rows, label) for label in row_range.labels])
    return wanted


def _shown(rows: pa.Table, label: RangeLabel) -> Mask:
    return _come_after(rows, label.not_before) & (label.state == "known")


def _labels(work: Location, rows: pa.Table, label: RangeLabel, shown: Mask) -> pa.Array | pa.ChunkedArray:
    """Give a task's labels where they are shown. A slow task's are found in the later conversion, by each row's key."""
    if label.files and shown.any():
        later = pa.concat_tables(read_table(work / path, [KEY, label.column]) for path in label.files)
        values = later[label.column].take(pc.index_in(rows[KEY], later[KEY].combine_chunks()))
    elif label.files is None and label.column in rows.column_names:
        values = rows[label.column]
    else:
        return pa.nulls(len(rows), pa.int8() if label.kind == "binary" else pa.float64())
    return values if shown.all() else pc.if_else(shown, values, None)


def _come_after(rows: pa.Table, cutoffs: Sequence[Cutoff]) -> Mask:
    wanted = np.ones(len(rows), np.bool_)
    for cutoff in cutoffs:
        wanted &= ~come_before(rows, cutoff)
    return wanted


def come_before(rows: pa.Table, cutoff: Cutoff) -> Mask:
    times, hashes = places(rows, cutoff.seed)
    by_hash = hashes < np.uint64(cutoff.hash)
    return np.asarray(by_hash if cutoff.time is None else (times < cutoff.time) | ((times == cutoff.time) & by_hash))


def places(rows: pa.Table, seed: int) -> tuple[NDArray[np.int64], Hashes]:
    return np.asarray(rows[TIME], dtype=np.int64), seeded(origins_of(rows), seed, "holdout")


SAMPLE_ROWS = 200_000
"""Up to this many rows a day the fraction is exact; above, it is right to about 0.002."""

_PLACE = np.dtype([("day", np.int64), ("time", np.int64), ("hash", np.uint64)])
Places = NDArray[np.void]


def newest_fraction(cluster: Cluster, work: Location, day: Sequence[RowRange], config: HoldoutConfig) -> Boundary:
    rate = SAMPLE_ROWS / sum(row_range.file_rows for row_range in day)
    sample = _ordered(cluster.total(partial(_sample, work, config.seed, rate), day, np.append))
    return _boundary(sample[-max(1, round(config.fraction * len(sample)))], config.seed)


def with_enough_positives(
    cluster: Cluster, work: Location, usable: Sequence[RowRange], boundary: Boundary, config: HoldoutConfig
) -> Boundary | None:
    """Move the boundary back as far as `min_positives` needs. None where the usable rows have too few."""
    if not usable:
        return None
    wanted = config.min_positives
    task = partial(_newest_positives, work, config.seed, wanted)
    newest = cluster.total(task, usable, lambda first, second: _ordered(np.append(first, second))[-wanted:])
    return min(boundary, _boundary(newest[0], config.seed), key=_order) if len(newest) == wanted else None


def count_rows(cluster: Cluster, work: Location, row_ranges: Sequence[RowRange]) -> int:
    cut = [row_range for row_range in row_ranges if row_range.is_cut]
    whole = sum(row_range.file_rows for row_range in row_ranges) - sum(row_range.file_rows for row_range in cut)
    return whole + (cluster.total(lambda row_range: len(read_range(work, row_range)), cut, add) if cut else 0)


def _sample(work: Location, seed: int, rate: float, row_range: RowRange) -> Places:
    found, _ = _places(work, seed, row_range)
    return found[to_unit(mix(found["hash"])) < rate]


def _newest_positives(work: Location, seed: int, count: int, row_range: RowRange) -> Places:
    found, labels = _places(work, seed, row_range)
    return _ordered(found[labels > 0])[-count:]


def _places(work: Location, seed: int, row_range: RowRange) -> tuple[Places, NDArray[np.float64]]:
    rows = read_range(work, row_range)
    found = np.empty(len(rows), _PLACE)
    found["day"] = row_range.day.toordinal()
    found["time"], found["hash"] = places(rows, seed)
    return found, np.asarray(rows[LABEL], np.float64)


def _ordered(found: Places) -> Places:
    return found[np.lexsort((found["hash"], found["time"], found["day"]))]


def _boundary(place: np.void, seed: int) -> Boundary:
    cutoff = Cutoff(seed=seed, time=int(place["time"]), hash=int(place["hash"]))
    return Boundary(day=date.fromordinal(int(place["day"])), cutoff=cutoff)


def _order(boundary: Boundary) -> tuple[date, tuple[int, ...]]:
    return boundary.day, (boundary.cutoff.time or 0, boundary.cutoff.hash) if boundary.cutoff else ()
