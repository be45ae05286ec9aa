"""The Keras layer whose embedding tables are spread over the ranks of a job."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import accumulate

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.distributed.collectives import Peers
from daybreak.embeddings.attention import attend
from daybreak.embeddings.distinct_ids import distinct_keys, take
from daybreak.embeddings.fused import FusedTables, partition, span_of
from daybreak.embeddings.inputs import ids_and_bags
from daybreak.embeddings.optimizers import Adam, Rule
from daybreak.embeddings.placement import Placement, Shard, group_of, plan_tables
from daybreak.features.schema import FIRST_ROW, Input, Schema
from daybreak.hashing import GOLDEN, Hashes, mix, seeded, to_unit
from daybreak.loading.batch import Bag

StandIn = Callable[["DistributedEmbeddings", tf.Tensor, Sequence[Bag]], tf.Tensor]


@dataclass(frozen=True)
class JobContext:
    """What a job decides for every layer that its model makes."""

    peers: Peers
    rule: Rule | None
    seed: int | None
    plan: Callable[[Mapping[str, int], int], list[Placement]]
    """Takes the tables' rows and their width."""
    layers: list["DistributedEmbeddings"] = field(default_factory=list)
    stand_in: StandIn | None = None
    """Where set, layers hold no tables, and ask it for the vectors of their ids and bags."""


JOB_CONTEXT: ContextVar[JobContext | None] = ContextVar("setting", default=None)


CHUNK_VALUES = 1 << 23
"""Tables are filled, saved and loaded in pieces of this many numbers."""
_LAZY_ADAM = Adam()


