"""Read a source file of any format as blocks of raw rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any, Protocol, cast

import pyarrow as pa

from daybreak.errors import PermanentError
from daybreak.ingest.readers import libsvm, text
from daybreak.ingest.readers.compression import open_source
from daybreak.ingest.readers.layout import FileStart, Layout, Span, too_long
from daybreak.rows.limits import MAX_RECORD_BYTES
from daybreak.rows.names import resolve
from daybreak.storage.tfrecords import is_header

BLOCK_BYTES = 16 << 20
SPAN_BYTES = 128 << 20
SAMPLE_BYTES = 1 << 20
_HEAD_BYTES = 1 << 17
_MAGIC = {"parquet": b"PAR1", "orc": b"ORC", "avro": b"Obj\1"}
_UNREAD = {b"SEQ\6": "a Hadoop SequenceFile", b"RCF\1": "an RCFile", b"ARROW1\0": "an Arrow file", b"\x89LZO": "LZO"}
_CONTROLS = re.compile("[\0\4-\b\x0e-\x19]")
"""Those that no text uses; Hive's separators are the three that are left out."""
_LISTS_FILES = re.compile(rb'(s3a?|gs|file)://|"(entries|files|dataFileS3Key|manifestFilesS3Key)"')


class Reader(Protocol):
    """What each format's module has."""

    def inspect(self, layout: Layout, start: FileStart) -> Layout:
        """Find the file's columns, and all else that reading it needs."""

    def split(self, layout: Layout, span_bytes: int) -> list[Span]:
        """Cut the file into spans that can be read apart."""

    def read(self, layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
        """Read a span's rows, each with its line and key, and the reason for those that cannot be read."""


def inspect_file(layout: Layout, start: FileStart) -> Layout:
    """Find a file's format from its first bytes, and have that format's reader fill in the layout."""
    with open_source(layout.location) as stream:
        head, splittable = stream.read(_HEAD_BYTES), stream.seekable()
        if max(head.count(b"\n"), head.count(b"\r")) < 10:
            head += stream.read(MAX_RECORD_BYTES)
    if not head or _is_manifest(layout.location.name, head):
        return replace(layout, format="empty")
    name: Any = start.config.format or _binary_format(head)
    layout = replace(layout, splittable=splittable)
    if name in (*_MAGIC, "tfrecord"):
        layout = replace(layout, format=name)
    else:
        layout, start = _as_text(layout, start, head)
    return layout if layout.format == "empty" else _reader(layout).inspect(layout, start)


def split_file(layout: Layout, span_bytes: int = SPAN_BYTES) -> list[Span]:
    return _reader(layout).split(layout, span_bytes) if layout.splittable else [Span()]


def read_raw(layout: Layout, span: Span, block_bytes: int = BLOCK_BYTES) -> Iterator[pa.Table]:
    """Read a span. Partition columns are added after the keys are made, so a file that moves keeps its keys."""
    for block in () if layout.format == "empty" else _reader(layout).read(layout, span, block_bytes):
        names = block.column_names
        lacking = {name: value for name, value in layout.view.partition.items() if not resolve(name, names)}
        added = [pa.repeat(pa.scalar(value, pa.string()), len(block)) for value in lacking.values()]
        yield pa.table([*block.columns, *added], [*names, *lacking]) if lacking else block


def read_sample(layout: Layout) -> pa.Table | None:
    """Read the file's first rows, if it has any."""
    return next((block for block in read_raw(layout, Span(), SAMPLE_BYTES) if len(block)), None)


def _reader(layout: Layout) -> Reader:
    return cast(Reader, import_module(f"daybreak.ingest.readers.{layout.format.replace('jsonl', 'json_lines')}"))


def _is_manifest(name: str, head: bytes) -> bool:
    """Tell whether a file is a warehouse's list of an export's files."""
    return bool(re.search(r"(?i)manifest(-\w+)?(\.json|\.csv)?$", name) and _LISTS_FILES.search(head.lstrip()[:200]))


def _binary_format(head: bytes) -> str | None:
    is_binary = bool(_CONTROLS.search(head[:_HEAD_BYTES].decode("latin-1")))
    found = (name for name, magic in _MAGIC.items() if is_binary and head.startswith(magic))
    return "tfrecord" if is_header(head) else next(found, None)


def _as_text(layout: Layout, start: FileStart, head: bytes) -> tuple[Layout, FileStart]:
    """Decode the file's first lines, and tell its format and line breaks from them."""
    stated, found = start.config.encoding, text.encoding_of(head.splitlines(keepends=True))
    # A byte-order mark outranks the config, which may be meant for a day's other files.
    is_marked = head.decode(found or "ascii", "ignore").startswith("\ufeff") or found in ("utf-16", "utf-32")
    encoding = stated.removesuffix("-sig") if stated and not is_marked else found
    lines = head.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")
    if not lines.strip():
        return replace(layout, format="empty"), start
    recode = encoding in text.WIDE_ENCODINGS or (bool(stated) and encoding != "utf-8")
    breaks: Any = "cr" if lines.count("\r") > 2 * lines.count("\n") + 1 else ""
    lines = re.sub(r"\r\n?" if recode or breaks else r"\r+\n", "\n", lines)
    name: Any = start.config.format or _text_format(lines, has_columns=bool(start.config.columns))
    if name == "jsonl" and re.search(text.BETWEEN_OBJECTS, lines.encode()):
        breaks = "joined"
    if name == "jsonl" and re.match(r"\s*\{\s*\n", lines) and re.search(r"\n\}\s*\{", lines):
        breaks = "indented"
    if breaks in ("", "cr"):
        _require_rows_of_text(layout, lines, head)
    return replace(
        layout,
        format="delimited" if name in ("csv", "tsv") else name,
        encoding=encoding,
        recode=recode,
        breaks=breaks,
        splittable=layout.splittable and not recode and not breaks,
    ), replace(start, text=lines)


def _text_format(lines: str, has_columns: bool) -> str:
    """Tell JSON, LibSVM and CSV apart. The first line may be a comment, or cut short."""
    first = lines.strip().split("\n", 20)[:20]
    objects = sum(bool(re.fullmatch(r'\s*\{\s*["}].*\}\s*', line)) for line in first)
    if re.match(r'\s*\{\s*["}]', lines) or objects > len(first) / 2:
        return "jsonl"
    bare = [line for each in first if (line := each.partition("#")[0].strip())]
    pairs = [match["pairs"] for line in bare if (match := re.match(libsvm.LINE, line))]
    is_libsvm = len(pairs) > len(bare) / 2 and any(pairs) and bool(re.match(r"[-+\d]", bare[0]))
    return "libsvm" if is_libsvm and not has_columns else "csv"


def _require_rows_of_text(layout: Layout, lines: str, head: bytes) -> None:
    location, start = layout.location, lines[:_HEAD_BYTES]
    if re.match(r"\s*(\[\s*\{|\{\s*\n)", start):
        raise PermanentError(f"{location} is one JSON document. Write one object on each line: JSON Lines.")
    for kind in (kind for magic, kind in _UNREAD.items() if head.startswith(magic)):
        raise PermanentError(f"{location} is {kind}, which Daybreak does not read. Write it as Parquet.")
    if len(_CONTROLS.findall(start)) > max(4, len(start) / 100) and "\0" in start:
        raise PermanentError(
            f"{location} is not text, Parquet, ORC, Avro or TFRecord. If it is text, set encoding; if it is not a "
            "log, narrow the path so that it does not match."
        )
    if len(head) > MAX_RECORD_BYTES and "\n" not in lines:
        raise too_long(location, 1)
