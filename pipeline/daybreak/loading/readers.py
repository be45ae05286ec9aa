"""Readers fetch named row groups, in the order given. All of them deliver the same tables."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from daybreak.features.examples import ExampleFile
from daybreak.storage.artifacts import copy_file
from daybreak.storage.location import Location
from daybreak.storage.tables import open_table
from daybreak.storage.uris import locate

MAX_OPEN_FILES = 64


@dataclass(frozen=True)
class RowGroup:
    folder: Location
    file: ExampleFile
    index: int
    cache: Path | None = None

    def fetch(self) -> Location:
        """Say where to read the group's file: with a cache, a copy that is made on first use."""
        source = self.folder / self.file.path
        if self.cache is None:
            return source
        copy = locate(self.cache / self.file.path)
        if not copy.exists():
            copy_file(source, copy)
        return copy


Reader = Callable[[Sequence[RowGroup]], Iterator[pa.Table]]


def row_groups(folder: Location, files: Sequence[ExampleFile], cache: Path | None = None) -> list[RowGroup]:
    return [RowGroup(folder, file, index, cache) for file in files for index in range(len(file.group_rows))]


def read_with_arrow(groups: Sequence[RowGroup]) -> Iterator[pa.Table]:
    """Read row groups with pyarrow. Files stay open, as a footer costs a request to S3."""
    files: dict[str, pq.ParquetFile] = {}
    with ExitStack() as stack:
        for group in groups:
            if group.file.path not in files:
                if len(files) == MAX_OPEN_FILES:
                    stack.close()
                    files.clear()
                files[group.file.path] = stack.enter_context(open_table(group.fetch()))
            yield files[group.file.path].read_row_group(group.index, use_threads=False)
