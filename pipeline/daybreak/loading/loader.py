"""Load one rank's part of every batch, following the shard plan and reading ahead."""

import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.features.schema import Schema
from daybreak.loading.readers import Reader, RowGroup, read_with_arrow
from daybreak.loading.shards import GroupSlice, ShardPlan


class RowBatch(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def rows(self, start: int, stop: int) -> Self: ...

    def reordered(self, order: NDArray[np.int64]) -> Self: ...


B = TypeVar("B", bound=RowBatch)


class BatchLayout(Protocol[B]):
    def of(self, table: pa.Table) -> B: ...

    def empty(self) -> B: ...

    def joined(self, batches: Sequence[B]) -> B: ...


def reader_for(name: str, records: Schema | None = None, float_labels: Sequence[str] = ()) -> Reader:
    """Choose the reader of examples. The last two are for examples in TFRecord, which does not describe itself."""
    if records:
        from daybreak.loading.tfrecord_reader import read_tfrecords

        return partial(read_tfrecords, schema=records, float_labels=float_labels)
    if name == "petastorm":
        from daybreak.loading.petastorm_reader import read_with_petastorm

        return read_with_petastorm
    return read_with_arrow


@dataclass(frozen=True)
class Loader(Generic[B]):
    plan: ShardPlan
    groups: Sequence[RowGroup]
    layout: BatchLayout[B]
    reader: Reader
    seed: int | None
    """None keeps the stored order."""
    prefetch_bytes: int

    def batches(self, rank: int, ranks: int, epoch: int, first_step: int = 0) -> Iterator[B]:
        """Yield a batch for each step. It is empty where this rank's lanes have nothing to give."""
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

    def _schedule(self, lanes: range, epoch: int, first_step: int) -> list[tuple[GroupSlice, int]]:
        """Order the lanes' pieces as `batches` comes to need them, each with the rows already used."""
        needs = []
        for lane in lanes:
            pieces, given, used = list(self.plan.pieces(lane)), 0, self.plan.taken(lane, first_step)
            for index in self._order(len(pieces), epoch, lane):
                piece, skipped = pieces[index], max(0, used - given)
                if skipped < piece.stop - piece.start:
                    needs.append((self.plan.step_of(lane, given + skipped), lane, given, piece, skipped))
                given += piece.stop - piece.start
        return [(piece, skipped) for *_, piece, skipped in sorted(needs)]

    def _read(self, pieces: list[tuple[GroupSlice, int]], epoch: int) -> Iterator[B]:
        """Encode has shuffled the rows for the first epoch; later ones shuffle each piece again.

        A group that several lanes share is read once, and kept until the last of them has had its piece.
        """
        uses, kept = Counter(piece.group for piece, _ in pieces), dict[int, pa.Table]()
        tables = self.reader([self.groups[group] for group in uses])
        for piece, skipped in pieces:
            table = kept.pop(piece.group) if piece.group in kept else next(tables)
            uses[piece.group] -= 1
            if uses[piece.group]:
                kept[piece.group] = table
            batch = self.layout.of(table[piece.start : piece.stop])
            if epoch:
                batch = batch.reordered(self._order(batch.size, epoch, *piece))
            yield batch.rows(skipped, batch.size)

    def _order(self, count: int, *place: int) -> NDArray[np.int64]:
        return np.arange(count) if self.seed is None else np.random.default_rng([self.seed, *place]).permutation(count)


def prefetched(batches: Iterator[B], max_bytes: int) -> Generator[B]:
    """Read batches ahead, in a thread.

    The reader waits while this much is queued, so at most one batch more is ever held. Its errors arrive in turn.
    """
    queue: deque[B | BaseException | None] = deque()
    changed = threading.Condition()
    held_bytes, is_closed = 0, False

    def put(item: B | BaseException | None) -> None:
        nonlocal held_bytes
        with changed:
            queue.append(item)
            held_bytes += 0 if item is None or isinstance(item, BaseException) else item.nbytes
            changed.notify_all()
            changed.wait_for(lambda: held_bytes < max_bytes or is_closed)

    def read() -> None:
        try:
            for batch in batches:
                put(batch)
                if is_closed:
                    return
            put(None)
        except BaseException as error:
            put(error)

    def take() -> B | None:
        nonlocal held_bytes
        with changed:
            changed.wait_for(lambda: queue)
            item = queue.popleft()
            if isinstance(item, BaseException):
                raise item
            held_bytes -= 0 if item is None else item.nbytes
            changed.notify_all()
            return item

    threading.Thread(target=read, name="prefetch", daemon=True).start()
    try:
        while (batch := take()) is not None:
            yield batch
    finally:
        with changed:
            is_closed = True
            changed.notify_all()
