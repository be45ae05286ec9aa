"""A sample of one table's files, taken on the driver: their layouts, columns and first rows."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.logs import LogsConfig
from daybreak.config.source import ReaderConfig
from daybreak.errors import PermanentError
from daybreak.ingest.parsing import ParseTask
from daybreak.ingest.readers.formats import SPAN_BYTES, inspect_file, read_sample, split_file
from daybreak.ingest.readers.layout import FileStart, Layout, Span
from daybreak.ingest.shaping import maps_in, names_in, sql_names_in
from daybreak.ingest.tables.find import view_of
from daybreak.rows.column_types import Storage
from daybreak.rows.literals import parse_maps
from daybreak.rows.metadata import is_reserved
from daybreak.rows.names import MAP_WEIGHTS, fold, resolve, respell
from daybreak.rows.numerals import NUMBER
from daybreak.spark import Cluster
from daybreak.storage.location import Entry, Location

FILES_SAMPLED = 3
USUAL_COMPRESSION = 5


@dataclass(frozen=True)
class FileSample:
    config: ReaderConfig
    files: list[Entry]
    layouts: list[Layout]
    columns: dict[str, Storage]
    """Those of any file, spelled as the config does."""
    partitions: frozenset[str] = frozenset()
    """The columns among them that only folders' names or a table's log give."""

    @property
    def with_content(self) -> list[Layout]:
        return [layout for layout in self.layouts if layout.format != "empty"]

    @property
    def plain_bytes(self) -> int:
        """Estimate the files' size as plain text. Compressed and binary ones hold more than their size says."""
        is_plain = (each.splittable and each.format in ("delimited", "jsonl", "libsvm") for each in self.layouts)
        sizes = zip(self.files, is_plain, strict=True)
        return sum(file.size * (1 if plain else USUAL_COMPRESSION) for file, plain in sizes)

    @cached_property
    def samples(self) -> list[tuple[Layout, pa.Table]]:
        """The first rows of the first files."""
        samples = [(layout, read_sample(layout)) for layout in self.with_content[:FILES_SAMPLED]]
        return [(layout, rows) for layout, rows in samples if rows is not None]

    @cached_property
    def _sampled_columns(self) -> list[dict[str, pa.ChunkedArray]]:
        return [dict(zip(rows.column_names, rows.columns, strict=True)) for _, rows in self.samples]

    def sample_text(self, name: str) -> pa.Array:
        """Gather a column's sampled values, where the files hold it as text."""
        columns = [columns[found] for columns in self._sampled_columns if (found := resolve(name, columns))]
        chunks = [chunk for column in columns if column.type == pa.string() for chunk in column.chunks]
        return pa.chunked_array(chunks, pa.string()).combine_chunks()

    def map_storage(self, name: str) -> Storage | None:
        """Tell whether a column's sampled values are maps, and whether of numbers."""
        kinds = [columns[found].type for columns in self._sampled_columns if (found := resolve(name, columns))]
        for values in (kind.item_type for kind in kinds if pa.types.is_map(kind)):
            is_number = pa.types.is_floating(values) or pa.types.is_integer(values) or pa.types.is_decimal(values)
            return "number_map" if is_number else "map"
        text = self.sample_text(name).drop_null()[:1000]
        maps = parse_maps(text).drop_null()
        if not len(maps.items) or len(maps) < len(text) / 2:
            return None
        return "map" if pc.match_substring_regex(maps.items, NUMBER).false_count else "number_map"

    def without(self, names: Collection[str]) -> "FileSample":
        return replace(self, columns={name: storage for name, storage in self.columns.items() if name not in names})


def sample_logs(files: list[Entry], config: LogsConfig, known: Mapping[Location, Layout] = {}) -> FileSample:
    """Sample files of a config's source."""
    names = names_in(config)
    return sample_files(files, config.source, config.folder, names, sql_names_in(config), maps_in(config), known)


def sample_files(
    files: list[Entry],
    config: ReaderConfig,
    base: Location,
    names: Sequence[str],
    in_sql: Sequence[str] = (),
    maps: Sequence[str] = (),
    known: Mapping[Location, Layout] = {},
) -> FileSample:
    """Inspect the files, unless their layouts are `known`.

    `names` and `in_sql` are the columns that the config uses; `maps`, those that it would use as maps.
    """

    def inspect(file: Entry) -> Layout:
        blank = Layout(file.location, "empty", view_of(file), tuple(maps))
        return known.get(file.location) or inspect_file(blank, FileStart(config, base, names))

    with ThreadPoolExecutor(8) as pool:
        layouts = list(pool.map(inspect, files))
    sample = FileSample(config, files, layouts, _columns(layouts, config, names))
    # Only a partition column that the config names is one, or a folder's name would get among a pattern's features.
    in_paths = {name for layout in layouts for name in layout.view.partition}
    added = [name for name in (*names, *in_sql) if resolve(name, in_paths) and not resolve(name, sample.columns)]
    partitions = list({fold(name): name for name in reversed(added)}.values())
    columns: dict[str, Storage] = sample.columns | dict.fromkeys(partitions, "text")
    for name in maps:
        if resolve(name, columns) and (name + MAP_WEIGHTS in names or sample.map_storage(name) == "number_map"):
            columns[name + MAP_WEIGHTS] = "number_list"
    return replace(sample, columns=columns, partitions=frozenset(partitions))


def _columns(layouts: list[Layout], config: ReaderConfig, names: Sequence[str]) -> dict[str, Storage]:
    columns: dict[str, Storage] = {}
    for layout in layouts:
        for name, storage in zip(
            respell(list(layout.columns), [*names, *columns]), layout.columns.values(), strict=True
        ):
            if is_reserved(name):
                raise PermanentError(f"{layout.location} has a column {name}, a name that Daybreak uses. Rename it.")
            columns[name] = _common(columns.get(name, storage), storage)
    for name in config.types:
        if not all(layout.lists_all_columns for layout in layouts):  # a rare field may come later
            columns.setdefault(name, "text")
    return columns


def tasks_of(cluster: Cluster, file_sample: FileSample, done: Collection[int] = ()) -> list[ParseTask]:
    """Make a task of each file that is not `done`, or several of a large one."""
    files, layouts = {at: file for at, file in enumerate(file_sample.files) if at not in done}, file_sample.layouts
    large = [at for at, file in files.items() if file.size > SPAN_BYTES and layouts[at].splittable]
    spans = {at: [Span()] for at in files} | dict(
        zip(large, cluster.map(split_file, [layouts[at] for at in large]), strict=True)
    )
    return [
        ParseTask(at, layouts[at], span, file.size // len(spans[at]))
        for at, file in files.items()
        for span in spans[at]
    ]


def _common(first: Storage, second: Storage) -> Storage:
    if first == second:
        return first
    return "list" if "list" in first or "list" in second else "text"
