"""A random effect: rows go to the rank that owns their entity, which fits a group of entities at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from daybreak.config.gdmix import RandomEffect
from daybreak.distributed.collectives import ArrayCollectives
from daybreak.features.schema import FIRST_ROW, Schema
from daybreak.hashing import positions_in_row
from daybreak.models.gdmix.coefficients import Beliefs, Coefficients, merged
from daybreak.models.gdmix.coordinate import Kept, RowBlock, Spool
from daybreak.models.gdmix.design import Design, Floats, Numbers
from daybreak.models.gdmix.solver import Entities, Targets, blocks_for

PARTITION_ROWS = 1 << 20
"""A rank sorts about so many by entity at once."""
GROUP_ENTRIES = 1 << 16
"""About so many of the matrix's entries are solved together. They fit in the processor's cache."""


@dataclass
class _Group:
    kept: Kept
    """Its matrix; and each row's label, weight, owner and number on the routes."""
    keys: Numbers
    means: Floats
    variances: Floats
    """Infinite where no row has borne on the coefficient."""


class RandomCoordinate:
    def __init__(
        self,
        effect: RandomEffect,
        design: Design,
        schema: Schema,
        beliefs: Beliefs,
        collectives: ArrayCollectives,
        spool: Spool,
        targets: type[Targets],
        rows: int,
    ) -> None:
        """`rows` is the job's number of them."""
        self._effect, self._design, self._schema, self._beliefs = effect, design, schema, beliefs
        self._collectives, self._spool, self._routes = collectives, spool, Routes(collectives)
        self._pieces: list[list[Kept]] = [[] for _ in range(1 + rows // (collectives.size * PARTITION_ROWS))]
        self._targets = targets
        self._partitions: list[list[_Group]] = []

    def add(self, block: RowBlock) -> None:
        batch, place = block.batch, [each.name for each in self._schema.single].index(self._effect.entity)
        figures = np.column_stack([batch.labels[:, 0], block.weights, block.places])
        matrix = self._design.matrix(batch, self._schema)
        matrix, figures = self._routes.send(batch.ids[:, place].astype(np.int64), matrix, figures)
        partitions = figures[:, 3] // self._collectives.size % len(self._pieces)
        for number, pieces in enumerate(self._pieces):
            rows = np.flatnonzero(partitions == number)
            pieces.append(self._spool.keep(matrix[rows], figures[rows]))

    def begin(self, start: Coefficients) -> None:
        with_model = np.unique(self._beliefs.inherited.keys // self._design.width)
        while self._pieces:
            self._collectives.tick()
            matrices, figures = zip(*map(self._spool.take, self._pieces.pop()), strict=True)
            partition = sparse.vstack(matrices, format="csr"), np.concatenate([each for (each,) in figures])
            self._partitions.append(list(self._grouped(*partition, with_model, start)))

    def fit(self, offsets: Floats) -> None:
        offsets = self._routes.to_owners(offsets)
        for partition in self._partitions:
            self._collectives.tick()
            for group in partition:
                self._fit(group, offsets)

    def scores(self) -> Floats:
        scores = np.zeros(self._routes.arrived)
        for group in self._groups():
            matrix, (*_, numbers) = group.kept.load()
            scores[numbers] = matrix @ group.means
        return self._routes.from_owners(scores)

    def coefficients(self) -> Coefficients:
        fitted = (Coefficients(group.keys, group.means, group.variances) for group in self._groups())
        return merged([*(each.where(np.isfinite(each.variances)) for each in fitted), self._beliefs.inherited])

    def _groups(self) -> Iterator[_Group]:
        return (group for partition in self._partitions for group in partition)

    def _grouped(
        self, matrix: sparse.csr_array, figures: Floats, with_model: Numbers, start: Coefficients
    ) -> Iterator[_Group]:
        order = np.lexsort((figures[:, 2], figures[:, 3]))
        labels, weights, _, entities, numbers = figures[order].T
        matrix, entities = matrix[order], entities.astype(np.int64)
        weights = bounded_weights(self._effect, entities, weights, np.isin(entities, with_model))
        firsts = np.flatnonzero(np.diff(entities, prepend=-1))
        cuts = firsts[np.unique(matrix.indptr[firsts] // GROUP_ENTRIES, return_index=True)[1]]
        for rows in (slice(*ends) for ends in pairwise([*cuts, len(entities)])):
            blocks, keys = blocks_for(matrix[rows], entities[rows])
            kept = self._spool.keep(blocks, labels[rows], weights[rows], entities[rows], numbers[rows].astype(np.int64))
            yield _Group(kept, keys, *start.at(keys))

    def _fit(self, group: _Group, offsets: Floats) -> None:
        matrix, (labels, weights, entities, numbers) = group.kept.load()
        known, owners = np.unique(entities, return_inverse=True)
        rows, prior = np.flatnonzero(weights > 0), self._beliefs.prior(group.keys)
        column_owners = np.searchsorted(known, group.keys // self._design.width)
        targets, matrix = self._targets(labels[rows], weights[rows]), matrix[rows]
        problem = Entities(matrix, targets, offsets[numbers[rows]], prior, owners[rows], column_owners, len(known))
        group.means = problem.solve(group.means)
        touched = np.bincount(matrix.indices, minlength=len(group.keys)) > 0
        group.variances = np.where(touched, prior.variances_after(problem.curvatures(group.means)), np.inf)


class Routes:
    """An entity belongs to the rank of its number modulo theirs. Rows with a missing or unseen one go nowhere."""

    def __init__(self, collectives: ArrayCollectives) -> None:
        self._collectives, self._rows, self._arrived = collectives, 0, 0
        self._blocks: list[tuple[Numbers, Numbers, Numbers]] = []
        """For each: the rows that were sent, how many went to each rank, and how many came from each."""

    def send(self, entities: Numbers, matrix: sparse.csr_array, figures: Floats) -> tuple[sparse.csr_array, Floats]:
        """Send rows to their entities' owners, and return what arrives.

        Its figures get two more columns: the entity, and its number among arrivals.
        """
        collectives, known = self._collectives, np.flatnonzero(entities >= FIRST_ROW)
        owners = entities[known] % collectives.size
        rows, counts = known[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=collectives.size)
        matrix = matrix[rows]
        heads = np.column_stack([figures[rows], entities[rows], np.diff(matrix.indptr)])
        heads, arrivals = collectives.exchanged(heads, counts)
        entry_counts = np.diff(matrix.indptr[np.cumsum([0, *counts])])
        entries, _ = collectives.exchanged(np.column_stack([matrix.data, matrix.indices]), entry_counts)
        offsets, numbers = np.append(0, np.cumsum(heads[:, -1], dtype=np.int64)), self._arrived + np.arange(len(heads))
        self._blocks.append((self._rows + rows, counts, arrivals))
        self._rows, self._arrived = self._rows + len(entities), self._arrived + len(heads)
        arrived = sparse.csr_array(
            (entries[:, 0], entries[:, 1].astype(np.int64), offsets), (len(heads), matrix.shape[1])
        )
        return arrived, np.column_stack([heads[:, :-1], numbers])

    @property
    def arrived(self) -> int:
        return self._arrived

    def to_owners(self, values: Floats) -> Floats:
        return np.concatenate(
            [self._collectives.exchanged(values[rows], counts)[0] for rows, counts, _ in self._blocks]
        )

    def from_owners(self, values: Floats) -> Floats:
        """Fetch a value for each row from its owner, or 0 for a row that went nowhere."""
        returned, stop = np.zeros(self._rows), 0
        for rows, _, arrivals in self._blocks:
            start, stop = stop, stop + int(arrivals.sum())
            returned[rows] = self._collectives.exchanged(values[start:stop], arrivals)[0]
        return returned


def bounded_weights(effect: RandomEffect, entities: Numbers, weights: Floats, has_model: NDArray[np.bool_]) -> Floats:
    """Weigh rows under the bounds on an entity's number of them.

    Rows are ordered by entity, and at random within each. A row that is left out gets weight 0.
    """
    learnt, bounded = np.flatnonzero(weights > 0), np.zeros(len(weights))
    counts = np.unique(entities[learnt], return_counts=True)[1]
    rows, most = np.repeat(counts, counts), effect.max_rows or len(weights)
    is_taken = (positions_in_row(counts) < most) & ((rows >= effect.min_rows) | has_model[learnt])
    bounded[learnt] = weights[learnt] * is_taken * np.maximum(1, rows / most)
    return bounded
