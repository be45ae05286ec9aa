"""Put side by side the scores that several configs gave to the same days. A row is known by its day and its key."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from daybreak.evaluation.segments import GROUP, slice_column, task_column
from daybreak.hashing import Hashes, mix, positions_in_row
from daybreak.spark import Cluster
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table, write_table
from daybreak.tasks.task import AnyTask

SCORE, DAY = "score", "day"


def pair_scores(
    cluster: Cluster, scored: Sequence[Mapping[date, Sequence[Location]]], tasks: Sequence[AnyTask], folder: Location
) -> tuple[list[Location], float]:
    """Write files of the rows that every config has, with each one's `score` under its number and the slice `day`.

    `tasks` has each config's form of the one task that is paired. Rows without its label are left out.
    Returns the files with the share of the largest config's rows that they hold.
    """
    files = [(at, day, file) for at, by_day in enumerate(scored) for day in by_day for file in by_day[day]]
    shards = -(-len(files) // (4 * len(scored)))
    parts = cluster.shuffle(partial(_deal, tasks, shards), partial(_join, len(scored), folder), files, shards)
    shared, most = sum(rows for _, rows, _ in parts), np.sum([counts for _, _, counts in parts], axis=0).max()
    return [file for file, rows, _ in parts if rows], float(shared / most) if most else 1


def _deal(
    tasks: Sequence[AnyTask], shards: int, item: tuple[int, date, Location]
) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
    config, day, file = item
    table, task = read_table(file), tasks[config]
    own = {name: table[task_column(name, task)] for name in ("label", SCORE)}
    table = pa.table(own | {name: table[name] for name in table.column_names if name in ("key", "weight", GROUP)})
    table = table.filter(table["label"].is_valid())
    keys = mix(mix(np.asarray(table["key"]).view(np.uint64)) + np.uint64(day.toordinal()))
    table = table.drop_columns("key").append_column("key", pa.array(keys))
    table = table.append_column(slice_column(DAY), pa.repeat(str(day), len(table)))
    return ((shard, (config, table.filter(keys % np.uint64(shards) == shard))) for shard in range(shards))


def _join(
    configs: int, folder: Location, _: int, pieces: Iterable[tuple[int, pa.Table]]
) -> tuple[Location, int, list[int]]:
    """Write one shard's rows. Returns the file, its rows, and each config's."""
    by_config = defaultdict(list)
    for config, piece in pieces:
        by_config[config].append(piece)
    tables = [pa.concat_tables(by_config[config]).sort_by("key") for config in range(configs)]
    ids = [_row_ids(np.asarray(table["key"])) for table in tables]
    shared = reduce(partial(np.intersect1d, assume_unique=True), ids)
    tables = [table.filter(np.isin(own, shared)) for table, own in zip(tables, ids, strict=True)]
    columns = {name: tables[0][name] for name in tables[0].column_names if name != SCORE}
    file = folder / unique_name(".parquet")
    write_table(file, pa.table(columns | {str(at): table[SCORE] for at, table in enumerate(tables)}))
    return file, len(shared), list(map(len, ids))


def _row_ids(ordered_keys: Hashes) -> Hashes:
    """Tell apart identical rows of different files, which share a key."""
    return ordered_keys + positions_in_row(np.unique(ordered_keys, return_counts=True)[1]).astype(np.uint64)
