"""Cut a text file into blocks of whole records, in UTF-8."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO

from daybreak.errors import PermanentError
from daybreak.ingest.readers import dialects
from daybreak.ingest.readers.compression import chunks_of, open_source, stream_of
from daybreak.ingest.readers.layout import Layout, Span, spans_of, too_long
from daybreak.rows.limits import MAX_RECORD_BYTES
from daybreak.rows.metadata import Unreadable

WIDE_ENCODINGS = ("utf-16", "utf-32", "utf-16-le", "utf-16-be")
BETWEEN_OBJECTS = rb'\}[ \t]*+(?=\{\s*"(?:[^"\\\n]|\\.){0,200}"\s*:)'
"""The end of a JSON object that another follows. Inside a string the key's quotes would be escaped."""
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "cp1252", *WIDE_ENCODINGS)
_CONTROLS_AS_SPACES = bytes.maketrans(b"\1\2\3\x1a\x1b\x1e\x1f", b" " * 7)


@dataclass(frozen=True)
class Block:
    data: bytes
    """Whole records, each ending in a newline. Unreadable ones are blanked."""
    size: int
    """The bytes that it took in the file."""
    first_line: int
    unreadable: list[Unreadable]
    layout: Layout
    """With what the rows so far have told of quoting."""

    @cached_property
    def lines(self) -> int:
        return self.data.count(b"\n")


def encoding_of(lines: list[bytes]) -> str | None:
    """Have chardet name the encoding of these lines. None is ASCII.

    To chardet one damaged byte disproves UTF-8, so lines with intact accents, if there are any, stand for the rest.
    """
    import chardet

    intact = [
        line for line in lines if not line.isascii() and not re.search("[\0\ufffd]", line.decode("utf-8", "replace"))
    ]
    sample = b"".join(intact or lines).translate(_CONTROLS_AS_SPACES)
    name = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    return None if name in (None, "ascii") else str(name).removesuffix("-sig")


def split(layout: Layout, span_bytes: int) -> list[Span]:
    """Find, in one pass, where records end and on which line. Only the quotes before them can tell."""

    def pieces() -> Iterator[tuple[int, int, int]]:
        with _open(layout, Span()) as (stream, start, line):
            offset, end = 0, start  # the header counts towards the first piece
            for block in _blocks(stream, layout, line, min(span_bytes, 1 << 24)):
                end += block.size
                yield offset, block.first_line, end - offset
                offset = end

    return spans_of(pieces(), span_bytes)


def read_blocks(layout: Layout, span: Span, block_bytes: int) -> Iterator[Block]:
    """Read a span as blocks in UTF-8, with \\n between lines."""
    encoding = "utf-8" if layout.recode else layout.encoding
    with _open(layout, span) as (stream, _, line):
        for block in _blocks(stream, layout, line, block_bytes):
            plain = replace(block, data=re.sub(rb"\r+\n", b"\n", block.data)) if b"\r" in block.data else block
            if encoding != "utf-8" and not plain.data.isascii():
                encoding = _only_encoding(plain.data, encoding, layout)
            yield _decoded(plain, encoding or "utf-8")


def _only_encoding(data: bytes, so_far: str | None, layout: Layout) -> str | None:
    """Name a file's encoding by its first accents, and refuse later ones that disagree."""
    found = encoding_of([line for line in data.replace(b"\0", b"").splitlines(keepends=True) if not line.isascii()])
    if so_far and found == "utf-8":
        raise PermanentError(
            f"{layout.location} starts as Latin-1 and goes on as UTF-8. Set source.encoding to utf-8, which rejects "
            "the rows that are not, or to cp1252."
        )
    return so_far or found


def _decoded(block: Block, encoding: str) -> Block:
    """Recode a block as UTF-8.

    A damaged record is blanked whole: half of a quoted field would swallow the rows after it.
    """
    try:
        return block if block.data.isascii() else replace(block, data=block.data.decode(encoding).encode())
    except UnicodeDecodeError:
        records, unreadable, line = [], list(block.unreadable), block.first_line
    for raw in re.findall(dialects.record_pattern(block.layout), block.data):
        try:
            records.append(raw.decode(encoding))
        except UnicodeDecodeError:
            shown = raw.decode(encoding, "backslashreplace").rstrip("\n")
            unreadable.append((line, shown, f"it is not valid {encoding}; check the encoding key"))
            records.append("\n" * raw.count(b"\n"))
        line += raw.count(b"\n")
    return replace(block, data="".join(records).encode(), unreadable=unreadable)


