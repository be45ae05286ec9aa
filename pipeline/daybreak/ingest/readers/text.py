"""Cut a text file into blocks of whole records, and decode them."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from daybreak.errors import PermanentError
from daybreak.ingest.readers.compression import Chunks, open_source
from daybreak.ingest.readers.decoding import recoded, to_utf8
from daybreak.ingest.readers.layout import Layout, Span, spans_between
from daybreak.ingest.readers.quoting import record_pattern
from daybreak.rows.limits import MAX_RECORD_BYTES
from daybreak.rows.metadata import Unreadable


@dataclass(frozen=True)
class Block:
    data: bytes
    """Whole records, each ending in a newline. Unreadable ones are blanked."""
    size: int
    """The bytes that it took in the file."""
    first_line: int
    unreadable: list[Unreadable]


def split(layout: Layout, span_bytes: int) -> list[Span]:
    """One pass finds where records end, which only the quotes before them can tell, and on which line."""
    starts = [(0, 1)]
    with _open(layout, Span()) as (stream, start, line):
        offset = start
        for block in _blocks(stream, layout, line, min(span_bytes, 1 << 24)):
            if offset - starts[-1][0] >= span_bytes:
                starts.append((offset, block.first_line))
            offset += block.size
    return spans_between(starts)


def read_blocks(layout: Layout, span: Span, block_bytes: int) -> Iterator[Block]:
    """Blocks in UTF-8, with \\n between lines."""
    with _open(layout, span) as (stream, _, line):
        for block in _blocks(stream, layout, line, block_bytes):
            data = re.sub(rb"\r+\n", b"\n", block.data) if b"\r" in block.data else block.data
            data, undecodable = to_utf8(data, layout.encoding, block.first_line, re.compile(record_pattern(layout)))
            yield Block(data, block.size, block.first_line, block.unreadable + undecodable)


@contextmanager
def _open(layout: Layout, span: Span) -> Iterator[tuple[BinaryIO, int, int]]:
    """The span's records, and the offset and line at which they start."""
    with open_source(layout.location) as file:
        stream = recoded(file, layout) if layout.recode else file
        offset, line = span.start, span.first_line
        if span.start:
            stream.seek(span.start)
        else:
            if stream.peek(3).startswith(codecs.BOM_UTF8):  # type: ignore[attr-defined]
                offset += len(stream.read(3))
            offset += sum(len(stream.readline()) for _ in range(layout.skip_lines))
            line += layout.skip_lines
        if (end := span.end) is not None:
            stream = io.BufferedReader(Chunks(lambda size: file.read(min(size, end - file.tell()))))
        yield stream, offset, line


def _blocks(stream: BinaryIO, layout: Layout, line: int, block_bytes: int) -> Iterator[Block]:
    data = stream.read(block_bytes)
    while data:
        _require_short_lines(data, layout, line)
        more = stream.read(block_bytes)
        if not more and not data.endswith(b"\n"):
            data += b"\n"
        block = _whole_records(data, layout, line, is_last=not more)
        if block.size:
            yield block
        line += block.data.count(b"\n")
        data = data[block.size :] + more


def _require_short_lines(data: bytes, layout: Layout, line: int) -> None:
    start = 0
    while len(data) - start > MAX_RECORD_BYTES:
        end = data.rfind(b"\n", start, start + MAX_RECORD_BYTES + 1)
        if end < 0:
            number = line + data.count(b"\n", 0, start)
            raise PermanentError(
                f"{layout.location}, line {number:,} is longer than the limit of {MAX_RECORD_BYTES >> 20} MB. "
                "Check that the file has one row on each line."
            )
        start = end + 1


def _whole_records(data: bytes, layout: Layout, line: int, is_last: bool) -> Block:
    """A line with a stray opening quote is set aside, or it would swallow the rows after it."""
    end = data.rfind(b"\n") + 1
    if not layout.quote or layout.quote.encode() not in data:
        return Block(data[:end], end, line, [])
    records = re.compile(rb"(?:%s|(?!))*+" % record_pattern(layout))
    pieces: list[bytes] = []
    unreadable: list[Unreadable] = []
    position, number = 0, line
    while True:
        stop = match.end() if (match := records.match(data, position, end)) else position
        pieces.append(data[position:stop])
        if stop == end or (not is_last and end - stop < MAX_RECORD_BYTES):
            return Block(b"\n".join(pieces), stop, line, unreadable)
        number += pieces[-1].count(b"\n")
        position = data.index(b"\n", stop) + 1
        reason = "a quote opens a field and does not close it; if quotes are plain text here, set quote: none"
        unreadable.append((number, data[stop:position].decode(errors="replace").rstrip("\r\n"), reason))
        number += 1
