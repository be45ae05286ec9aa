"""A sample of one table's files, taken on the driver: their layouts, columns and first rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from daybreak.config.source import ReaderConfig
from daybreak.errors import PermanentError
from daybreak.ingest.parsing import ParseTask
from daybreak.ingest.readers.formats import SPAN_BYTES, inspect_file, read_sample, split_file
from daybreak.ingest.readers.layout import Layout, Span
from daybreak.rows.column_types import Storage
from daybreak.rows.metadata import RESERVED
from daybreak.rows.names import resolve, respell
from daybreak.spark import Cluster
from daybreak.storage.location import Entry, Location

FILES_SAMPLED = 3


@dataclass(frozen=True)
class FileSample:
    config: ReaderConfig
    files: list[Entry]
    layouts: list[Layout]
    columns: dict[str, Storage]
    """Those of any file, spelled as the config does."""

    @property
    def with_content(self) -> list[Layout]:
        return [layout for layout in self.layouts if layout.format != "empty"]

    @cached_property
    def samples(self) -> list[tuple[Layout, pa.Table]]:
        """The first rows of the first files."""
        samples = [(layout, read_sample(layout)) for layout in self.with_content[:FILES_SAMPLED]]
        return [(layout, rows) for layout, rows in samples if rows is not None]

    @cached_property
    def _sampled_columns(self) -> list[dict[str, pa.ChunkedArray]]:
        return [dict(zip(rows.column_names, rows.columns, strict=True)) for _, rows in self.samples]

    def sample_text(self, name: str) -> pa.Array:
        """A column's sampled values, where the files hold it as text."""
        columns = [columns[found] for columns in self._sampled_columns if (found := resolve(name, columns))]
        chunks = [chunk for column in columns if column.type == pa.string() for chunk in column.chunks]
        return pa.chunked_array(chunks, pa.string()).combine_chunks()


def sample_files(files: list[Entry], config: ReaderConfig, base: Location, names: Sequence[str]) -> FileSample:
    """`names` are those that the config uses."""
    with ThreadPoolExecutor(8) as pool:
        layouts = list(pool.map(lambda file: inspect_file(file.location, config, base, names), files))
    return sample_layouts(files, layouts, config, names)


def sample_layouts(files: list[Entry], layouts: list[Layout], config: ReaderConfig, names: Sequence[str]) -> FileSample:
    columns: dict[str, Storage] = {}
    for layout in layouts:
        for name, storage in zip(
            respell(list(layout.columns), [*names, *columns]), layout.columns.values(), strict=True
        ):
            if name in RESERVED:
                raise PermanentError(f"{layout.location} has a column {name}, a name that Daybreak uses. Rename it.")
            columns[name] = _common(columns.get(name, storage), storage)
    for name in config.types:
        if any(layout.format in ("jsonl", "tfrecord") for layout in layouts):  # a rare field may come later
            columns.setdefault(name, "text")
    return FileSample(config, files, layouts, columns)


def tasks_of(cluster: Cluster, file_sample: FileSample) -> list[ParseTask]:
    large = [
        index
        for index, file in enumerate(file_sample.files)
        if file.size > SPAN_BYTES and file_sample.layouts[index].splittable
    ]
    spans = dict(zip(large, cluster.map(split_file, [file_sample.layouts[index] for index in large]), strict=True))
    pieces = [spans.get(index, [Span()]) for index in range(len(file_sample.files))]
    return [
        ParseTask(index, file_sample.layouts[index], span, file.size // len(pieces[index]))
        for index, file in enumerate(file_sample.files)
        for span in pieces[index]
    ]


def _common(first: Storage, second: Storage) -> Storage:
    if first == second:
        return first
    return "list" if "list" in first or "list" in second else "text"
