"""A span of a file becomes blocks of typed rows, with the config's names. Runs in Spark's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from daybreak.ingest.bookkeeping import KEY, LINE, REASON, SOURCE, TEXT, data_columns, reject, with_column
from daybreak.ingest.formats.layout import Layout, Span
from daybreak.ingest.names import respell
from daybreak.ingest.numerals import find_decimal_mark
from daybreak.ingest.reader import read_raw
from daybreak.ingest.values import ARROW_TYPES, EXPECTED, ColumnType, Spelling, convert_column

BOOKKEEPING = pa.schema({SOURCE: pa.int64(), LINE: pa.int64(), KEY: pa.int64(), REASON: pa.string(), TEXT: pa.string()})


@dataclass(frozen=True)
class Task:
    source: int
    """The file's position among those being converted."""
    layout: Layout
    span: Span


@dataclass(frozen=True)
class Parser:
    types: dict[str, ColumnType]
    spelling: Spelling
    finds_decimal: bool

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*((name, ARROW_TYPES[kind.storage]) for name, kind in self.types.items()), *BOOKKEEPING])

    def blocks(self, task: Task) -> Iterator[pa.Table]:
        parser = self
        for raw in read_raw(task.layout, task.span):
            named = self.named(raw)
            parser = parser.with_decimal_of(named, task.layout)
            typed = with_types(named, parser.types, parser.spelling)
            yield with_column(typed, SOURCE, pa.array(np.full(len(typed), task.source))).select(self.schema.names)

    def named(self, raw: pa.Table) -> pa.Table:
        """With the config's spelling of names, and empty columns for those that the block lacks."""
        header = data_columns(raw)
        named = raw.rename_columns(dict(zip(header, respell(header, self.types), strict=True)))
        for name in self.types.keys() - set(named.column_names):
            named = named.append_column(name, pa.nulls(len(named), pa.string()))
        return named

    def with_decimal_of(self, block: pa.Table, layout: Layout) -> "Parser":
        if not self.finds_decimal:
            return self
        numbers = (name for name, kind in self.types.items() if kind.storage == "number")
        text = [(name, block[name]) for name in numbers if block[name].type == pa.string()]
        mark = find_decimal_mark(text, str(layout.location), doubt_points=layout.separator == ";")
        return replace(self, spelling=replace(self.spelling, decimal=mark), finds_decimal=False) if mark else self


def with_types(table: pa.Table, types: dict[str, ColumnType], spelling: Spelling) -> pa.Table:
    """Convert these columns, and reject the rows in which a value does not fit."""
    converted = {name: convert_column(table[name], kind, spelling) for name, kind in types.items()}
    for name, (_, bad) in converted.items():
        table = reject(table, bad, partial(misfit, name, EXPECTED[types[name].storage]))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(columns | {name: values for name, (values, _) in converted.items()})


def misfit(name: str, expected: str, row: dict[str, object]) -> str:
    return f"{name} is {row[name]!r:.60}, not {expected}"
