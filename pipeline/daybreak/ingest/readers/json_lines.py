"""JSON objects. Nested fields get dotted names, and numbers keep their spelling, so no id passes through a float."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from daybreak.hashing import hash_text
from daybreak.ingest.readers import text
from daybreak.ingest.readers.layout import FileStart, Layout, Span, require_few_columns
from daybreak.rows.column_types import Storage
from daybreak.rows.limits import MAX_BLOCK_CELLS, MAX_NESTING, MAX_RECORD_BYTES
from daybreak.rows.metadata import Unreadable, raw_block
from daybreak.rows.names import fold

Value = str | list[str | None]
_Parsed = tuple[int, str, dict[str, Value | None]]
"""A line's number, text and fields."""

_decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
split = text.split


def inspect(layout: Layout, start: FileStart) -> Layout:
    """Take the fields of the file's first megabytes as its columns."""
    columns: dict[str, Storage] = {}
    for block in islice(text.read_blocks(layout, Span(), MAX_RECORD_BYTES // 2), 1):
        for _, _, row in _rows(block, []):
            columns |= {name: "text" for name in row if name not in columns}
            columns |= {name: "list" for name, value in row.items() if isinstance(value, list)}
            require_few_columns(layout.location, len(columns))
    return replace(layout, columns=columns)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    # As Python objects, rows take several times their size.
    for block in text.read_blocks(layout, span, min(block_bytes, 8 << 20)):
        yield from _parse(block, layout)


def _parse(block: text.Block, layout: Layout) -> Iterator[pa.Table]:
    rows, unreadable = [], list(block.unreadable)
    names: dict[str, Any] = {}
    for parsed in _rows(block, unreadable):
        rows.append(parsed)
        names |= parsed[2]
        require_few_columns(layout.location, len(names))
        if len(rows) * len(names) > MAX_BLOCK_CELLS:
            yield _table(rows, names, [])
            rows, names = [], {}
    yield _table(rows, names, unreadable)


def _rows(block: text.Block, unreadable: list[Unreadable]) -> Iterator[_Parsed]:
    maps = {fold(name) for name in block.layout.maps}
    for number, raw in enumerate(block.data.decode().split("\n"), block.first_line):
        if line := raw.strip("\ufeff\x1a \t\r"):  # files joined end to end keep their marks
            try:
                yield number, line, _row(line, maps)
            except ValueError as error:
                unreadable.append((number, line, str(error)))


def _table(rows: list[_Parsed], names: Iterable[str], unreadable: list[Unreadable]) -> pa.Table:
    columns = {name: _column([row.get(name) for _, _, row in rows]) for name in names}
    lines, texts = [number for number, _, _ in rows], [line for _, line, _ in rows]
    return raw_block(columns, np.array(lines, np.int64), hash_text(pa.array(texts, pa.string())), unreadable)


def _row(line: str, maps: set[str]) -> dict[str, Value | None]:
    try:
        document = _decoder.decode(line)
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        row: dict[str, Value | None] = {}
        if line.count("{") + line.count("[") > MAX_NESTING and _is_too_deep(document):
            raise RecursionError
        _flatten(document, "", maps, row)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error.msg} at character {error.colno}") from None
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep, which is the limit") from None
    if "\\ud" in line or "\\uD" in line:
        json.dumps(row, ensure_ascii=False).encode()  # raises a ValueError for half of a surrogate pair
    return row


def _is_too_deep(document: dict[str, Any]) -> bool:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        inner = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in inner if isinstance(item, dict | list)]
    return bool(level)


def _flatten(document: dict[str, Any], prefix: str, maps: set[str], row: dict[str, Value | None]) -> None:
    for key, value in document.items():
        if isinstance(value, dict) and not (maps and fold(prefix + key) in maps):
            _flatten(value, f"{prefix}{key}.", maps, row)
        else:
            row[prefix + key] = [_scalar(item) for item in value] if isinstance(value, list) else _scalar(value)


def _scalar(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _column(values: list[Value | None]) -> pa.Array:
    if any(isinstance(value, list) for value in values):
        return pa.array([[value] if isinstance(value, str) else value for value in values], pa.list_(pa.string()))
    return pa.array(values, pa.string())