@contextmanager
def _open(layout: Layout, span: Span) -> Iterator[tuple[BinaryIO, int, int]]:
    """Open the span's records, with the offset and line at which they start."""
    with open_source(layout.location) as file:
        stream = stream_of(_recoded(file, layout)) if layout.recode or layout.breaks == "cr" else file
        if layout.breaks in ("joined", "indented"):
            stream = stream_of(_an_object_a_line(stream, is_indented=layout.breaks == "indented"))
        offset, line = span.start, span.first_line
        if span.start:
            stream.seek(span.start)
        else:
            if stream.peek(3).startswith(codecs.BOM_UTF8):  # type: ignore[attr-defined]
                offset += len(stream.read(3))
            offset += sum(len(stream.readline()) for _ in range(layout.skip_lines))
            line += layout.skip_lines
        yield stream if span.end is None else stream_of(chunks_of(file, span.end)), offset, line


def _recoded(file: BinaryIO, layout: Layout) -> Iterator[bytes]:
    """Stream a file with its encoding and line ends made plain.

    Where only the line ends need changing, Latin-1 passes the bytes through as they are.
    """
    text = io.TextIOWrapper(file, layout.encoding if layout.recode else "latin-1", newline=None)
    try:
        while chunk := text.read(1 << 18):
            yield chunk.encode("utf-8" if layout.recode else "latin-1")
    except UnicodeError as error:
        raise PermanentError(
            f"{layout.location} is not valid {layout.encoding}: {error}. Correct source.encoding, or the file."
        ) from None


def _an_object_a_line(stream: BinaryIO, is_indented: bool) -> Iterator[bytes]:
    """Put each JSON object on a line of its own.

    The end of each chunk is held back, as the next object's first key may be cut there.
    """
    held = b""
    for chunk in chunks_of(stream):
        data = re.sub(BETWEEN_OBJECTS, b"}\n", held + chunk.translate(None, b"\r\n" * is_indented))
        held, data = data[-1024:], data[:-1024]
        yield data
    yield held


def _blocks(stream: BinaryIO, layout: Layout, line: int, block_bytes: int) -> Iterator[Block]:
    data = stream.read(block_bytes)
    while data:
        _require_short_lines(data, layout, line)
        more = stream.read(block_bytes)
        if not more and not data.endswith(b"\n"):
            data += b"\n"
        layout = dialects.with_quoting(layout, data, more)
        block = _whole_records(data, layout, line, is_last=not more)
        if block.size:
            yield block
        line += block.lines
        data = data[block.size :] + more


def _require_short_lines(data: bytes, layout: Layout, line: int) -> None:
    start = 0
    while len(data) - start > MAX_RECORD_BYTES:
        end = data.rfind(b"\n", start, start + MAX_RECORD_BYTES + 1)
        if end < 0:
            raise too_long(layout.location, line + data.count(b"\n", 0, start))
        start = end + 1


def _whole_records(data: bytes, layout: Layout, line: int, is_last: bool) -> Block:
    """Cut off the records that are whole.

    A line with a stray opening quote is set aside, or it would swallow the rows after it.
    """
    end, special = data.rfind(b"\n") + 1, layout.quote or layout.escape
    if not special or special.encode() not in data:
        return Block(data[:end], end, line, [], layout)
    records = re.compile(rb"(?:%s|(?!))*+" % dialects.record_pattern(layout))
    pieces: list[bytes] = []
    unreadable: list[Unreadable] = []
    position, number = 0, line
    while True:
        stop = match.end() if (match := records.match(data, position, end)) else position
        pieces.append(data[position:stop])
        if stop == end or (not is_last and end - stop < MAX_RECORD_BYTES):
            return Block(b"\n".join(pieces), stop, line, unreadable, layout)
        number += pieces[-1].count(b"\n")
        position = data.index(b"\n", stop) + 1
        reason = "a quote opens a field and does not close it; if quotes are plain text here, set quote: none"
        unreadable.append((number, data[stop:position].decode(errors="replace").rstrip("\r\n"), reason))
        number += 1
