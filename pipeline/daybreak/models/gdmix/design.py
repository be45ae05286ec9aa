"""The columns of one coordinate, and a batch as a sparse matrix over them.

Column 0 is the intercept. A number then has two columns, its value and whether it is missing; a feature of ids has one
for each row of its vocabulary.
"""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from daybreak.features.schema import Input, Schema
from daybreak.loading.batch import Bag, Batch
from daybreak.record import Record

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
        """Where the design's own stand among these inputs of a batch, and the first column of each."""
        columns = self.columns
        found = [(at, columns[each.name].start) for at, each in enumerate(among) if each.name in columns]
        places, starts = np.array(found, np.int64).reshape(-1, 2).T
        return places, starts

    def matrix(self, batch: Batch, schema: Schema) -> sparse.csr_array:
        """`schema` is the batch's."""
        (dense, dense_starts), (single, single_starts) = self.places(schema.dense), self.places(schema.single)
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
