"""One rank's part of every batch, following the shard plan."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from daybreak.features.schema import Schema
from daybreak.loading.batch import Batch, batch_of, empty_batch, join_batches
from daybreak.loading.prefetch import prefetched
from daybreak.loading.readers import Reader, RowGroup
from daybreak.loading.shards import Piece, ShardPlan


@dataclass(frozen=True)
class Loader:
    plan: ShardPlan
    groups: Sequence[RowGroup]
    schema: Schema
    reader: Reader
    seed: int
    prefetch_bytes: int

    def batches(self, rank: int, ranks: int, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        """One batch for each step; it is empty where this rank's lanes have nothing to give."""
        lanes, nothing = self.plan.lanes_of(rank, ranks), empty_batch(self.schema)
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
                yield join_batches(parts)

    def _schedule(self, lanes: range, epoch: int, first_step: int) -> list[tuple[Piece, int]]:
        """The lanes' pieces, in the order in which `batches` comes to need them, each with the rows already used."""
        needs = []
        for lane in lanes:
            pieces, given, used = list(self.plan.pieces(lane)), 0, self.plan.taken(lane, first_step)
            for index in np.random.default_rng([self.seed, epoch, lane]).permutation(len(pieces)):
                piece, skipped = pieces[index], max(0, used - given)
                if skipped < piece.stop - piece.start:
                    needs.append((self.plan.step_of(lane, given + skipped), lane, given, piece, skipped))
                given += piece.stop - piece.start
        return [(piece, skipped) for *_, piece, skipped in sorted(needs)]

    def _read(self, pieces: list[tuple[Piece, int]], epoch: int) -> Iterator[Batch]:
        """Encode has shuffled the rows for the first epoch; later ones shuffle each piece again."""
        tables = self.reader([self.groups[piece.group] for piece, _ in pieces], self.schema)
        for (piece, skipped), table in zip(pieces, tables, strict=True):
            batch = batch_of(table[piece.start : piece.stop], self.schema)
            if epoch:
                batch = batch.reordered(np.random.default_rng([self.seed, epoch, *piece]).permutation(batch.size))
            yield batch.rows(skipped, batch.size)
