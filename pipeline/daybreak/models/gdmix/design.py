"""The columns of one coordinate, and a batch as a sparse matrix over them.

Column 0 is the intercept. A number then has two columns, its value and whether it is missing; a feature of ids has one
for each row of its vocabulary. A vector is as many numbers as it is long.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from daybreak.config.gdmix import GdmixSettings
from daybreak.config.section import suggestion
from daybreak.errors import PermanentError
from daybreak.features.schema import Input, Schema
from daybreak.loading.batch import Bag, Batch
from daybreak.record import Record
from daybreak.rows.names import BAG_INDICES, fold, resolve
from daybreak.storage.manifests import Manifest
from daybreak.tasks.metrics import CoordinateFit

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]
INTERCEPT_COLUMN, NUMBER_COLUMNS = 0, 2


class Design(Record):
    inputs: tuple[Input, ...]
    has_intercept: bool

    @property
    def columns(self) -> dict[str, range]:
        ends = list(accumulate((each.rows or NUMBER_COLUMNS for each in self.inputs), initial=INTERCEPT_COLUMN + 1))
        return {each.name: range(ends[at], ends[at + 1]) for at, each in enumerate(self.inputs)}

    @property
    def width(self) -> int:
        return max((span.stop for span in self.columns.values()), default=INTERCEPT_COLUMN + 1)

    def places(self, among: list[Input]) -> tuple[Numbers, Numbers]:
        """Find the design's own inputs among those of a batch, and the first column of each."""
        columns = self.columns
        found = [(at, columns[each.name].start) for at, each in enumerate(among) if each.name in columns]
        places, starts = np.array(found, np.int64).reshape(-1, 2).T
        return places, starts

    def matrix(self, batch: Batch, schema: Schema) -> sparse.csr_array:
        """Make the design matrix of a batch that has this schema."""
        (dense, dense_starts), (single, single_starts) = self.places(schema.numbers), self.places(schema.single)
        numbers, ones = batch.dense[:, dense], np.ones((batch.size, len(single) + 1))
        is_missing, ones[:, 0] = np.isnan(numbers), self.has_intercept
        intercept = np.full((batch.size, 1), INTERCEPT_COLUMN)
        columns = np.hstack([intercept, batch.ids[:, single] + single_starts, is_missing + dense_starts])
        values = np.hstack([ones, np.where(is_missing, 1, numbers)])
        offsets, shape = np.arange(batch.size + 1) * values.shape[1], (batch.size, self.width)
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), offsets), shape)
        for at, start in zip(*self.places(schema.bags), strict=True):
            bag = batch.bags[at]
            matrix += sparse.csr_array((_item_values(schema.bags[at], bag), bag.ids + start, bag.offsets), shape)
        matrix.eliminate_zeros()
        return matrix


def _item_values(each: Input, bag: Bag) -> Floats:
    values = bag.weights.astype(np.float64)
    if each.combiner == "sum":
        return values
    owners = np.repeat(np.arange(len(bag.offsets) - 1), np.diff(bag.offsets))
    sums = np.bincount(owners, np.abs(values))[owners]
    return np.divide(values, sums, out=np.zeros_like(values), where=sums > 0)


FIXED = "fixed"


def coordinate_name(entity: str | None) -> str:
    return FIXED if entity is None else f"per_{entity}"


def selected(model: GdmixSettings, names: Sequence[str]) -> dict[str | None, list[str]]:
    """Select the features of each entity, with None for the fixed effect.

    A pattern passes over the entities and the offset.
    """
    special = {model.fixed.offset, *(effect.entity for effect in model.random)}
    ordinary = [name for name in names if name not in special]
    wishes = {None: model.fixed.features} | {effect.entity: effect.features for effect in model.random}
    return {
        entity: ordinary if wanted is None else _matching(wanted, names, ordinary, "random" if entity else FIXED)
        for entity, wanted in wishes.items()
    }


def _matching(wanted: Sequence[str], names: Sequence[str], ordinary: Sequence[str], key: str) -> list[str]:
    found = set()
    for wish in wanted:
        exact = resolve(wish, names) or resolve(wish + BAG_INDICES, names)
        matches = [exact] if exact else [name for name in ordinary if fnmatchcase(fold(name), fold(wish))]
        if not matches:
            raise PermanentError(
                f"model.{key} has the feature {wish!r}, which matches none under features."
                f"{suggestion(wish, names) or ' List it there, with its kind.'}"
            )
        found.update(matches)
    return [name for name in names if name in found]


EFFECTS_FILE = "effects.json"


class Effect(Record):
    entity: str | None
    """None for the fixed effect."""
    design: Design
    files: tuple[str, ...] = ()
    """Beside the index. Each has whole entities, in order."""

    @property
    def name(self) -> str:
        return coordinate_name(self.entity)


class Effects(Manifest):
    effects: tuple[Effect, ...]
    fits: tuple[CoordinateFit, ...] = ()
    scale: float = 1.0
    """The task's, which a Poisson regression hands on to its successors."""


def unfitted_effects(model: GdmixSettings, schema: Schema) -> list[Effect]:
    """Design the linear effects, of which a network is no part."""
    intercepts = {None: model.fixed.intercept} | {effect.entity: effect.intercept for effect in model.random}
    return [
        Effect(
            entity=entity,
            design=Design(
                inputs=tuple(part for each in schema.inputs if each.name in names for part in each.elements),
                has_intercept=intercepts[entity],
            ),
        )
        for entity, names in selected(model, [each.name for each in schema.inputs]).items()
        if entity or not model.network
    ]
