"""How the tables of one placement lie in each rank's fused matrix. It needs no TensorFlow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daybreak.models.placement import Placement


class Shard(NamedTuple):
    """The part of a table that one rank holds."""

    table: str
    rank: int
    rows: range
    columns: range
    offset: int
    """Of its first row in that rank's matrix."""

    def holds(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray(rows % self.rows.step == self.rows.start)

    def places(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.offset + rows // self.rows.step


def group_of(placement: Placement) -> str:
    """The tables of a group have the same width and device on every rank, and are fused."""
    kind = "sharded" if placement.kind in ("whole", "rows") else placement.kind
    return f"{kind}_host" if placement.in_host_memory else kind


def lay_out(group: Sequence[Placement], width: int, ranks: int) -> dict[str, list[Shard]]:
    """Each table's shards, in the order of its owners."""
    used, shards = [0] * ranks, dict[str, list[Shard]]()
    for each in group:
        shards[each.table] = []
        for index, rank in enumerate(each.owners):
            rows = range(index, each.rows, ranks) if each.kind == "rows" else range(each.rows)
            narrow = width // len(each.owners)
            columns = range(index * narrow, (index + 1) * narrow) if each.kind == "columns" else range(width)
            shards[each.table].append(Shard(each.table, rank, rows, columns, used[rank]))
            used[rank] += len(rows)
    return shards
