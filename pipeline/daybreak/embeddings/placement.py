"""Where each embedding table lives, and how it lies in a rank's matrix: pure functions of sizes, ranks and memory."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daybreak.config.training import PlacementKind, TrainConfig
from daybreak.errors import PermanentError
from daybreak.record import Record

REPLICATED_BYTES = 32 << 20
"""A table up to this size, with its optimizer state, is cheaper to copy than to fetch from."""
NARROWEST_SLICE = 32
"""Below this width, a cut by columns sends more in ids than it saves."""
_SLOTS = {"sgd": 0, "momentum": 1, "adagrad": 1, "adam": 2, "global_adam": 2}
"""As in `optimizers`, which needs TensorFlow."""


class Placement(Record):
    table: str
    rows: int
    kind: PlacementKind
    owners: tuple[int, ...]
    """The ranks that hold it; for a cut by columns, one for each slice."""
    in_host_memory: bool = False

    def share(self, row_bytes: int) -> int:
        """Count the bytes on each owner."""
        return -(-self.rows * row_bytes // (1 if self.kind == "replicated" else len(self.owners)))


def plan_tables(
    rows: Mapping[str, int],
    width: int,
    ranks: int,
    *,
    row_bytes: int | None = None,
    memory_bytes: int | None = None,
    placement: Mapping[str, PlacementKind] | None = None,
    host_tables: Sequence[str] = (),
) -> list[Placement]:
    """Small tables are replicated. The others go, largest first, whole onto the lightest rank, unless that would
    load it past an even share; those are cut. Names in `placement` and `host_tables` may be patterns.

    `row_bytes` includes optimizer state. Where a rank's tables exceed `memory_bytes`, the largest go to host memory.
    """
    row_bytes, wishes = row_bytes or 4 * width, placement or {}
    _require_matches([*wishes, *host_tables], rows)
    small = min(REPLICATED_BYTES, memory_bytes // (4 * len(rows) or 1)) if memory_bytes else REPLICATED_BYTES
    even_share = sum(size for count in rows.values() if (size := count * row_bytes) > small) / ranks
    loads, planned = [0] * ranks, {}
    for table in sorted(rows, key=lambda name: (-rows[name], name)):
        size, by_load = rows[table] * row_bytes, sorted(range(ranks), key=lambda rank: loads[rank])
        chosen = "replicated" if size <= small or ranks == 1 else _kind(min(loads) + size, even_share, width, ranks)
        kind = wishes.get(table) or next((wishes[each] for each in wishes if fnmatchcase(table, each)), chosen)
        owners = {"whole": by_load[:1], "columns": sorted(by_load[: slice_count(width, ranks)])}.get(kind, range(ranks))
        in_host = any(fnmatchcase(table, pattern) for pattern in host_tables)
        planned[table] = Placement(
            table=table, rows=rows[table], kind=kind, owners=tuple(owners), in_host_memory=in_host
        )
        for rank in owners if kind != "replicated" else ():
            loads[rank] += planned[table].share(row_bytes)
    return _within_memory([planned[table] for table in rows], ranks, row_bytes, memory_bytes)


def plan_for(config: TrainConfig, ranks: int, rows: Mapping[str, int], width: int) -> list[Placement]:
    return plan_tables(
        rows,
        width,
        ranks,
        row_bytes=bytes_per_row(config, width),
        memory_bytes=config.table_memory_mb and config.table_memory_mb << 20,
        placement=config.placement,
        host_tables=config.host_tables,
    )


def bytes_per_row(config: TrainConfig, width: int) -> int:
    """Count the bytes of an embedding, with its optimizer state."""
    if config.fixed_penalty:
        return 8 * width
    return 4 * (width + 1 if config.optimizer == "rowwise_adagrad" else width * (1 + _SLOTS[config.optimizer]))


def slice_count(width: int, ranks: int) -> int:
    """Choose how many column slices a table gets. Slices are equally wide, so that they can be fused."""
    return max(count for count in range(1, ranks + 1) if width % count == 0)


def describe_plan(plan: Sequence[Placement], row_bytes: int) -> list[str]:
    """Write a line for each table that is not simply replicated, and one for the rest."""
    how = {
        "replicated": "replicated on",
        "whole": "whole on",
        "columns": "cut by columns over",
        "rows": "cut by rows over",
    }
    plain = [each for each in plan if each.kind == "replicated" and not each.in_host_memory]
    lines = [
        f"Table {each.table}, {each.rows:,} rows: {how[each.kind]} rank{'s' * (len(each.owners) > 1)} "
        f"{', '.join(map(str, each.owners))}, {each.share(row_bytes) / 2**20:,.1f} MB each"
        f"{', in host memory' * each.in_host_memory}."
        for each in plan
        if each not in plain
    ]
    size = sum(each.share(row_bytes) for each in plain) / 2**20
    return lines + [f"Replicated tables, {size:,.1f} MB: {', '.join(each.table for each in plain)}."] * bool(plain)


def _kind(load_if_whole: int, even_share: float, width: int, ranks: int) -> PlacementKind:
    if load_if_whole <= 1.1 * even_share:
        return "whole"
    return "columns" if width % ranks == 0 and width // ranks >= NARROWEST_SLICE else "rows"


def _within_memory(plan: list[Placement], ranks: int, row_bytes: int, memory_bytes: int | None) -> list[Placement]:
    for rank in range(ranks) if memory_bytes else ():
        on_device = [each for each in plan if rank in each.owners and not each.in_host_memory]
        on_device.sort(key=lambda each: each.share(row_bytes))
        while sum(each.share(row_bytes) for each in on_device) > (memory_bytes or 0):
            largest = on_device.pop()
            plan[plan.index(largest)] = largest.model_copy(update={"in_host_memory": True})
    return plan


def _require_matches(patterns: Sequence[str], rows: Mapping[str, int]) -> None:
    for pattern in patterns:
        if not any(table == pattern or fnmatchcase(table, pattern) for table in rows):
            raise PermanentError(
                f"No embedding table matches {pattern!r}; the tables are {', '.join(rows)}. Correct train.placement "
                "or train.host_tables."
            )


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
    """Name a table's group. The tables of a group have the same width and device on every rank, and are fused."""
    kind = "sharded" if placement.kind in ("whole", "rows") else placement.kind
    return f"{kind}_host" if placement.in_host_memory else kind


def lay_out(group: Sequence[Placement], width: int, ranks: int) -> dict[str, list[Shard]]:
    """Lay out each table's shards, in the order of its owners."""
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
