"""Readers fetch named row groups, in the order given. All of them deliver the same tables.

A request to S3 takes some 30 ms whatever its size, so each group is one request for exactly its bytes, and many are
under way at once.
"""

import io
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from daybreak.features.examples import ExampleFile
from daybreak.storage.artifacts import copy_file
from daybreak.storage.location import Location
from daybreak.storage.tables import reported_as_damage
from daybreak.storage.uris import locate

T = TypeVar("T")
GROUPS_AT_ONCE = 16
PARSED_FOOTERS = 64
_TRAILER_BYTES = 8
"""A Parquet file ends with its footer's length, and four letters."""


@dataclass(frozen=True)
class RowGroup:
    folder: Location
    file: ExampleFile
    index: int
    cache: Path | None = None

    @property
    def source(self) -> Location:
        return self.folder / self.file.path

    def fetch(self) -> Location:
        """Say where to read the group's file: with a cache, a copy that the first thread or rank to need it makes."""
        if self.cache is None:
            return self.source
        copy = locate(self.cache / self.file.path)
        if not copy.exists():
            with FileLock(f"{copy}.lock"):
                if not copy.exists():
                    copy_file(self.source, copy)
        return copy


Reader = Callable[[Sequence[RowGroup]], Iterator[pa.Table]]


def row_groups(folder: Location, files: Sequence[ExampleFile], cache: Path | None = None) -> list[RowGroup]:
    return [RowGroup(folder, file, index, cache) for file in files for index in range(len(file.group_rows))]


def fetched_ahead(fetch: Callable[[RowGroup], T], groups: Sequence[RowGroup]) -> Generator[T]:
    """Fetch groups in threads, at most GROUPS_AT_ONCE ahead of the caller, and yield them in order."""
    pool, coming = ThreadPoolExecutor(GROUPS_AT_ONCE, thread_name_prefix="fetch"), deque[Future[T]]()
    try:
        for group in groups:
            coming.append(pool.submit(fetch, group))
            if len(coming) == GROUPS_AT_ONCE:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_with_arrow(groups: Sequence[RowGroup]) -> Generator[pa.Table]:
    """Read row groups with pyarrow."""
    for group, (metadata, data) in zip(groups, fetched_ahead(_ParquetFetcher().fetch, groups), strict=True):
        with reported_as_damage(group.source):
            # Reading from a Python file in Arrow's own threads can abort the interpreter when it exits.
            file = pq.ParquetFile(data, metadata=metadata, pre_buffer=False)
            table = file.read_row_group(group.index, use_threads=False)
        yield table


class _FilePart(io.RawIOBase):
    """Some of a file's bytes, at the offsets that they have in the file."""

    def __init__(self, start: int, data: bytes) -> None:
        self._start, self._data, self._position = start, memoryview(data), start

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._start + len(self._data))[whence]
        return self._position

    def read_buffer(self, size: int) -> memoryview:
        """Give pyarrow the next bytes without copying them."""
        first = self._position - self._start
        self._position += size
        return self._data[first : first + size]


class _ParquetFetcher:
    """Fetches groups from any thread, and each file's footer once. Footers are small until they are parsed."""

    def __init__(self) -> None:
        self._footers: dict[Location, bytes] = {}
        self._locks = defaultdict[str, threading.Lock](threading.Lock)  # only with built-in keys is it atomic
        self._parse = lru_cache(PARSED_FOOTERS)(lambda footer: pq.read_metadata(pa.BufferReader(footer)))

    def fetch(self, group: RowGroup) -> tuple[pq.FileMetaData, _FilePart]:
        with reported_as_damage(group.source):
            file = group.fetch()
            if len(group.file.group_rows) == 1:  # one request, where finding the footer first would take three
                whole = file.read_range(0)
                return pq.read_metadata(pa.BufferReader(whole)), _FilePart(0, whole)
            metadata = self._metadata(file)
            start, stop = _byte_range(metadata.row_group(group.index))
            return metadata, _FilePart(start, file.read_range(start, stop))

    def _metadata(self, file: Location) -> pq.FileMetaData:
        with self._locks[file.uri]:
            if file not in self._footers:
                trailer = file.read_range(-_TRAILER_BYTES)
                length = int.from_bytes(trailer[:4], "little") if trailer.endswith(b"PAR1") else 0
                self._footers[file] = file.read_range(-length - _TRAILER_BYTES)
            return self._parse(self._footers[file])


def _byte_range(group: pq.RowGroupMetaData) -> tuple[int, int]:
    """Find where a row group starts and stops in its file, in which its columns follow each other."""
    first, last = group.column(0), group.column(group.num_columns - 1)
    start, last_start = (column.dictionary_page_offset or column.data_page_offset for column in (first, last))
    return start, last_start + last.total_compressed_size
