"""Find a text file's encoding, and turn its bytes into UTF-8."""

import codecs
import io
import re
from typing import BinaryIO

import pyarrow as pa

from daybreak.errors import PermanentError
from daybreak.ingest.readers.compression import Chunks
from daybreak.ingest.readers.layout import Layout
from daybreak.rows.metadata import Unreadable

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
        lines = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
        encoding = "utf-8" if _is_mostly_utf8(lines.decode(errors="surrogateescape")) else "cp1252"
    return head.decode(encoding, "replace").removeprefix("\ufeff")


def needs_recoding(text: str, encoding: str | None) -> bool:
    return encoding not in (None, "utf-8") or ("\r" in text and text.count("\r") > 2 * text.count("\n") + 1)


def recoded(file: BinaryIO, layout: Layout) -> BinaryIO:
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


def to_utf8(
    data: bytes, encoding: str | None, first_line: int, record: re.Pattern[bytes]
) -> tuple[bytes, list[Unreadable]]:
    """Damaged records are blanked whole: half of a quoted field would swallow the rows after it."""
    if _is_utf8(data):
        return data, []
    text = data.decode(errors="surrogateescape")
    if encoding is None and not _is_mostly_utf8(text):
        return codecs.charmap_decode(data, "strict", _WINDOWS_1252)[0].encode(), []
    records, unreadable, line = record.findall(data), [], first_line
    for index, raw in enumerate(records):
        if _UNDECODED.search(raw.decode(errors="surrogateescape")):
            shown = raw.decode(errors="backslashreplace").rstrip("\n")
            unreadable.append((line, shown, "it is not valid UTF-8; check the encoding key"))
            records[index] = b"\n" * raw.count(b"\n")
        line += raw.count(b"\n")
    return b"".join(records), unreadable


def _is_mostly_utf8(text: str) -> bool:
    return _DECODED.subn("", text)[1] >= _UNDECODED.subn("", text)[1]


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        pa.array([data], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
