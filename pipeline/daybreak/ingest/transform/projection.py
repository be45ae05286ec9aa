"""Send Spark only the columns that it reads, and put what it makes of them back beside the others.

Moving a column into the JVM and out again costs more than parsing it. So each row is sent with its place, and every
row comes back, rejected or dropped ones too, to a task that reads its piece again.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from daybreak.errors import TransientError
from daybreak.ingest.frames import column, frame_of, timed
from daybreak.ingest.parsing import ROW_METADATA, Parser
from daybreak.ingest.pieces import Piece
from daybreak.ingest.plan import Join
from daybreak.ingest.side_tables import SideTables
from daybreak.ingest.writer import Tally, Writer
from daybreak.rows.metadata import ITEM, KEY, REASON, TEXT, TIME, reject, to_mask, with_column
from daybreak.rows.names import resolve
from daybreak.spark import carried

_TASK, _BLOCK, _ROW = _PLACE = "__task", "__block", "__row"
_BLOCK_BYTES = 64 << 20
_CHANGED = "A log file changed while it was being read. Run the command again."


@dataclass(frozen=True)
class Projection:
    parser: Parser
    joins: Sequence[Join]
    """Those that are done in Arrow, before Spark sees the rows."""
    tasks: Sequence[Sequence[Piece]]
    needed: Collection[str]
    timestamp: str | None
    """With one, rows are sent with their time."""

    @property
    def _sent(self) -> list[pa.Field]:
        joined = [
            join.parser.schema.field(theirs).with_name(name)
            for join in self.joins
            for name, theirs in join.added.items()
        ]
        return [field for field in (*self.parser.schema, *joined) if field.name in self.needed]

    def frame(self, session: SparkSession) -> DataFrame:
        added = [(TIME, pa.int64())] * bool(self.timestamp) + [(name, pa.int32()) for name in _PLACE]
        schema = pa.schema([*self._sent, *ROW_METADATA, *added])
        return frame_of(session, schema, partial(self._read, schema.names), len(self.tasks), len(self.tasks))

    def write(self, rows: DataFrame, changed: Collection[str], writer: Writer) -> list[Tally]:
        """Write the frame's rows with all their columns. Of those that were sent, Spark has `changed` only these."""
        rows = rows.drop(TIME, *(field.name for field in self._sent if field.name not in changed))
        if _moves_rows(rows):
            order = [*_PLACE, *([ITEM] if ITEM in rows.columns else [])]
            rows = rows.repartitionById(len(self.tasks), column(_TASK)).sortWithinPartitions(*order)
        numbered = rows.toDF(*map(str, range(len(rows.columns))))  # mapInArrow trips on a name with a dot
        tallies = numbered.mapInArrow(partial(self._write, writer, rows.columns), "tally string").collect()
        return [Tally.model_validate_json(row.tally) for row in tallies]

    def _read(self, names: list[str], task: int) -> Iterator[pa.Table]:
        wanted, joins = {*self.needed, *filter(None, [self.timestamp])}, list[Join]()
        for at, join in reversed(list(enumerate(self.joins))):
            if wanted & join.added.keys():
                before = [*self.parser.types, *(name for earlier in self.joins[:at] for name in earlier.added)]
                wanted |= {resolve(key, before) or key for key in join.keys}
                joins.insert(0, join)
        tables = SideTables(joins, wanted)
        for number, block in enumerate(block for piece in self.tasks[task] for block in piece.blocks(wanted)):
            rows = tables.joined(timed(block, self.timestamp, self.parser) if self.timestamp else block)
            for name, values in zip(_PLACE, np.broadcast_arrays(task, number, np.arange(len(rows))), strict=True):
                rows = rows.append_column(name, pa.array(values.astype(np.int32)))
            yield rows.select(names)

    def _write(self, writer: Writer, names: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with carried():
            if not (first := next(filter(len, batches), None)):
                return
            tables, task = SideTables(self.joins), first[names.index(_TASK)][0].as_py()
            blocks = (block for piece in self.tasks[task] for block in piece.blocks())
            runs = _runs(batch.rename_columns(names) for batch in chain([first], batches))
            for block, (_, of_block) in zip(blocks, groupby(runs, itemgetter(0)), strict=True):
                rows = tables.joined(block)
                for shaped in _regrouped(map(itemgetter(1), of_block), len(rows), rows.nbytes):
                    tallies = writer.write(_merged(rows, shaped))
                    yield pa.record_batch({"tally": [tally.model_dump_json() for tally in tallies]})


def _moves_rows(rows: DataFrame) -> bool:
    """Tell whether Spark's plan may take rows from their task or their order, as a join or a window does.

    So may a plan whose text Spark has cut short by so many "characters".
    """
    return bool(re.search("Exchange|Sort|characters", rows._jdf.queryExecution().executedPlan().toString()))


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut Spark's batches where a block ends, and give each run of rows with its block's number."""
    for batch in batches:
        for number, start, count in zip(*np.unique(batch[_BLOCK], return_index=True, return_counts=True), strict=True):
            yield number, batch.slice(start, count)


def _regrouped(runs: Iterable[pa.RecordBatch], block_rows: int, block_bytes: int) -> Iterator[pa.Table]:
    """Gather what has become of a block, in one table unless `explode` has made it too large."""
    most_rows, pending, count = max(block_rows, block_rows * _BLOCK_BYTES // block_bytes), [], 0
    for run in runs:
        pending.append(run)
        if (count := count + len(run)) >= most_rows:
            yield pa.Table.from_batches(pending)
            pending, count = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def _merged(block: pa.Table, shaped: pa.Table) -> pa.Table:
    """Put shaped rows beside those of the block that they came from. One that was rejected without a text gets one."""
    places = np.asarray(shaped[_ROW])
    if places[-1] >= len(block) or not block[KEY].take(places).equals(shaped[KEY]):
        raise TransientError(_CHANGED)
    rows = block if np.array_equal(places, np.arange(len(block))) else block.take(places)
    rows = reject(rows, to_mask(shaped[REASON].is_valid()) & to_mask(shaped[TEXT].is_null()), lambda _: "")
    shaped = with_column(shaped.drop_columns(list(_PLACE)), TEXT, pc.coalesce(shaped[TEXT], rows[TEXT]))
    for name in shaped.column_names:
        rows = with_column(rows, name, shaped[name])
    return rows
