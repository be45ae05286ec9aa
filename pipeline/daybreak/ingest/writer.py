"""A row's last steps, in Spark's tasks: it gets its label, weight and time, and is written out and counted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.config.tasks import SCORE
from daybreak.hashing import mix
from daybreak.ingest.manifest import LabelCounts, Part, RowCounts, ShapingCounts
from daybreak.ingest.parsing import with_types
from daybreak.ingest.plan import ConversionPlan
from daybreak.ingest.shaping import Shaping
from daybreak.ingest.vector_lengths import LengthCounts, with_one_length
from daybreak.record import Record
from daybreak.rows.column_types import ColumnType
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import (
    DROPPED,
    DUPLICATE,
    EMPTY_LIST,
    ITEM,
    KEEP,
    LABEL,
    LINE,
    REASON,
    SOURCE,
    TEXT,
    TIME,
    WEIGHT,
    Mask,
    data_columns,
    keys_of,
    origins_of,
    reject,
    to_mask,
    with_column,
    with_item_keys,
)
from daybreak.rows.names import label_columns, resolve
from daybreak.rows.times import days_of
from daybreak.rows.values import ConvertedColumn, Spelling, convert_column
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import text_columns, write_table

MAX_AMOUNT = 1e12
"""Of a weight, and of a label that is a number."""
_AMOUNT = f"a number from 0 to {MAX_AMOUNT:g}"
_UNSET_KIND = ". For an amount, set kind: number"
_SIGNED = "To keep rows below 0, use greatest(..., 0) in the label, or add a constant to it"


@dataclass(frozen=True)
class Finisher:
    shaping: Shaping
    late_types: dict[str, ColumnType]
    spelling: Spelling
    weighted_bags: dict[str, str]
    vectors: tuple[str, ...]
    unlogged: frozenset[str] = frozenset()
    """Tasks whose label reads a column that these logs do not have yet."""

    @classmethod
    def of(cls, plan: ConversionPlan) -> "Finisher":
        bags = {bag.name: bag.weights for bag in plan.features.multi_hot if bag.weights}
        absent = plan.shaping.depending_on(plan.absent, plan.columns) if plan.absent else []
        unlogged = frozenset(
            task
            for task, label in list(plan.shaping.labels.items())[1:]
            if any(resolve(each.name, absent) for each in label.references(plan.columns))
        )
        vectors = tuple(name for name, kind in plan.types.items() if kind.storage == "vector")
        return cls(plan.shaping, plan.late_types, plan.parser.spelling, bags, vectors, unlogged)

    def finish(self, block: pa.Table) -> pa.Table:
        """Give rows their label, weight and time. Rows that the filter leaves out need no label, weight or time."""
        block = with_types(block, self.late_types, self.spelling)
        if ITEM in block.column_names:
            block = with_item_keys(block)
        if KEEP not in block.column_names:
            block = block.append_column(KEEP, pa.repeat(True, len(block)))
        for ids, weights in self.weighted_bags.items():
            ids_and_weights = [list_lengths(block[resolve(name, block.column_names)]) for name in (ids, weights)]
            reason = f"{ids} and {weights} differ in length"
            block = _reject_kept(block, np.not_equal(*ids_and_weights), reason)
        return self._with_time(self._with_weight(self._with_labels(block))) if self.shaping.tasks else block

    def _with_labels(self, block: pa.Table) -> pa.Table:
        """Fill each task's column. A row is rejected for a label that does not fit its kind, or for having none."""
        tasks, columns = self.shaping.tasks, label_columns(self.shaping.tasks)
        read = {task: label.column(block.column_names) or columns[task] for task, label in self.shaping.labels.items()}
        labels = {}
        for task, column in read.items():
            if tasks[task].kind == "number":
                (labels[task], bad), expected = self._amounts(block[column]), f"{_AMOUNT}. {_SIGNED}"
            else:
                flags, bad = convert_column(block[column], ColumnType(storage="boolean"), self.spelling)
                labels[task], expected = flags.cast(pa.int8()), "0, 1, true or false" + _UNSET_KIND * (task != SCORE)
            whose, bad = ("", to_mask(labels[task].is_null())) if task == SCORE else (f" of {task}", bad)
            block = _reject_kept(block, bad, f"the label{whose} is {{}}, not {expected}", column)
        for task, column in read.items():
            block = with_column(with_column(block, column, labels[task]), columns[task], self._given(task, labels))
        if self.shaping.waiting:
            return block
        has_none = np.logical_and.reduce([to_mask(block[column].is_null()) for column in columns.values()])
        return _reject_kept(block, has_none, f"the label of {' and of '.join(tasks)} is missing")

    def _given(self, task: str, labels: dict[str, pa.Array]) -> pa.Array:
        """Give a task's labels, with 0 where the task that it follows has 0."""
        own = labels[task]
        if task in self.unlogged:
            return pa.nulls(len(own), own.type)
        if given := self.shaping.tasks[task].given:
            return pc.if_else(pc.equal(self._given(given, labels), 0).fill_null(False), pa.scalar(0, own.type), own)
        return own

    def _amounts(self, column: pa.ChunkedArray) -> ConvertedColumn:
        values, bad = convert_column(column, ColumnType(storage="number"), self.spelling)
        return ConvertedColumn(values, bad | to_mask(pc.or_(pc.less(values, 0), pc.greater(values, MAX_AMOUNT))))

    def _with_weight(self, block: pa.Table) -> pa.Table:
        if not self.shaping.weight:
            return block
        column = self.shaping.weight.column(block.column_names) or WEIGHT
        weights, bad = self._amounts(block[column])
        block = _reject_kept(block, bad | to_mask(weights.is_null()), f"the weight is {{}}, not {_AMOUNT}", column)
        return with_column(block, WEIGHT, weights)

    def _with_time(self, block: pa.Table) -> pa.Table:
        if not self.shaping.timestamp:
            return with_column(block, TIME, pa.array(np.zeros(len(block), np.int64)))
        times = block[resolve(self.shaping.timestamp, block.column_names)]
        block = _reject_kept(block, to_mask(times.is_null()), "the timestamp is missing")
        return with_column(block, TIME, times.cast(pa.int64()))


