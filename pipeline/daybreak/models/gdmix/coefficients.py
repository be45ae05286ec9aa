"""What a coordinate has learnt: how it is stored, and how it becomes the next run's prior."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.distributed.collectives import ArrayCollectives
from daybreak.features.schema import Input, Schema
from daybreak.features.vocabulary import new_values
from daybreak.models.gdmix.design import INTERCEPT_COLUMN, Design, Effect, Floats, Numbers
from daybreak.storage.location import Location
from daybreak.storage.tables import open_table, write_table

LEAST_PRECISION = 1e-12
"""A free intercept that has seen only one class has next to none."""


class Coefficients(NamedTuple):
    """Those that some row has borne on; the others are 0. A fixed effect is the model of entity 0."""

    keys: Numbers
    """entity * the design's width + column, ascending."""
    means: Floats
    variances: Floats

    def where(self, kept: NDArray[np.bool_] | Numbers) -> "Coefficients":
        return Coefficients(self.keys[kept], self.means[kept], self.variances[kept])

    def at(self, keys: Numbers) -> tuple[Floats, Floats]:
        """Look up means and variances. An absent one is 0, with an infinite variance."""
        means, variances = np.zeros(len(keys)), np.full(len(keys), np.inf)
        places = np.searchsorted(self.keys, keys)
        found = np.flatnonzero(places < len(self.keys))
        found = found[self.keys[places[found]] == keys[found]]
        means[found], variances[found] = self.means[places[found]], self.variances[places[found]]
        return means, variances


NONE = Coefficients(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def merged(parts: Iterable[Coefficients]) -> Coefficients:
    """Merge sets of coefficients. Where a key is in several, the first stands."""
    whole = Coefficients(*map(np.concatenate, zip(NONE, *parts, strict=True)))
    return whole.where(np.unique(whole.keys, return_index=True)[1])


class Prior(NamedTuple):
    """An independent Gaussian for each coefficient. It adds precision / 2 * (w - mean)^2 to the loss."""

    means: Floats
    precisions: Floats

    def penalties(self, coefficients: Floats) -> Floats:
        return self.precisions / 2 * (coefficients - self.means) ** 2

    def where(self, kept: NDArray[np.bool_]) -> "Prior":
        return Prior(self.means[kept], self.precisions[kept])

    def variances_after(self, curvatures: Floats) -> Floats:
        """Compute 1 / diag(H), given the rows' part of that diagonal."""
        return 1 / np.maximum(self.precisions + curvatures, LEAST_PRECISION)


class Beliefs(NamedTuple):
    """What is known of a coordinate before this run's rows."""

    inherited: Coefficients
    width: int
    l2: float
    intercept_l2: float
    memory: float

    def prior(self, keys: Numbers) -> Prior:
        """Make the prior from a parent's posterior.

        The parent's precision includes the penalty. Only the rest of it, which rows gave, is ever forgotten.
        """
        means, variances = self.inherited.at(keys)
        penalties = np.where(keys % self.width == INTERCEPT_COLUMN, self.intercept_l2, self.l2)
        return Prior(means, penalties + self.memory * np.maximum(0, 1 / variances - penalties))


BATCH_ROWS = 1 << 20


def write_coefficients(file: Location, coefficients: Coefficients, design: Design) -> None:
    entities, columns = np.divmod(coefficients.keys, design.width)
    table = {"entity": entities, "column": columns, "mean": coefficients.means, "variance": coefficients.variances}
    write_table(file, pa.table(table), use_dictionary=False)


def read_coefficients(folder: Location, effect: Effect) -> Iterator[Coefficients]:
    """Read stored coefficients a part at a time. An entity may go on in the next."""
    for name in effect.files:
        with open_table(folder / name) as file:
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                entities, columns, means, variances = map(np.asarray, batch.columns)
                yield Coefficients(entities * effect.design.width + columns, means, variances)


GONE = -1


def own_share(folder: Location, effect: Effect, collectives: ArrayCollectives) -> Coefficients:
    """Read this rank's coefficients. Every rank has the fixed effect."""
    parts = read_coefficients(folder, effect)
    if effect.entity is None:
        return merged(parts)
    return merged(part.where(part.keys // effect.design.width % collectives.size == collectives.rank) for part in parts)


def inherited(stored: Coefficients, before: Design, now: Effect, schema: Schema, features: Location) -> Coefficients:
    """Carry a parent's coefficients over.

    Those of a feature that has gone or changed are dropped, as are those of an id whose row another has taken.
    """
    entities, columns = np.divmod(stored.keys, before.width)
    columns = _moved_columns(before, now.design, schema, features)[columns]
    kept = columns != GONE
    if now.entity:
        (entity,) = (each for each in schema.inputs if each.name == now.entity)
        if not _means_the_same(entity, schema):
            return NONE
        kept &= ~np.isin(entities, _new_rows(entity, features))
    return merged([stored._replace(keys=entities * now.design.width + columns).where(kept)])


def _moved_columns(before: Design, now: Design, schema: Schema, features: Location) -> Numbers:
    moved, old, new = np.full(before.width, GONE), before.columns, now.columns
    moved[INTERCEPT_COLUMN] = INTERCEPT_COLUMN
    kept = {part.name for each in schema.inputs if _means_the_same(each, schema) for part in each.elements}
    for each in now.inputs:
        if each.name in old and each.name in kept:
            span, taken = old[each.name], _new_rows(each, features)
            moved[span.start : span.stop] = new[each.name].start + np.arange(len(span))
            moved[span.start + taken[taken < len(span)]] = GONE
    return moved


def _means_the_same(each: Input, schema: Schema) -> bool:
    return all(other.is_inherited for other in schema.inputs if other.name in (each.name, each.table))


def _new_rows(each: Input, features: Location) -> Numbers:
    batches = new_values(features / each.vocabulary, BATCH_ROWS) if each.vocabulary else ()
    return np.concatenate([np.zeros(0, np.int64), *(np.asarray(batch["row"]) for batch in batches)])
