"""A span of a file becomes blocks of typed rows, with the config's names. Runs in Spark's tasks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.ingest.readers.formats import read_raw
from daybreak.ingest.readers.layout import Layout, Span
from daybreak.rows.column_types import ColumnType
from daybreak.rows.ids import without_float_spellings, without_zero_fractions
from daybreak.rows.metadata import KEY, LINE, REASON, SOURCE, TEXT, data_columns, reject, to_mask, with_column
from daybreak.rows.names import MAP_WEIGHTS, respell
from daybreak.rows.numerals import find_decimal_mark
from daybreak.rows.values import ARROW_TYPES, Spelling, convert_column, expected

ROW_METADATA = pa.schema(
    {SOURCE: pa.int64(), LINE: pa.int64(), KEY: pa.int64(), REASON: pa.string(), TEXT: pa.string()}
)


@dataclass(frozen=True)
class ParseTask:
    source: int
    """The file's position among those being converted."""
    layout: Layout
    span: Span
    size: int = 0
    """About how many bytes of the file it reads."""


@dataclass(frozen=True)
class Parser:
    types: dict[str, ColumnType]
    spelling: Spelling
    finds_decimal: bool
    used: frozenset[str] = frozenset()
    """The columns that the config reads."""
    ids: frozenset[str] = frozenset()
    """Features in which 7.0 is 7, unless they also have values such as 7.1."""
    keys: frozenset[str] = frozenset()
    """Columns in which it always is, as they must match those of other files."""
    tasks: dict[str, str] = field(default_factory=dict)
    """By column, a task whose label reads it."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*((name, ARROW_TYPES[kind.storage]) for name, kind in self.types.items()), *ROW_METADATA])

    def blocks(self, task: ParseTask) -> Iterator[pa.Table]:
        parser = self
        for raw in read_raw(task.layout, task.span):
            named = self.named(raw)
            parser = parser.with_decimal_of(named, task.layout)
            typed = with_types(self._without_objects(named, task.layout), parser.types, parser.spelling, self.tasks)
            typed = self._with_ids_respelled(typed)
            yield with_column(typed, SOURCE, pa.array(np.full(len(typed), task.source))).select(self.schema.names)

    def named(self, raw: pa.Table) -> pa.Table:
        """Spell names as the config does, and fill the columns that the block lacks: a map's weights, or nothing."""
        header = data_columns(raw)
        named = raw.rename_columns(dict(zip(header, respell(header, self.types), strict=True)))
        present, empty = dict(zip(named.column_names, named.columns, strict=True)), pa.nulls(len(named), pa.string())
        return pa.table({name: present.get(name.removesuffix(MAP_WEIGHTS), empty) for name in self.types} | present)

    def _with_ids_respelled(self, block: pa.Table) -> pa.Table:
        for name in self.ids | self.keys:
            if name in self.types and self.types[name].storage in ("text", "list"):
                is_key = name in self.keys and self.types[name].storage == "text"
                respell_ids = without_zero_fractions if is_key else without_float_spellings
                block = with_column(block, name, respell_ids(block[name].combine_chunks()))
        return block

    def with_decimal_of(self, block: pa.Table, layout: Layout) -> "Parser":
        if not self.finds_decimal:
            return self
        text = list(self._numerals(block))
        if layout.format == "jsonl" and any(pc.any(pc.match_substring(values, ".")).as_py() for _, values in text):
            mark: str | None = "."  # JSON's own numbers, which a stray "1,5" must not turn into thousands
        else:
            mark = find_decimal_mark(text, str(layout.location), doubt_points=layout.separator == ";")
        return replace(self, spelling=replace(self.spelling, decimal=mark), finds_decimal=False) if mark else self

    def _numerals(self, block: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
        for name, kind in self.types.items():
            if block[name].type == pa.string() and kind.storage == "number":
                yield name, block[name]
            elif block[name].type == pa.string() and kind.storage == "number_list" and kind.separator:
                yield name, pc.list_flatten(pc.split_pattern(block[name], kind.separator))

    def _without_objects(self, block: pa.Table, layout: Layout) -> pa.Table:
        """Reject the rows that have an object in place of a value. Flattened, it would read as missing."""
        for path in data_columns(block) if layout.format == "jsonl" else ():
            if (name := path.partition(".")[0]) != path and name in self.used:
                is_object = to_mask(block[path].is_valid()) & to_mask(block[name].is_null())
                block = reject(block, is_object, partial(_an_object, name))
        return block


def with_types(
    table: pa.Table, types: dict[str, ColumnType], spelling: Spelling, tasks: Mapping[str, str] = {}
) -> pa.Table:
    """Convert these columns, and reject the rows in which a value does not fit. `tasks` says whose label reads one."""
    converted = {name: convert_column(table[name], kind, spelling) for name, kind in types.items()}
    for name, (_, bad) in converted.items():
        wanted = expected(types[name]) + (f" (for the label of {tasks[name]})" if name in tasks else "")
        table = reject(table, bad, partial(misfit, name, wanted))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(columns | {name: values for name, (values, _) in converted.items()})


def _an_object(name: str, _: object) -> str:
    return f"{name} is an object, not a value"


def misfit(name: str, wanted: str, row: dict[str, object]) -> str:
    shown = f"{(value := row[name])!r:.60}"
    if isinstance(value, list) and not shown.endswith("]"):
        shown += f"... ({len(value):,} items)"
    return f"{name} is {shown}, not {wanted}"
