"""Shape a file's rows for scoring in this process, as `ingest.transform` does on Spark."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.source import ExplodeConfig
from daybreak.hashing import positions_in_row
from daybreak.ingest.file_sample import tasks_of
from daybreak.ingest.parsing import Parser
from daybreak.ingest.plan import ConversionPlan
from daybreak.ingest.side_tables import MOST_TABLE_BYTES, SideTables
from daybreak.ingest.writer import Tally, Writer
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import ITEM, REASON, SQL_FAILURE, reject, to_mask, with_column
from daybreak.rows.names import resolve
from daybreak.serving.preprocessing import Recipe, Step
from daybreak.serving.sql import SqlEngine
from daybreak.spark import InlineCluster


def needs_spark(plan: ConversionPlan, recipe: Recipe) -> bool:
    """Tell whether a plan has SQL that the version has not proved, or a side table too large for one process."""
    proved = [step.name for step in recipe.steps]
    sizes = (join.file_sample.plain_bytes for join in plan.joins)
    return not all(resolve(name, proved) for name in plan.shaping.derive) or max(sizes, default=0) > MOST_TABLE_BYTES


def shape_here(plan: ConversionPlan, recipe: Recipe, writer: Writer, wanted: Collection[str]) -> list[Tally]:
    """Parse, join, explode and derive, and hand the rows to the writer. Of side tables, only `wanted` is held."""
    parser, tallies = _as_proved(plan.parser, {name: name for name in plan.parser.types}, recipe, plan), list[Tally]()
    joins = [replace(join, parser=_as_proved(join.parser, join.added, recipe, plan)) for join in plan.joins]
    tables = SideTables(joins, wanted)
    derive = partial(_derived, SqlEngine(recipe.timezone), recipe.steps) if recipe.steps else None
    for task in tasks_of(InlineCluster(), plan.logs):
        for block in parser.blocks(task):
            rows = tables.joined(block)
            rows = _exploded(rows, plan.shaping.explode) if plan.shaping.explode else rows
            tallies += writer.write(derive(rows) if derive else rows)
    return tallies


def _as_proved(parser: Parser, columns: Mapping[str, str], recipe: Recipe, plan: ConversionPlan) -> Parser:
    """Parse what SQL reads in the types of the proof, and not in those that this file's own sample suggests."""
    read = {name for step in recipe.steps for name in step.reads} - plan.shaping.explode.keys()
    found = {theirs: resolve(name, read & recipe.types.keys()) for name, theirs in columns.items()}
    return replace(parser, types=parser.types | {theirs: recipe.types[name] for theirs, name in found.items() if name})


def _exploded(rows: pa.Table, lists: Mapping[str, ExplodeConfig]) -> pa.Table:
    """Make a row for each place in the lists. One that is rejected stays one row."""
    columns = {name: rows[resolve(listed.column, rows.column_names)] for name, listed in lists.items()}
    lengths, named = np.array([list_lengths(items) for items in columns.values()]), [x.column for x in lists.values()]
    rows = reject(rows, (lengths != lengths[0]).any(axis=0), lambda _: f"{', '.join(named)} differ in length")
    rows = reject(rows, lengths[0] == 0, lambda _: f"{named[0]} has no items")
    is_live = to_mask(rows[REASON].is_null())
    counts = np.where(is_live, lengths[0], 1)
    owners, places = np.repeat(np.arange(len(rows)), counts), positions_in_row(counts)
    rows = rows.take(owners).append_column(ITEM, pa.array(places, pa.int32(), mask=~is_live[owners]))
    for (name, items), own in zip(columns.items(), lengths, strict=True):
        found = pa.array((np.cumsum(own) - own)[owners] + places, mask=~is_live[owners])
        rows = with_column(rows, name, pc.list_flatten(items).take(found))
    return rows


def _derived(engine: SqlEngine, steps: Sequence[Step], rows: pa.Table) -> pa.Table:
    for step in steps:
        names = [resolve(name, rows.column_names) or name for name in step.reads]
        values, failed = engine.evaluate(step.sql, [rows[name] for name in names], len(rows))
        rows = reject(rows, failed, partial(_failure, step.name, names))
        rows = with_column(rows, step.name, values)
    return rows


def _failure(name: str, read: Sequence[str], row: dict[str, object]) -> str:
    shown = json.dumps({each: row[each] for each in sorted(read)}, default=str, separators=(",", ":"))
    return f"source.derive.{name} {SQL_FAILURE} {shown:.200}"
