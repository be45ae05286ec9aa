"""CSV, TSV and their relatives. Every field is read as text."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from daybreak.errors import PermanentError
from daybreak.hashing import hash_text
from daybreak.ingest.readers import dialects, text
from daybreak.ingest.readers.dialects import BACKSLASH, STAND_IN
from daybreak.ingest.readers.layout import FileStart, Layout, Span, hash_order, require_few_columns
from daybreak.rows.metadata import raw_block, to_mask

UNNAMED = "unnamed_"
PIECE_BYTES = 1 << 20
"""Arrow parses three times as fast where a piece stays in the processor's cache."""
_TELLING_BYTES = 1 << 16
"""Of the start. A quote further on is judged with its block, as its field may be cut here."""
_RETURN_STAND_IN = "\x1e"
"""Replaces a carriage return inside a line, at which Arrow would end the row."""

split = text.split


def inspect(layout: Layout, start: FileStart) -> Layout:
    config, header = start.config, dialects.find_header(start.text, start.config, start.expected)
    require_few_columns(layout.location, len(header.names))
    names: dict[str, None] = {}
    for position, name in enumerate(header.names, 1):
        names[f"{name}_{position}" if name in names else name or f"{UNNAMED}{position}"] = None
    is_hive = header.separator == dialects.HIVE_SEPARATOR and not config.separator and not config.escape
    quote = "" if config.quote == "none" or is_hive else config.quote
    layout = replace(
        layout,
        columns=dict.fromkeys(names, "text"),
        repeated=tuple(name for name, kept in zip(header.names, names, strict=False) if name and name != kept),
        separator=header.separator,
        quote=quote,
        escape={None: "", "backslash": BACKSLASH, "doubled": quote}[config.escape],
        skip_lines=0 if header.is_below_rows else header.line,
        header_line=header.line if header.is_below_rows else 0,
        directive=header.directive,
        null="-" if header.directive and config.null_values is None else "",
    )
    rows = start.text.split("\n", layout.skip_lines)[-1].encode() + b"\n"
    return dialects.with_quoting(layout, rows[:_TELLING_BYTES], rows[_TELLING_BYTES:])


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    for block in text.read_blocks(layout, span, block_bytes):
        yield _parse(_without_directives(block) if layout.directive else block, block.layout)


def _without_directives(block: text.Block) -> text.Block:
    """Blank a W3C log's directives. A server repeats them whenever it restarts, perhaps with other fields."""
    found = re.findall(dialects.FIELDS_DIRECTIVE.encode(), block.data)
    if any(fields.decode().strip() != block.layout.directive for fields in found):
        raise PermanentError(f"{block.layout.location} has #Fields lines that differ. Split it where they change.")
    return replace(block, data=re.sub(rb"(?m)^#.*", b"", block.data))


def _parse(block: text.Block, layout: Layout) -> pa.Table:
    data, swaps = dialects.for_arrow(block.data, layout), {}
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
    ordered, names_hash = hash_order(named)
    joined = pc.binary_join_element_wise(*map(named.get, ordered), STAND_IN)
    named = {name: _missing_as_null(column, layout.null) for name, column in named.items()}
    filled = to_mask(pc.greater(pc.binary_length(joined), len(columns) - 1)) & (lines != layout.header_line)
    if not filled.all():
        named = {name: column.filter(filled) for name, column in named.items()}
    unreadable = [
        (int(line), row.text, f"it has {row.actual_columns} fields where {row.expected_columns} are expected")
        for line, row in zip(misfit_lines, misfits, strict=True)
        if row.text.strip(f" \t{layout.separator}{STAND_IN}\x1a")
    ]
    hashes = hash_text(joined)[filled] ^ names_hash
    return raw_block(named, lines[filled], hashes, block.unreadable + unreadable)


def _missing_as_null(column: pa.Array, null: str) -> pa.Array:
    """Make missing fields null without copying the text, as `if_else` would. The column is not a slice."""
    is_filled = pc.greater(pc.binary_length(column), 0)
    is_filled = pc.and_(is_filled, pc.not_equal(column, null)) if null else is_filled
    return pa.Array.from_buffers(column.type, len(column), [is_filled.buffers()[1], *column.buffers()[1:]])


def _fields(data: bytes, layout: Layout, piece_bytes: int) -> tuple[pa.Table, list[csv.InvalidRow]]:
    """Parse the rows with the right number of fields, and list the others."""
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
            escape_char=BACKSLASH if layout.escape == BACKSLASH and not layout.quote else False,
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
    """Find the line on which each row starts, allowing for newlines inside quotes."""
    fits = np.ones(len(table) + len(misfits), np.bool_)
    fits[[row.number - 1 for row in misfits]] = False
    heights = np.ones(len(fits), np.int64)
    if len(fits) != block.lines:
        heights[fits] += sum(np.asarray(pc.count_substring(column, "\n")) for column in table.columns)
        heights[~fits] += np.array([row.text.count("\n") for row in misfits], np.int64)
        _require_no_swallowed_rows(block, heights)
    lines = block.first_line + np.cumsum(heights) - heights
    return lines[fits], lines[~fits]


def _require_no_swallowed_rows(block: text.Block, heights: NDArray[np.int64]) -> None:
    """Refuse quotes that mostly enclose what look like whole rows. Prose has commas, so two such lines prove little."""
    layout, separator = block.layout, block.layout.separator.encode()
    if layout.escape or len(layout.columns) == 1:
        return
    is_whole = [line.count(separator) == len(layout.columns) - 1 for line in block.data.split(b"\n")]
    tall = [(end - height, end) for height, end in zip(heights, np.cumsum(heights), strict=True) if height > 1]
    doubtful = [start for start, end in tall if all(is_whole[start:end]) and (end - start > 2 or separator != b",")]
    if len(doubtful) > len(tall) / 2:
        raise PermanentError(
            f"{layout.location}, line {block.first_line + doubtful[0]:,}: a quote encloses lines that look like whole "
            "rows. If they are, set source.quote to none; if they are one value, set source.escape to doubled."
        )
