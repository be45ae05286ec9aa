"""Join side tables to rows without Spark."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.errors import PermanentError
from daybreak.ingest.parsing import ParseTask
from daybreak.ingest.plan import Join
from daybreak.rows.metadata import to_mask

MOST_TABLE_BYTES = 1 << 30
"""Of a side table that one process holds."""
_ROWS_AT_ONCE = 1 << 16


class IndexedTable:
    """A side table in memory, indexed by a 64-bit hash of its key. Arrow's own join would index it on every call."""

    def __init__(self, rows: pa.Table, keys: Sequence[str], origin: object) -> None:
        batches = rows.select(keys).to_batches(_ROWS_AT_ONCE)
        hashes = np.concatenate([np.zeros(0, np.int64), *(_hashes(batch.columns) for batch in batches)])
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]
        for at in np.flatnonzero(self._hashes[1:] == self._hashes[:-1])[:1]:
            shown = ", ".join(f"{key} {rows[key][self._order[at]].as_py()!r}" for key in keys)
            raise PermanentError(
                f"{origin} has {(hashes == self._hashes[at]).sum()} rows with {shown}; joining it would "
                "multiply rows. Remove the duplicates, or add a column to the join's key."
            )
        self.columns = {name: rows[name].combine_chunks() for name in rows.column_names if name not in keys}

    def find(self, keys: Sequence[pa.Array]) -> pa.Array:
        """Find each key's place in the columns; or null, where the table lacks it."""
        hashes = _hashes(keys)
        if not len(self._hashes):
            return pa.nulls(len(hashes), pa.int64())
        nearest = self._hashes[:-1].searchsorted(hashes)
        return pa.array(self._order[nearest], mask=self._hashes[nearest] != hashes)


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
    """Hash each row's key. Python's hash holds only within a process, and costs a request far less than NumPy's."""
    parts = (key.to_numpy(zero_copy_only=False) for key in keys)
    return np.fromiter(map(hash, zip(*parts, strict=True)), np.int64, len(keys[0]))
