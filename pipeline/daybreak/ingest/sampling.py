"""Each day's sample of clean rows and share of repeated rows: the statistics that `check` compares."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from daybreak.cluster import Cluster
from daybreak.hashing import Hashes, mix, to_unit
from daybreak.ingest.bookkeeping import COPY_BITS, KEY, LINE, keys_of
from daybreak.ingest.manifest import DayManifest
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table, write_table

SAMPLE_ROWS = 20_000
_ROWS_PER_TASK = 500_000

_Piece = tuple[pa.Table, Hashes]


def with_samples(cluster: Cluster, folder: Location, days: dict[str, DayManifest]) -> dict[str, DayManifest]:
    filled = [name for name, day in days.items() if day.rows.kept]
    sizes = [days[name].rows.kept for name in filled]
    parts = [
        (at, part.path) for at, name in enumerate(filled) for source in days[name].sources for part in source.parts
    ]
    count = min(len(parts), max(cluster.slots, sum(sizes) // _ROWS_PER_TASK))
    groups = [parts[first::count] for first in range(count)]
    results = cluster.shuffle(partial(_draw, folder, sizes), partial(_store, folder, sizes), groups, len(filled))
    return days | {name: days[name].model_copy(update=result) for name, result in zip(filled, results, strict=True)}


def _draw(folder: Location, sizes: list[int], parts: list[tuple[int, str]]) -> Iterator[tuple[int, _Piece]]:
    """Rows are drawn one by one; contents are drawn with all their copies, to count the distinct ones."""
    for day, path in parts:
        rows, rate = read_table(folder / path), SAMPLE_ROWS / sizes[day]
        keys = keys_of(rows)
        drawn = to_unit(mix(keys + mix(np.asarray(rows[LINE]).astype(np.uint64)))) < rate
        yield day, (rows.filter(drawn), np.unique(keys[to_unit(keys) < rate] >> COPY_BITS))


def _store(folder: Location, sizes: list[int], day: int, pieces: Iterable[_Piece]) -> dict[str, object]:
    tables, contents = zip(*pieces, strict=True)
    path = f"samples/{unique_name('.parquet')}"
    write_table(folder / path, pa.concat_tables(tables).sort_by(KEY))
    distinct = len(np.unique(np.concatenate(contents))) / min(SAMPLE_ROWS / sizes[day], 1)
    return {"sample": path, "duplicate_share": max(0.0, 1 - distinct / sizes[day])}
