"""A group of tables as one matrix on each rank, so that a step makes one lookup and one update for all of them.

The matrices are only ever gathered from and scattered into: any other read would copy them whole.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.distributed.collectives import Peers
from daybreak.distributed.devices import on_gpu
from daybreak.embeddings.distinct_ids import distinct_keys, sums_by_place, take
from daybreak.embeddings.optimizers import Rule, Update, apply_whole, native_kernel
from daybreak.embeddings.placement import Placement, Shard, lay_out
from daybreak.native import operations as native


def partition(labels: tf.Tensor, count: int) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Find the positions that have each label, and where each position then stands among them all."""
    positions = tf.range(tf.size(labels, tf.int64))
    parts = tf.dynamic_partition(positions, tf.cast(labels, tf.int32), count)
    order = tf.concat(parts, 0)
    if on_gpu():  # `invert_permutation` is many times as fast, but runs on the host
        return parts, tf.scatter_nd(order[:, None], positions, tf.shape(positions, tf.int64))
    return parts, tf.math.invert_permutation(order)


def span_of(starts: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """Find for each number the last of the ascending starts that is not above it."""
    return tf.searchsorted(starts, numbers, side="right", out_type=tf.int64) - 1


class FusedTables:
    """Tables are numbered as in `group`. A key numbers their rows, one table after another."""

    def __init__(self, name: str, group: Sequence[Placement], width: int, peers: Peers, rule: Rule | None) -> None:
        self._name, self._width, self._peers, self._rule = name, width, peers, rule
        self.is_replicated, self._in_host = group[0].kind == "replicated", group[0].in_host_memory
        self._slices = len(group[0].owners) if group[0].kind == "columns" else 1
        layout = lay_out(group, width, peers.size)
        self.shards = [shard for shards in layout.values() for shard in shards if shard.rank == peers.rank]
        self._numbers = {table: number for number, table in enumerate(layout)}
        self._starts = np.cumsum([0, *(each.rows for each in group)])
        # For each table and each slice, or remainder of its id: the rank, and the offset there.
        padded = [[*shards, *shards[:1] * peers.size][: peers.size] for shards in layout.values()]
        self._owners = np.array([[shard.rank for shard in shards] for shards in padded], np.int64)
        self._offsets = np.array([[shard.offset for shard in shards] for shards in padded], np.int64)
        self._moduli = np.array([shards[0].rows.step for shards in padded], np.int64)
        rows, narrow = max(1, sum(len(shard.rows) for shard in self.shards)), width // self._slices
        self.shapes = [(rows, narrow)] + ([(rows, 1 if rule.is_row_wise else narrow)] * rule.slots if rule else [])
        self.variables: list[tf.Variable] = []
        """The matrix, and then the rule's state. The layer makes them."""

    def device(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = tf.device("/CPU:0") if self._in_host else nullcontext()
        return scope

    def lookup(self, keys: tf.Tensor, training: bool) -> tf.Tensor:
        """Look up n distinct keys, as [n, width]."""
        if self.is_replicated:
            return self._gather(keys, training)
        tables = span_of(self._starts, keys)
        ids, moduli = keys - tf.gather(self._starts, tables), tf.gather(self._moduli, tables)
        choices = (tables * self._peers.size + ids % moduli)[:, None] + np.arange(self._slices)
        rows = tf.reshape(tf.gather(self._offsets.ravel(), choices) + (ids // moduli)[:, None], [-1])
        by_owner, positions = partition(tf.reshape(tf.gather(self._owners.ravel(), choices), [-1]), self._peers.size)
        counts = tf.stack([tf.size(part) for part in by_owner])
        asked, asked_counts = self._peers.exchanged(
            tf.gather(rows, tf.concat(by_owner, 0)), counts, f"{self._name}_ids"
        )
        distinct, places = distinct_keys(asked, training)
        answers = self._answered(take(self._gather(distinct, training), places, training), asked_counts, counts)
        return tf.reshape(take(answers, positions, training), [-1, self._width])

    def total(self, gradient: tf.IndexedSlices) -> tf.IndexedSlices:
        """Sum the gradients over all ranks, with each row once. A sharded table's have already come to their owner."""
        if not self.is_replicated or self._peers.size == 1:
            return gradient
        rows, values = self._joined(gradient.indices, gradient.values, "gradients")
        rows, places = distinct_keys(rows, training=True)
        return tf.IndexedSlices(sums_by_place(values, places, tf.size(rows)), rows)

    def apply(self, total: tf.IndexedSlices, scale: tf.Tensor, rate: tf.Tensor, number: tf.Tensor) -> None:
        """Take a step along `scale` times the summed gradient."""
        assert self._rule
        rows, (matrix, *slots) = total.indices, self.variables
        if not self._rule.is_global and (kernel := native_kernel(self._rule, number)):
            native.update(*kernel, self.variables, rows, total.values, scale, rate)
            return
        gradient = total.values * scale
        with self.device():
            if self._rule.is_global:
                apply_whole(
                    self._rule, self.variables, tf.scatter_nd(rows[:, None], gradient, matrix.shape), rate, number
                )
                return
            state = [tf.gather(slot, rows) for slot in slots]
            descent, updated = self._rule.step(Update(gradient, state, number, partial(self._row_mean, rows)))
            moved = tf.gather(matrix, rows) - rate * descent  # with an update, several times as fast as scatter_sub
            for variable, values in zip(self.variables, [moved, *updated], strict=True):
                variable.scatter_update(tf.IndexedSlices(values, rows))

    def rewrite(self, rows: NDArray[np.int64], change: Callable[..., Sequence[tf.Tensor]]) -> None:
        """Replace these rows of this rank's matrix and state by a function of them."""
        with self.device():
            changed = change(*(tf.gather(variable, rows) for variable in self.variables))
            for variable, values in zip(self.variables, changed, strict=True):
                variable.scatter_update(tf.IndexedSlices(values, rows))

    def read(self, shard: Shard, rows: NDArray[np.int64], slot: int) -> NDArray[np.float32]:
        with self.device():
            return np.asarray(tf.gather(self.variables[slot], shard.places(rows)))

    def write(
        self, shard: Shard, rows: NDArray[np.int64], columns: range, values: NDArray[np.float32], slot: int
    ) -> None:
        """Store whatever of these rows and columns the shard holds. Row-wise state belongs to every slice."""
        start, stop = max(columns.start, shard.columns.start), min(columns.stop, shard.columns.stop)
        held = shard.holds(rows)
        if start >= stop or not held.any():
            return
        rows, block = rows[held], values[held]
        if columns != shard.columns and not (slot and self._rule and self._rule.is_row_wise):
            block, given = self.read(shard, rows, slot).copy(), block[:, start - columns.start : stop - columns.start]
            block[:, start - shard.columns.start : stop - shard.columns.start] = given
        with self.device():
            self.variables[slot].scatter_update(tf.IndexedSlices(block, shard.places(rows)))

    def _gather(self, rows: tf.Tensor, training: bool) -> tf.Tensor:
        with self.device():
            return (native.gather if training and native.are_usable() else tf.gather)(self.variables[0], rows)

    def _answered(self, vectors: tf.Tensor, counts: tf.Tensor, back_counts: tf.Tensor) -> tf.Tensor:
        def send(source: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            received = self._peers.exchanged(source, counts, f"{self._name}_vectors")[0]
            return received, lambda upstream: self._peers.exchanged(upstream, back_counts, f"{self._name}_gradients")[0]

        return tf.custom_gradient(send)(vectors)

    def _row_mean(self, rows: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        sums = tf.reduce_sum(values, 1, keepdims=True) / self._width
        if self._slices == 1:
            return sums
        offsets = np.array([shard.offset for shard in self.shards] or [0], np.int64)
        numbers = np.array([self._numbers[shard.table] for shard in self.shards] or [0], np.int64)
        shards = span_of(offsets, rows)
        keys = (rows - tf.gather(offsets, shards)) * len(self._numbers) + tf.gather(numbers, shards)
        all_keys, all_sums = self._joined(keys, sums, "squares")
        distinct, places = tf.unique(tf.concat([keys, all_keys], 0), tf.int64)
        totals = tf.math.unsorted_segment_sum(all_sums, places[tf.size(keys) :], tf.size(distinct))
        return tf.gather(totals, places[: tf.size(keys)])

    def _joined(self, keys: tf.Tensor, values: tf.Tensor, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Gather all ranks' keys and values, which travel together as int64, two values to a word."""
        width, pairs = values.shape[1], -(-values.shape[1] // 2)
        even = tf.pad(values, [[0, 0], [0, 1]]) if width % 2 else values
        words = tf.concat([keys[:, None], tf.bitcast(tf.reshape(even, [-1, pairs, 2]), tf.int64)], 1)
        words = self._peers.joined(words, f"{self._name}_{name}")
        return words[:, 0], tf.reshape(tf.bitcast(words[:, 1:], tf.float32), [-1, 2 * pairs])[:, :width]
