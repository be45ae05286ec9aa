"""JSON Lines. Nested fields get dotted names, and numbers keep their spelling, so that no id passes through a float."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daybreak.hashing import hash_text
from daybreak.ingest.bookkeeping import data_columns, raw_block
from daybreak.ingest.formats import text
from daybreak.ingest.formats.layout import Layout, Span, Storage, require_few_columns
from daybreak.ingest.limits import MAX_NESTING, MAX_RECORD_BYTES

Value = str | list[str | None]

_decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
split = text.split


def inspect(layout: Layout) -> Layout:
    """The columns are the fields of the file's first megabytes."""
    first = next(read(layout, Span(), MAX_RECORD_BYTES // 2), pa.table({}))
    columns: dict[str, Storage] = {
        name: "list" if pa.types.is_list(first[name].type) else "text" for name in data_columns(first)
    }
    return replace(layout, columns=columns)


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    # As Python objects, rows take several times their size.
    for block in text.read_blocks(layout, span, min(block_bytes, 8 << 20)):
        yield _parse(block, layout)


def _parse(block: text.Block, layout: Layout) -> pa.Table:
    rows, lines, texts, unreadable = [], [], [], list(block.unreadable)
    names: dict[str, Any] = {}
    for number, line in enumerate(block.data.decode().split("\n"), block.first_line):
        if not line.strip():
            continue
        try:
            row = _row(line)
        except ValueError as error:
            unreadable.append((number, line, str(error)))
            continue
        names |= row
        require_few_columns(layout.location, len(names))
        rows.append(row)
        lines.append(number)
        texts.append(line)
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    return raw_block(columns, np.array(lines, np.int64), hash_text(pa.array(texts, pa.string())), unreadable)


def _row(line: str) -> dict[str, Value | None]:
    try:
        document = _decoder.decode(line)
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        row: dict[str, Value | None] = {}
        _flatten(document, "", 1, row)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error.msg} at character {error.colno}") from None
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep, which is the limit") from None
    if "\\ud" in line or "\\uD" in line:
        json.dumps(row, ensure_ascii=False).encode()  # raises a ValueError for half of a surrogate pair
    return row


def _flatten(document: dict[str, Any], prefix: str, depth: int, row: dict[str, Value | None]) -> None:
    if depth > MAX_NESTING:
        raise RecursionError
    for key, value in document.items():
        if isinstance(value, dict):
            _flatten(value, f"{prefix}{key}.", depth + 1, row)
        else:
            row[prefix + key] = [_scalar(item) for item in value] if isinstance(value, list) else _scalar(value)


def _scalar(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _column(values: list[Value | None]) -> pa.Array:
    if any(isinstance(value, list) for value in values):
        return pa.array([[value] if isinstance(value, str) else value for value in values], pa.list_(pa.string()))
    return pa.array(values, pa.string())
