"""Join side tables to rows without Spark."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.errors import PermanentError
from daybreak.ingest.file_sample import tasks_of
from daybreak.ingest.parsing import ParseTask
from daybreak.ingest.plan import Join
from daybreak.rows.metadata import to_mask, with_column
from daybreak.rows.names import resolve
from daybreak.spark import InlineCluster

MOST_TABLE_BYTES = 1 << 30
"""Of a side table that one process holds."""
SMALL_BYTES = 32 << 20
"""Of one, as plain text, that each of Spark's tasks holds."""
_ROWS_AT_ONCE = 1 << 16


class IndexedTable:
    """A side table in memory, indexed by a 64-bit hash of its key. Arrow's own join would index it on every call."""

    def __init__(self, rows: pa.Table, keys: Sequence[str], origin: object, own_names: Sequence[str] = ()) -> None:
        """`own_names` are those that the keys have in the table's files, if they differ."""
        batches = rows.select(keys).to_batches(_ROWS_AT_ONCE)
        hashes = np.concatenate([np.zeros(0, np.int64), *(_hashes(batch.columns) for batch in batches)])
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]
        for at in np.flatnonzero(self._hashes[1:] == self._hashes[:-1])[:1]:
            values = (rows[key][self._order[at]].as_py() for key in keys)
            raise repeated_key(
                origin, (hashes == self._hashes[at]).sum(), dict(zip(own_names or keys, values, strict=True))
            )
        self.columns = {name: rows[name].combine_chunks() for name in rows.column_names if name not in keys}

    def find(self, keys: Sequence[pa.Array]) -> pa.Array:
        """Find each key's place in the columns; or null, where the table lacks it."""
        hashes = _hashes(keys)
        if not len(self._hashes):
            return pa.nulls(len(hashes), pa.int64())
        nearest = self._hashes[:-1].searchsorted(hashes)
        return pa.array(self._order[nearest], mask=self._hashes[nearest] != hashes)


def repeated_key(origin: object, count: int, key: Mapping[str, object]) -> PermanentError:
    shown = ", ".join(f"{name} {value!r}" for name, value in key.items())
    return PermanentError(
        f"{origin} has {count} rows with {shown}; joining it would multiply rows. Remove the duplicates, or add a "
        "column to the join's key."
    )


class SideTables:
    """The tables of some joins, in memory. Of their columns only the `wanted` are held, or else all."""

    def __init__(self, joins: Sequence[Join], wanted: Collection[str] | None = None) -> None:
        self._tables = [(list(join.keys), _indexed(join, join.added if wanted is None else wanted)) for join in joins]

    def joined(self, rows: pa.Table) -> pa.Table:
        """Add the tables' columns to parsed rows, as left joins do."""
        for keys, table in self._tables:
            places = table.find([rows[resolve(key, rows.column_names)] for key in keys])
            for name, values in table.columns.items():
                rows = with_column(rows, name, values.take(places))
        return rows


def _indexed(join: Join, wanted: Collection[str]) -> IndexedTable:
    names = [name for name in join.added if resolve(name, wanted)]
    tasks = tasks_of(InlineCluster(), join.file_sample)
    blocks = [block for task in tasks for block in read_side_table(join, names, task)]
    rows = pa.concat_tables([side_schema(join, names).empty_table(), *blocks])
    return IndexedTable(rows, list(join.keys), join.file_sample.files[0].location, list(join.keys.values()))


def is_small(join: Join) -> bool:
    return join.file_sample.plain_bytes <= SMALL_BYTES


def read_side_table(join: Join, names: Sequence[str], task: ParseTask) -> Iterator[pa.Table]:
    """Parse a part of a side table: its key and the named columns, under the names that they have in the logs."""
    wanted = join.keys | {name: join.added[name] for name in names}
    for block in join.parser.blocks(task):
        join.require_whole(task, block)
        has_key = reduce(pc.and_, (block[key].is_valid() for key in join.keys.values()))
        yield pa.table({name: block[theirs] for name, theirs in wanted.items()}).filter(to_mask(has_key))


def side_schema(join: Join, names: Sequence[str]) -> pa.Schema:
    wanted, types = join.keys | {name: join.added[name] for name in names}, join.parser.schema
    return pa.schema({name: types.field(theirs).type for name, theirs in wanted.items()})


def _hashes(keys: Sequence[pa.Array | pa.ChunkedArray]) -> NDArray[np.int64]:
    """Hash each row's key. Python's hash holds only within a process, and costs a request far less than NumPy's.

    It is given bytes, as it hashes text by its form in memory, which "ab" shares with U+6261.
    """
    parts = (key.cast(pa.large_binary()).to_numpy(zero_copy_only=False) for key in keys)
    return np.fromiter(map(hash, zip(*parts, strict=True)), np.int64, len(keys[0]))
