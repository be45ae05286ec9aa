"""Parsed logs in pieces that can be read more than once, as joins and SQL need them.

A conversion stores them, in a folder for each log file, so that the next one parses no file that has not changed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import pyarrow as pa

from daybreak.ingest.file_sample import FileSample, tasks_of
from daybreak.ingest.incremental import file_id, stored_layout
from daybreak.ingest.parsing import ROW_METADATA, Parser, ParseTask
from daybreak.record import Record, fingerprint
from daybreak.rows.metadata import SOURCE, with_column
from daybreak.spark import Cluster
from daybreak.storage.artifacts import THREADS, unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_if_whole
from daybreak.storage.tables import read_table, text_columns, write_table

_PREFIX = "parsed-"
_BYTES_PER_TASK = 256 << 20


class Piece(Protocol):
    """Some parsed rows of one log file."""

    @property
    def size(self) -> int:
        """About how many bytes there are to read."""

    def blocks(self, names: Collection[str] | None = None) -> Iterator[pa.Table]:
        """Read the named columns, or all, and the row metadata. Blocks are the same each time, and never empty."""


@dataclass(frozen=True)
class RawPiece:
    """A span of the log file, which is parsed whenever it is read."""

    parser: Parser
    task: ParseTask

    @property
    def size(self) -> int:
        return self.task.size

    def blocks(self, names: Collection[str] | None = None) -> Iterator[pa.Table]:
        return (block.select(_columns(self.parser, names)) for block in self.parser.blocks(self.task) if len(block))


@dataclass(frozen=True)
class StoredPiece:
    parser: Parser
    location: Location
    source: int
    size: int

    def blocks(self, names: Collection[str] | None = None) -> Iterator[pa.Table]:
        schema = pa.schema(map(self.parser.schema.field, _columns(self.parser, names)))
        block = read_table(self.location, list(map(str, map(self.parser.schema.get_field_index, schema.names))))
        block = block.rename_columns(schema.names).cast(schema)
        yield with_column(block, SOURCE, pa.repeat(self.source, len(block)))  # files may have come or gone since


def _columns(parser: Parser, names: Collection[str] | None) -> list[str]:
    return [*(name for name in parser.types if names is None or name in names), *ROW_METADATA.names]


def in_tasks(pieces: Sequence[Piece], slots: int) -> list[Sequence[Piece]]:
    """Deal pieces out in turn. Tasks are few, as each indexes the side tables anew, and come in full rounds."""
    rounds = 1 + sum(piece.size for piece in pieces) // (_BYTES_PER_TASK * slots)
    count = min(len(pieces), rounds * slots)
    return [pieces[first::count] for first in range(count)]


class ParsedBlock(Record):
    name: str
    size: int


class ParsedFile(Manifest):
    """The Parquet files that hold one log file's rows, rejected ones too. Their columns are named by their places."""

    blocks: list[ParsedBlock]


def parsed_folders(logs: FileSample, parser: Parser) -> list[str]:
    """Name each file's folder, by all that decides its parsed rows."""
    settings = {key: sorted(value) if isinstance(value, frozenset) else value for key, value in vars(parser).items()}
    parsing = fingerprint(settings, list(parser.types))
    return [
        _PREFIX + fingerprint(file_id(file), stored_layout(layout), parsing)
        for file, layout in zip(logs.files, logs.layouts, strict=True)
    ]


def stored_pieces(
    cluster: Cluster, logs: FileSample, parser: Parser, parent: Location, done: Collection[int]
) -> list[Piece]:
    """Parse the files into folders under `parent`, or find them parsed. Those at the places in `done` are left out."""
    folders = {at: parent / name for at, name in enumerate(parsed_folders(logs, parser)) if at not in done}
    sizes = {entry.location: entry.size for entry in parent.glob(f"{_PREFIX}*/*")}

    def find(folder: Location) -> ParsedFile | None:
        found = read_if_whole(folder / "manifest.json", ParsedFile) if folder / "manifest.json" in sizes else None
        return found if found and all(sizes.get(folder / each.name) == each.size for each in found.blocks) else None

    with ThreadPoolExecutor(THREADS) as pool:
        found = zip(folders, pool.map(find, folders.values()), strict=True)
        blocks = defaultdict[int, list[ParsedBlock]](list, {at: file.blocks for at, file in found if file})
        tasks = tasks_of(cluster, logs, {*done, *blocks})
        written = cluster.map(partial(_store, parser), [(task, folders[task.source]) for task in tasks])
        for task, of_task in zip(tasks, written, strict=True):
            blocks[task.source] += of_task
        manifests = {folders[task.source] / "manifest.json": ParsedFile(blocks=blocks[task.source]) for task in tasks}
        list(pool.map(lambda file: file.write(manifests[file].to_bytes()), manifests))
    return [StoredPiece(parser, folders[at] / each.name, at, each.size) for at in folders for each in blocks[at]]


def _store(parser: Parser, work: tuple[ParseTask, Location]) -> list[ParsedBlock]:
    (task, folder), stored = work, []
    for block in RawPiece(parser, task).blocks():
        name, numbered = unique_name(".parquet"), block.rename_columns(list(map(str, range(block.num_columns))))
        size = write_table(folder / name, numbered, use_dictionary=text_columns(numbered.schema))
        stored.append(ParsedBlock(name=name, size=size))
    return stored
