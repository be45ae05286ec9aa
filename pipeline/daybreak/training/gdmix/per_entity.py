"""A random effect: each rank fits the entities that it owns, a group of them at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from daybreak.config.effects import RandomEffect
from daybreak.features.schema import Schema
from daybreak.models.gdmix.bounds import bounded_weights
from daybreak.models.gdmix.coefficients import Beliefs, Coefficients, merged
from daybreak.models.gdmix.design import Design, Floats, Numbers
from daybreak.models.gdmix.entities import Entities, blocks_for
from daybreak.models.gdmix.logistic import Targets
from daybreak.training.gdmix.coordinate import Block
from daybreak.training.gdmix.routes import Routes
from daybreak.training.gdmix.spool import Kept, Spool
from daybreak.training.team import Team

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
        team: Team,
        spool: Spool,
        rows: int,
    ) -> None:
        """`rows` is the job's number of them."""
        self._effect, self._design, self._schema, self._beliefs = effect, design, schema, beliefs
        self._team, self._spool, self._routes = team, spool, Routes(team)
        self._pieces: list[list[Kept]] = [[] for _ in range(1 + rows // (team.size * PARTITION_ROWS))]
        self._partitions: list[list[_Group]] = []

    def add(self, block: Block) -> None:
        batch, place = block.batch, [each.name for each in self._schema.single].index(self._effect.entity)
        figures = np.column_stack([batch.labels, block.weights, block.places])
        matrix = self._design.matrix(batch, self._schema)
        matrix, figures = self._routes.send(batch.ids[:, place].astype(np.int64), matrix, figures)
        partitions = figures[:, 3] // self._team.size % len(self._pieces)
        for number, pieces in enumerate(self._pieces):
            rows = np.flatnonzero(partitions == number)
            pieces.append(self._spool.keep(matrix[rows], figures[rows]))

    def begin(self, start: Coefficients) -> None:
        with_model = np.unique(self._beliefs.inherited.keys // self._design.width)
        while self._pieces:
            self._team.tick()
            matrices, figures = zip(*map(self._spool.take, self._pieces.pop()), strict=True)
            partition = sparse.vstack(matrices, format="csr"), np.concatenate([each for (each,) in figures])
            self._partitions.append(list(self._grouped(*partition, with_model, start)))

    def fit(self, offsets: Floats) -> None:
        offsets = self._routes.to_owners(offsets)
        for partition in self._partitions:
            self._team.tick()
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
        targets, matrix = Targets(labels[rows], weights[rows]), matrix[rows]
        problem = Entities(matrix, targets, offsets[numbers[rows]], prior, owners[rows], column_owners, len(known))
        group.means = problem.solve(group.means)
        touched = np.bincount(matrix.indices, minlength=len(group.keys)) > 0
        group.variances = np.where(touched, prior.variances_after(problem.curvatures(group.means)), np.inf)
