"""One rank's part of every batch, following the shard plan."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from daybreak.loading.layout import B, Layout
from daybreak.loading.prefetch import prefetched
from daybreak.loading.readers import Reader, RowGroup
from daybreak.loading.shards import Piece, ShardPlan


@dataclass(frozen=True)
class Loader(Generic[B]):
    plan: ShardPlan
    groups: Sequence[RowGroup]
    layout: Layout[B]
    reader: Reader
    seed: int | None
    """None keeps the stored order."""
    prefetch_bytes: int

    def batches(self, rank: int, ranks: int, epoch: int, first_step: int = 0) -> Iterator[B]:
        """One batch for each step; it is empty where this rank's lanes have nothing to give."""
        lanes, nothing = self.plan.lanes_of(rank, ranks), self.layout.empty()
        current, used = dict.fromkeys(lanes, nothing), dict.fromkeys(lanes, 0)
        with closing(
            prefetched(self._read(self._schedule(lanes, epoch, first_step), epoch), self.prefetch_bytes)
        ) as arriving:
            for step in range(first_step, self.plan.steps):
                parts = [nothing]
                for lane in lanes:
                    wanted = self.plan.taken(lane, step + 1) - self.plan.taken(lane, step)
                    while wanted:
                        if used[lane] == current[lane].size:
                            current[lane], used[lane] = next(arriving), 0
                        parts.append(current[lane].rows(used[lane], used[lane] + wanted))
                        used[lane] += parts[-1].size
                        wanted -= parts[-1].size
                yield self.layout.joined(parts)

    def _schedule(self, lanes: range, epoch: int, first_step: int) -> list[tuple[Piece, int]]:
        """The lanes' pieces, in the order in which `batches` comes to need them, each with the rows already used."""
        needs = []
        for lane in lanes:
            pieces, given, used = list(self.plan.pieces(lane)), 0, self.plan.taken(lane, first_step)
            for index in self._order(len(pieces), epoch, lane):
                piece, skipped = pieces[index], max(0, used - given)
                if skipped < piece.stop - piece.start:
                    needs.append((self.plan.step_of(lane, given + skipped), lane, given, piece, skipped))
                given += piece.stop - piece.start
        return [(piece, skipped) for *_, piece, skipped in sorted(needs)]

    def _read(self, pieces: list[tuple[Piece, int]], epoch: int) -> Iterator[B]:
        """Encode has shuffled the rows for the first epoch; later ones shuffle each piece again."""
        tables = self.reader([self.groups[piece.group] for piece, _ in pieces])
        for (piece, skipped), table in zip(pieces, tables, strict=True):
            batch = self.layout.of(table[piece.start : piece.stop])
            if epoch:
                batch = batch.reordered(self._order(batch.size, epoch, *piece))
            yield batch.rows(skipped, batch.size)

    def _order(self, count: int, *place: int) -> NDArray[np.int64]:
        return np.arange(count) if self.seed is None else np.random.default_rng([self.seed, *place]).permutation(count)
