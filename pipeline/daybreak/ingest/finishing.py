"""The last steps of a row: derived columns' types, label, weight and time. Runs in Spark's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.ingest import bookkeeping as books
from daybreak.ingest.bookkeeping import ITEM, KEEP, LABEL, REASON, TIME, WEIGHT, to_mask, with_column
from daybreak.ingest.column_types import ColumnType
from daybreak.ingest.lists import list_lengths
from daybreak.ingest.names import resolve
from daybreak.ingest.parsing import with_types
from daybreak.ingest.recipe import Recipe
from daybreak.ingest.shaping import Shaping
from daybreak.ingest.values import Spelling, convert_column

MAX_WEIGHT = 1e12


@dataclass(frozen=True)
class Finisher:
    shaping: Shaping
    late_types: dict[str, ColumnType]
    spelling: Spelling
    weighted_bags: dict[str, str]

    @classmethod
    def of(cls, recipe: Recipe) -> "Finisher":
        bags = {bag.name: bag.weights for bag in recipe.features.multi_hot if bag.weights}
        return cls(recipe.shaping, recipe.late_types, recipe.parser.spelling, bags)

    def finish(self, block: pa.Table) -> pa.Table:
        """Rows that the filter leaves out need no label, weight or time."""
        block = with_types(block, self.late_types, self.spelling)
        if ITEM in block.column_names:
            block = books.with_item_keys(block)
        if KEEP not in block.column_names:
            block = block.append_column(KEEP, pa.repeat(True, len(block)))
        for ids, weights in self.weighted_bags.items():
            ids_and_weights = [list_lengths(block[resolve(name, block.column_names)]) for name in (ids, weights)]
            reason = f"{ids} and {weights} differ in length"
            block = _reject_kept(block, np.not_equal(*ids_and_weights), reason)
        return self._with_time(self._with_weight(self._with_label(block))) if self.shaping.label else block

    def _with_label(self, block: pa.Table) -> pa.Table:
        assert self.shaping.label
        column = self.shaping.label.column(block.column_names) or LABEL
        labels = convert_column(block[column], ColumnType(storage="boolean"), self.spelling).values.cast(pa.int8())
        block = _reject_kept(block, to_mask(labels.is_null()), "the label is {}, not 0, 1, true or false", column)
        return with_column(with_column(block, column, labels), LABEL, labels)

    def _with_weight(self, block: pa.Table) -> pa.Table:
        if not self.shaping.weight:
            return block
        column = self.shaping.weight.column(block.column_names) or WEIGHT
        weights = convert_column(block[column], ColumnType(storage="number"), self.spelling).values
        usable = to_mask(pc.and_(pc.greater_equal(weights, 0), pc.less_equal(weights, MAX_WEIGHT)))
        block = _reject_kept(block, ~usable, f"the weight is {{}}, not a number from 0 to {MAX_WEIGHT:g}", column)
        return with_column(block, WEIGHT, weights)

    def _with_time(self, block: pa.Table) -> pa.Table:
        if not self.shaping.timestamp:
            return with_column(block, TIME, pa.array(np.zeros(len(block), np.int64)))
        times = block[resolve(self.shaping.timestamp, block.column_names)]
        block = _reject_kept(block, to_mask(times.is_null()), "the timestamp is missing")
        return with_column(block, TIME, times.cast(pa.int64()))


def _reject_kept(block: pa.Table, bad: books.Mask, reason: str, column: str | None = None) -> pa.Table:
    bad = bad & to_mask(block[KEEP]) & to_mask(block[REASON].is_null())
    shown = iter(block[column].filter(bad).to_pylist() if column else ())
    return books.reject(block, bad, partial(_filled_in, reason, shown if column else None))


def _filled_in(reason: str, values: Iterator[object] | None, _: object) -> str:
    if values is None:
        return reason
    value = next(values)
    return reason.format("missing" if value is None else f"{value!r:.60}")