def _reject_kept(block: pa.Table, bad: Mask, reason: str, column: str | None = None) -> pa.Table:
    bad = bad & to_mask(block[KEEP]) & to_mask(block[REASON].is_null())
    shown = iter(block[column].filter(bad).to_pylist() if column else ())
    return reject(block, bad, partial(_filled_in, reason, shown if column else None))


def _filled_in(reason: str, values: Iterator[object] | None, _: object) -> str:
    if values is None:
        return reason
    value = next(values)
    return reason.format("missing" if value is None else f"{value!r:.60}")


EXAMPLES_KEPT = 5
_NO_DAY = -(2**31)
_NOT_STORED = (SOURCE, KEEP, REASON, TEXT, DROPPED)


class Tally(Record):
    """What became of a block of one file's rows of one day."""

    day: str
    source: int
    rows: RowCounts
    shaping: ShapingCounts
    positives: int
    labels: dict[str, LabelCounts] = {}  # noqa: RUF012 - pydantic copies it
    matched: dict[str, int]
    missing: dict[str, int]
    checksum: int
    """Of the rows as they stood in the file."""
    outcome: int
    """Of which rows were kept, and of their events, both of which other files can change."""
    part: Part | None
    rejected_file: str | None
    rejected_examples: list[str]
    first_line: int
    last_line: int
    vector_lengths: dict[str, LengthCounts] = {}  # noqa: RUF012 - pydantic copies it


