"""Read a source file of any format as blocks of raw rows."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

import pyarrow as pa

from daybreak.config.source import ReaderConfig
from daybreak.errors import PermanentError
from daybreak.ingest.readers import decoding, delimited, json_lines
from daybreak.ingest.readers.compression import open_source
from daybreak.ingest.readers.layout import Layout, Span
from daybreak.rows.limits import MAX_RECORD_BYTES
from daybreak.storage.location import Location
from daybreak.storage.tfrecords import is_header
from daybreak.storage.uris import locate

BLOCK_BYTES = 16 << 20
SPAN_BYTES = 128 << 20
SAMPLE_BYTES = 1 << 20
_HEAD_BYTES = 1 << 17
_CONTROLS = re.compile("[\0\2-\b\x0e-\x19]")
"""Those that no text uses; Hive separates fields with the first that is left out."""
_MODULES = {"delimited": "delimited", "jsonl": "json_lines", "parquet": "parquet", "tfrecord": "tfrecord"}


class _Format(Protocol):
    def split(self, layout: Layout, span_bytes: int) -> list[Span]: ...
    def read(self, layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]: ...


def inspect_file(location: Location, config: ReaderConfig, base: Location, expected: Collection[str] = ()) -> Layout:
    """Find a file's format and columns from its first bytes. `expected` names help to find a header."""
    with open_source(location) as stream:
        head, splittable = stream.read(_HEAD_BYTES), stream.seekable()
        if max(head.count(b"\n"), head.count(b"\r")) < 10:
            head += stream.read(MAX_RECORD_BYTES)
    if not head:
        return Layout(location, "empty")
    if config.format == "parquet" or (config.format is None and head.startswith(b"PAR1") and b"\0" in head):
        from daybreak.ingest.readers import parquet

        return parquet.inspect(Layout(location, "parquet", splittable=True))
    if config.format == "tfrecord" or (config.format is None and is_header(head)):
        from daybreak.ingest.readers import tfrecord

        metadata = locate(config.metadata, base) if config.metadata else None
        return tfrecord.inspect(Layout(location, "tfrecord", splittable=splittable), metadata)
    return _inspect_text(Layout(location, "delimited", splittable=splittable), head, config, expected)


def split_file(layout: Layout, span_bytes: int = SPAN_BYTES) -> list[Span]:
    return _format(layout).split(layout, span_bytes) if layout.splittable else [Span()]


def read_raw(layout: Layout, span: Span, block_bytes: int = BLOCK_BYTES) -> Iterator[pa.Table]:
    return iter(()) if layout.format == "empty" else _format(layout).read(layout, span, block_bytes)


def read_sample(layout: Layout) -> pa.Table | None:
    """The file's first rows, if it has any."""
    return next((block for block in read_raw(layout, Span(), SAMPLE_BYTES) if len(block)), None)


def _format(layout: Layout) -> _Format:
    return cast(_Format, import_module(f"daybreak.ingest.readers.{_MODULES[layout.format]}"))


def _inspect_text(layout: Layout, head: bytes, config: ReaderConfig, expected: Collection[str]) -> Layout:
    encoding = decoding.detect_encoding(head, config.encoding)
    start = decoding.decode_head(head, encoding)
    if not start.strip():
        return Layout(layout.location, "empty")
    recode = decoding.needs_recoding(start, encoding)
    start = re.sub(r"\r\n?" if recode else r"\r+\n", "\n", start)
    _require_rows_of_text(layout.location, start, is_cut=len(head) > MAX_RECORD_BYTES)
    layout = replace(layout, encoding=encoding, recode=recode, splittable=layout.splittable and not recode)
    if config.format == "jsonl" or (config.format is None and _is_json_lines(start)):
        return json_lines.inspect(replace(layout, format="jsonl"))
    return delimited.inspect(layout, start, config, expected)


def _is_json_lines(start: str) -> bool:
    """Its first line may be a comment, or cut short."""
    lines = start.strip().split("\n", 20)[:20]
    objects = [bool(re.match(r'\s*\{\s*["}]', line)) for line in lines]
    return (
        objects[0]
        or sum(opens and line.rstrip().endswith("}") for opens, line in zip(objects, lines, strict=True))
        > len(lines) / 2
    )


def _require_rows_of_text(location: Location, start: str, is_cut: bool) -> None:
    if re.match(r"\s*(\[\s*\{|\{\s*\n)", start):
        raise PermanentError(f"{location} is one JSON document. Write one object on each line: JSON Lines.")
    if len(_CONTROLS.findall(start[:_HEAD_BYTES])) > max(4, min(len(start), _HEAD_BYTES) / 100) and "\0" in start:
        raise PermanentError(
            f"{location} is not text, Parquet or TFRecord. If it is text, set encoding; if it is not a log, "
            "narrow the path so that it does not match."
        )
    if is_cut and "\n" not in start:
        raise PermanentError(
            f"{location}, line 1 is longer than the limit of {MAX_RECORD_BYTES >> 20} MB. "
            "Check that the file has one row on each line."
        )
