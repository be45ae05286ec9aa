"""CSV, TSV and their relatives. Every field is read as text."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from daybreak.config.source import ReaderConfig
from daybreak.hashing import hash_text
from daybreak.ingest.readers import text
from daybreak.ingest.readers.header import STAND_IN, find_header
from daybreak.ingest.readers.layout import Layout, Span, require_few_columns
from daybreak.ingest.readers.quoting import without_spaces_before_quotes
from daybreak.rows.metadata import raw_block, to_mask

UNNAMED = "unnamed_"
PIECE_BYTES = 1 << 20
"""Arrow parses three times as fast where a piece stays in the processor's cache."""
_RETURN_STAND_IN = "\x1e"
"""Replaces a carriage return inside a line, at which Arrow would end the row."""

split = text.split


def inspect(layout: Layout, head: str, config: ReaderConfig, expected: Collection[str]) -> Layout:
    header = find_header(head, config, expected)
    require_few_columns(layout.location, len(header.names))
    names: dict[str, None] = {}
    for position, name in enumerate(header.names, 1):
        names[f"{name}_{position}" if name in names else name or f"{UNNAMED}{position}"] = None
    return replace(
        layout,
        columns=dict.fromkeys(names, "text"),
        repeated=tuple(name for name, kept in zip(header.names, names, strict=False) if name and name != kept),
        separator=header.separator,
        quote="" if config.quote == "none" else config.quote,
        skip_lines=header.skip_lines,
    )


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    for block in text.read_blocks(layout, span, block_bytes):
        yield _parse(block, layout)


def _parse(block: text.Block, layout: Layout) -> pa.Table:
    data, swaps = without_spaces_before_quotes(block.data, layout), {}
    for original, stand_in in ((layout.separator, STAND_IN), ("\r", _RETURN_STAND_IN)):
        if (original == "\r" or len(original.encode()) > 1) and original.encode() in data:
            data, swaps[stand_in] = data.replace(original.encode(), stand_in.encode()), original
    try:
        table, misfits = _fields(data, layout, PIECE_BYTES)
    except pa.ArrowInvalid:  # a row is longer than a piece
        table, misfits = _fields(data, layout, len(data) + 1)
    lines, misfit_lines = _line_numbers(table, misfits, block)
    columns = [column.combine_chunks() for column in table.columns]
    for stand_in, original in swaps.items():
        columns = [pc.replace_substring(column, stand_in, original) for column in columns]
    if swaps or b" " in data or (layout.separator != "\t" and b"\t" in data):
        columns = [pc.ascii_trim(column, " \t\r") for column in columns]
    named = dict(zip(layout.columns, columns, strict=True))
    joined = pc.binary_join_element_wise(*map(named.get, layout.hash_order), STAND_IN)
    named = {name: _empty_as_null(column) for name, column in named.items()}
    filled = to_mask(pc.greater(pc.binary_length(joined), len(columns) - 1))
    if not filled.all():
        named = {name: column.filter(filled) for name, column in named.items()}
    unreadable = [
        (int(line), row.text, f"it has {row.actual_columns} fields where {row.expected_columns} are expected")
        for line, row in zip(misfit_lines, misfits, strict=True)
        if row.text.strip(f" \t{layout.separator}{STAND_IN}\x1a")
    ]
    hashes = hash_text(joined)[filled] ^ layout.header_hash
    return raw_block(named, lines[filled], hashes, block.unreadable + unreadable)


def _empty_as_null(column: pa.Array) -> pa.Array:
    """It shares the text, where `if_else` would copy it. The column is not a slice."""
    is_filled = pc.greater(pc.binary_length(column), 0)
    return pa.Array.from_buffers(column.type, len(column), [is_filled.buffers()[1], *column.buffers()[1:]])


def _fields(data: bytes, layout: Layout, piece_bytes: int) -> tuple[pa.Table, list[csv.InvalidRow]]:
    """The rows with the right number of fields, and the others."""
    misfits = []

    def set_aside(row: csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    names = list(layout.columns)
    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=piece_bytes),
        csv.ParseOptions(
            delimiter=layout.separator if len(layout.separator.encode()) == 1 else STAND_IN,
            quote_char=layout.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return table, misfits


def _line_numbers(
    table: pa.Table, misfits: list[csv.InvalidRow], block: text.Block
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The line on which each row starts, allowing for newlines inside quotes."""
    fits = np.ones(len(table) + len(misfits), np.bool_)
    fits[[row.number - 1 for row in misfits]] = False
    heights = np.ones(len(fits), np.int64)
    if len(fits) != block.data.count(b"\n"):
        heights[fits] += sum(np.asarray(pc.count_substring(column, "\n")) for column in table.columns)
        heights[~fits] += np.array([row.text.count("\n") for row in misfits], np.int64)
    lines = block.first_line + np.cumsum(heights) - heights
    return lines[fits], lines[~fits]