@dataclass(frozen=True)
class Writer:
    finisher: Finisher
    folder: Location
    source_uris: list[str]
    assigns_days: bool
    vector_lengths: dict[str, dict[str, int]] = field(default_factory=dict, kw_only=True)
    """By day and column, where they are known."""

    def write(self, block: pa.Table) -> Iterator[Tally]:
        if not len(block):
            return
        block = self.finisher.finish(block)
        groups = np.asarray(block[SOURCE]) << 32 | self._day_numbers(block).view(np.uint32)
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        for rows in np.split(order, starts[1:]):
            number = np.uint32(groups[rows[0]] & 0xFFFFFFFF).view(np.int32)
            day = "" if number == _NO_DAY else str(np.datetime64(int(number), "D"))
            yield self._write_group(block.take(rows) if len(starts) > 1 else block, day)

    def _day_numbers(self, block: pa.Table) -> NDArray[np.int32]:
        """Find each row's day. A row with no readable time is counted on the day of its neighbour."""
        if not self.assigns_days:
            return np.full(len(block), _NO_DAY, np.int32)
        days = days_of(block[TIME].combine_chunks(), self.finisher.spelling.zone).cast(pa.int32())
        return np.asarray(pc.fill_null_backward(pc.fill_null_forward(days)).fill_null(_NO_DAY), dtype=np.int32)

    def _write_group(self, rows: pa.Table, day: str) -> Tally:
        rows, lengths = with_one_length(rows, self.finisher.vectors, self.vector_lengths.get(day, {}))
        source, is_readable = rows[SOURCE][0].as_py(), to_mask(rows[REASON].is_null())
        is_kept = is_readable & to_mask(rows[KEEP])
        kept = rows.drop_columns([name for name in _NOT_STORED if name in rows.column_names])
        kept = kept if is_kept.all() else kept.filter(is_kept)
        rejected = rows.select([LINE, REASON, TEXT]).filter(~is_readable).rename_columns(["line", "reason", "row"])
        rejected = rejected.add_column(0, "file", pa.repeat(self.source_uris[source], len(rejected)))
        if ITEM in rows.column_names:
            rejected = rejected.append_column("item", rows[ITEM].filter(~is_readable))
        part = self._store(kept, "rows", use_dictionary=text_columns(kept.schema))
        filtered = len(rows) - len(kept) - len(rejected)
        is_first = _numbers(rows, ITEM) == 0
        events = {stream.name: _numbers(kept, stream.name) for stream in self.finisher.shaping.events}
        outcomes = reduce(lambda hashes, flags: mix(hashes + flags), events.values(), mix(keys_of(kept)))
        columns = label_columns(self.finisher.shaping.tasks)
        first_line, last_line = (each.as_py() for each in pc.min_max(rows[LINE]).values())
        return Tally(
            day=day,
            source=source,
            rows=RowCounts(read=len(rows), kept=len(kept), rejected=len(rejected), filtered=filtered),
            shaping=_shaping_counts(rows, is_first, is_readable),
            matched={name: int(flags.sum()) for name, flags in events.items()},
            positives=_label_counts(kept[LABEL]).positives if columns else 0,
            labels={task: _label_counts(kept[column]) for task, column in columns.items() if task != SCORE},
            missing={name: kept[name].null_count for name in data_columns(kept) if kept[name].null_count},
            checksum=int(mix(origins_of(rows)[is_first]).sum(dtype=np.uint64)),
            outcome=int(outcomes.sum(dtype=np.uint64)),
            part=Part(path=part, rows=len(kept), lines=(first_line, last_line)) if part else None,
            rejected_file=self._store(rejected, "rejected"),
            rejected_examples=[
                "{file}, line {line}: {reason}".format(**row) for row in rejected[:EXAMPLES_KEPT].to_pylist()
            ],
            first_line=first_line,
            last_line=last_line,
            vector_lengths=lengths,
        )

    def _store(self, table: pa.Table, folder: str, **options: object) -> str | None:
        if not len(table):
            return None
        path = f"{folder}/{unique_name('.parquet')}"
        write_table(self.folder / path, table, **options)
        return path


def _label_counts(labels: pa.ChunkedArray) -> LabelCounts:
    values = np.asarray(labels.drop_null(), np.float64)
    return LabelCounts(known=len(values), positives=np.count_nonzero(values), total=values.sum())


def _shaping_counts(rows: pa.Table, is_first: Mask, is_readable: Mask) -> ShapingCounts:
    dropped = _numbers(rows, DROPPED)[is_readable]
    return ShapingCounts(
        logged=int(is_first.sum()),
        unreadable=int((is_first & ~is_readable).sum()),
        duplicates=int((dropped == DUPLICATE).sum()),
        empty_lists=int((dropped == EMPTY_LIST).sum()),
    )


def _numbers(rows: pa.Table, name: str) -> NDArray[np.uint64]:
    """Read a column as numbers, with 0 where the value or the column is missing."""
    if name not in rows.column_names:
        return np.zeros(len(rows), np.uint64)
    return np.asarray(rows[name].cast(pa.uint64()).fill_null(0), dtype=np.uint64)
