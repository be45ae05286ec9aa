"""Cut a text file into blocks of whole records, and decode them."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa

from daybreak.errors import PermanentError
from daybreak.ingest.bookkeeping import Unreadable
from daybreak.ingest.formats.layout import Layout, Span, spans_between
from daybreak.ingest.limits import MAX_RECORD_BYTES
from daybreak.ingest.streams import Chunks, open_source

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WINDOWS_1252 = "".join(bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(256))
"""Latin-1 as Windows writes it, with the five unassigned bytes kept."""
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[\x80-\udc7f\udd00-\U0010ffff]")


@dataclass(frozen=True)
class Block:
    data: bytes
    """Whole records, each ending in a newline. Unreadable ones are blanked."""
    size: int
    """The bytes that it took in the file."""
    first_line: int
    unreadable: list[Unreadable]


def detect_encoding(head: bytes, configured: str | None) -> str | None:
    marked = next((name for bom, name in _BOMS.items() if head.startswith(bom)), None)
    if marked or configured:
        return marked or ("utf-8" if configured == "utf-8-sig" else configured)
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def decode_head(head: bytes, encoding: str | None) -> str:
    """The start of a file, for finding its layout; the last character may be cut."""
    if encoding is None:
        encoding = "utf-8" if _is_utf8(head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head) else "cp1252"
    return head.decode(encoding, "replace").removeprefix("\ufeff")


def needs_recoding(text: str, encoding: str | None) -> bool:
    return encoding not in (None, "utf-8") or ("\r" in text and text.count("\r") > 2 * text.count("\n") + 1)


def split(layout: Layout, span_bytes: int) -> list[Span]:
    """One pass finds where records end, which only the quotes before them can tell, and on which line."""
    starts = [(0, 1)]
    with _open(layout, Span()) as (stream, offset, line):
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
            data, undecodable = _to_utf8(data, layout.encoding, block.first_line)
            yield Block(data, block.size, block.first_line, block.unreadable + undecodable)


@contextmanager
def _open(layout: Layout, span: Span) -> Iterator[tuple[BinaryIO, int, int]]:
    """The span's records, and the offset and line at which they start."""
    with open_source(layout.location) as file:
        stream = _recoded(file, layout) if layout.recode else file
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


def _recoded(file: BinaryIO, layout: Layout) -> BinaryIO:
    # Where only the line ends need changing, Latin-1 passes the bytes through as they are.
    through = layout.encoding in (None, "utf-8")
    text = io.TextIOWrapper(file, "latin-1" if through else layout.encoding, newline=None)

    def read(size: int) -> bytes:
        try:
            return text.read(size).encode("latin-1" if through else "utf-8")
        except UnicodeError as error:
            raise PermanentError(
                f"{layout.location} is not valid {layout.encoding}: {error}. Correct source.encoding, or the file."
            ) from None

    return io.BufferedReader(Chunks(read))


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
    records = _well_formed_records(layout)
    pieces: list[bytes] = []
    unreadable, position, number = [], 0, line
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


def _well_formed_records(layout: Layout) -> re.Pattern[bytes]:
    quote, separator = re.escape(layout.quote.encode()), re.escape(layout.separator.encode())
    inside = rb"[^%s\n]" % re.escape(layout.separator.encode()[-1:])
    # `|(?!)` never matches. It works around possessive repeats that lose their place before Python 3.11.5.
    field = rb"(?<!%s)%s(?:[^%s]++|%s%s|(?!))*+%s(?= *(?:%s|\r*\n))" % (inside, *[quote] * 5, separator)
    return re.compile(rb"(?:(?:[^%s\n]++|%s|(?<=%s)%s|(?!))*+\n|(?!))*+" % (quote, field, inside, quote))


def _to_utf8(data: bytes, encoding: str | None, first_line: int) -> tuple[bytes, list[Unreadable]]:
    if _is_utf8(data):
        return data, []
    text = data.decode(errors="surrogateescape")
    if encoding is None and len(_DECODED.findall(text)) < len(_UNDECODED.findall(text)):
        return codecs.charmap_decode(data, "strict", _WINDOWS_1252)[0].encode(), []  # type: ignore[arg-type]
    lines, unreadable = text.split("\n"), []
    for index, line in enumerate(lines):
        if _UNDECODED.search(line):
            shown = line.encode(errors="surrogateescape").decode(errors="backslashreplace")
            unreadable.append((first_line + index, shown, "it is not valid UTF-8; check the encoding key"))
            lines[index] = ""
    return "\n".join(lines).encode(), unreadable


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        pa.array([data], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