def chunks(rows: range, width: int) -> Iterator[range]:
    size = max(1, CHUNK_VALUES // width)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def numbers_in(rows: range) -> NDArray[np.int64]:
    return np.arange(rows.start, rows.stop, rows.step)


class DistributedEmbeddings(keras.layers.Layer):  # type: ignore[misc]
    """ids [batch, single-id features], and a Bag for each list feature -> [batch, features, width].

    Each rank gives its own rows, and all ranks call together. An id travels once from each rank, however often a batch
    has it. Call it with `training=True` under a gradient tape, and pass the gradients of `trainable_weights` to
    `apply_gradients`: they are summed over ranks. With `optimizer=None` it has no state to train with.

    In a model of `kind: custom`, call it once, on the model's dictionary of features. The job does the rest.
    """

    def __init__(
        self,
        schema: Schema,
        width: int,
        *,
        peers: Peers | None = None,
        plan: Sequence[Placement] | None = None,
        optimizer: Rule | None = _LAZY_ADAM,
        seed: int | None = 0,
        name: str = "embeddings",
    ) -> None:
        """Place the schema's tables on the ranks. With `seed=None` the tables are left at zero, to be loaded."""
        sizes = {each.name: each.rows for each in schema.tables}
        if job := JOB_CONTEXT.get():
            if peers or plan or optimizer is not _LAZY_ADAM or seed != 0:
                raise ValueError("The job sets peers, plan, optimizer and seed, from the config's train section.")
            peers, plan, optimizer, seed = job.peers, job.plan(sizes, width), job.rule, job.seed
            name += f"_{len(job.layers)}" * bool(job.layers)  # it names the collectives
            job.layers.append(self)
        super().__init__(name=name, dtype="float32")
        self.schema, self.width, self.peers, self.rule = schema, width, peers or Peers(), optimizer
        placed = plan_tables(sizes, width, self.peers.size) if plan is None else plan
        if {each.table: each.rows for each in placed} != sizes:
            raise ValueError(f"The plan is not for the schema's tables, which have these rows: {sizes}.")
        self.plan, self.calls = tuple(placed), 0
        self.is_bias = np.arange(width) == 0
        """Flags the columns that attention must not move. A network may keep biases in more than the first."""
        grouped = defaultdict(list)
        for each in placed:
            grouped[group_of(each)].append(each)
        self._stand_in = job.stand_in if job else None
        held = () if self._stand_in else grouped.items()
        self._groups = tuple(self._fuse(f"{name}_{key}", group) for key, group in held)
        # Keys number the rows of all tables, group by group.
        order = [each for group in grouped.values() for each in group]
        self._group_starts = np.cumsum([0, *(sum(each.rows for each in group) for group in grouped.values())])
        first = dict(zip([each.table for each in order], accumulate([0, *(each.rows for each in order)]), strict=False))
        self._first_ids = np.array([first[each.table or each.name] for each in schema.embedded], np.int64)
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.built = True
        if seed is not None:
            self._initialise(seed)

    def compute_output_spec(self, *_: object, **__: object) -> keras.KerasTensor:
        return keras.KerasTensor((None, len(self.schema.embedded), self.width))

    def call(self, ids: tf.Tensor, bags: Sequence[Bag] = (), training: bool = False) -> tf.Tensor:
        self.calls += 1
        if isinstance(ids, Mapping):
            ids, bags = ids_and_bags(self.schema, ids)
        count, singles = tf.shape(ids)[0], len(self.schema.single)
        if not self.plan:
            return tf.zeros([count, 0, self.width])
        keys = [tf.reshape(tf.cast(ids, tf.int64) + self._first_ids[:singles], [-1])]
        keys += [tf.cast(bag.ids, tf.int64) + first for bag, first in zip(bags, self._first_ids[singles:], strict=True)]
        vectors = self._stand_in(self, ids, bags) if self._stand_in else self._lookup(tf.concat(keys, 0), training)
        if not bags:
            return tf.reshape(vectors, [count, singles, self.width])
        vectors, *items = tf.split(vectors, tf.stack([tf.size(each) for each in keys]), num=len(keys))
        vectors = tf.reshape(vectors, [count, singles, self.width])
        pools = [self._pool(*each, vectors)[:, None] for each in zip(self.schema.bags, bags, items, strict=True)]
        return tf.concat([vectors, *pools], 1)

    def apply_gradients(self, gradients: Sequence[tf.IndexedSlices], learning_rate: float | tf.Tensor) -> None:
        self.apply_totals(self.total_gradients(gradients), learning_rate)

    def total_gradients(self, gradients: Sequence[tf.IndexedSlices]) -> list[tf.IndexedSlices]:
        return [group.total(gradient) for group, gradient in zip(self._groups, gradients, strict=True)]

    def squared_norm(self, totals: Sequence[tf.IndexedSlices]) -> tf.Tensor:
        """Compute the squared norm of all tables' gradients. Every rank gets the same bits."""
        copies = [self.peers.size if group.is_replicated else 1 for group in self._groups]
        squares = [tf.reduce_sum(tf.square(total.values)) / count for total, count in zip(totals, copies, strict=True)]
        return self.peers.total(tf.add_n([tf.zeros([]), *squares]), f"{self.name}_norm")

    def apply_totals(
        self,
        totals: Sequence[tf.IndexedSlices],
        rate: float | tf.Tensor,
        scale: float | tf.Tensor = 1.0,
        number: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Apply the summed gradients, and return the number of this step.

        The layer counts steps, unless its caller does.
        """
        number = tf.cast(self.steps.assign_add(1), tf.float32) if number is None else number
        for group, total in zip(self._groups, totals, strict=True):
            group.apply(total, scale, rate, number)
        return number

    def assign(
        self,
        table: str,
        rows: NDArray[np.int64],
        values: NDArray[np.float32],
        slot: int = 0,
        columns: range | None = None,
    ) -> None:
        """Set whatever of these rows this rank holds. Slots above 0 are the optimizer's state."""
        for group, shard in self.shards(table):
            group.write(shard, rows, columns or range(self.width), values, slot)

    def initial_rows(self, table: str, ids: Hashes, columns: range, seed: int) -> NDArray[np.float32]:
        """Draw the values that these ids start with. They depend on nothing else, so any rank draws the same."""
        starts, rows = seeded(ids, seed, f"embedding {table}"), np.empty((len(columns), len(ids)), np.float32)
        for index, column in enumerate(columns):
            uniform = 2 * to_unit(mix(starts + np.uint64(column * GOLDEN % 2**64))) - 1
            rows[index] = uniform * (self.rule or _LAZY_ADAM).initial_range(column)
        return rows.T

    def rewrite(self, change: Callable[..., Sequence[tf.Tensor]]) -> None:
        """Replace all values and their optimizer state by a function of them, which works element by element."""
        for group in self._groups:
            for chunk in chunks(range(group.shapes[0][0]), self.width):
                group.rewrite(numbers_in(chunk), change)

    def shards(self, table: str | None = None) -> list[tuple[FusedTables, Shard]]:
        """The shards that this rank holds."""
        return [(group, shard) for group in self._groups for shard in group.shards if table in (None, shard.table)]

    def _fuse(self, name: str, placements: Sequence[Placement]) -> FusedTables:
        group = FusedTables(name, placements, self.width, self.peers, self.rule)
        with group.device():
            for slot, shape in enumerate(group.shapes):
                weight = self.add_weight(shape=shape, initializer="zeros", trainable=not slot, name=f"{name}_{slot}")
                group.variables.append(weight.value)
        return group

    def _initialise(self, seed: int) -> None:
        """Rows for missing and unseen values stay at zero, harmless until they are learnt. Rows of a vocabulary are
        set by whoever knows its values."""
        by_number = {each.name for each in self.schema.tables if not each.vocabulary}
        for group, shard in self.shards():
            for chunk in chunks(shard.rows, self.width) if shard.table in by_number else ():
                rows = numbers_in(chunk)
                values = self.initial_rows(shard.table, mix(rows.astype(np.uint64)), shard.columns, seed)
                group.write(shard, rows, shard.columns, values * (rows >= FIRST_ROW)[:, None], 0)

    def _lookup(self, keys: tf.Tensor, training: bool) -> tf.Tensor:
        training = training and self.rule is not None  # an export has none, whatever a user's model passes
        distinct, places = distinct_keys(keys, training)
        if len(self._groups) == 1:
            return take(self._groups[0].lookup(distinct, training), places, training)
        parts, positions = partition(span_of(self._group_starts, distinct), len(self._groups))
        vectors = [
            group.lookup(tf.gather(distinct, part) - start, training)
            for group, part, start in zip(self._groups, parts, self._group_starts, strict=False)
        ]
        return take(tf.concat(vectors, 0), tf.gather(positions, places), training)

    def _pool(self, each: Input, bag: Bag, items: tf.Tensor, singles: tf.Tensor) -> tf.Tensor:
        """Pool each list's vectors. An empty list pools to zero."""
        owners = span_of(tf.cast(bag.offsets, tf.int64), tf.range(tf.size(bag.weights, tf.int64)))
        if each.combiner == "attention":
            candidates = singles[:, [single.name for single in self.schema.single].index(str(each.table))]
            return attend(items, bag.weights, owners, candidates, self.is_bias)
        count = tf.size(bag.offsets) - 1
        sums = tf.math.unsorted_segment_sum(items * bag.weights[:, None], owners, count)
        if each.combiner == "sum":
            return sums
        return tf.math.divide_no_nan(sums, tf.math.unsorted_segment_sum(tf.abs(bag.weights), owners, count)[:, None])
