"""Find the key by which a side table joins the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.cli.init.paths import SourcePath, find_path
from daybreak.cli.init.sample import LogSample, SampledColumn, decimal_mark, take_sample
from daybreak.errors import PermanentError
from daybreak.ingest.readers.delimited import UNNAMED
from daybreak.rows.names import fold, resolve
from daybreak.rows.values import Spelling

LEAST_MATCHED = 0.8
"""Of the log's rows, for columns of different names to be taken for one key."""


@dataclass(frozen=True)
class SideTable:
    path: SourcePath
    sample: LogSample
    log_key: str
    key: str
    prefix: str
    columns: list[SampledColumn]
    """Those that it adds, under their names in the log."""
    places: pa.Array
    """For each of the log's rows, its row here."""

    @property
    def matched_share(self) -> float:
        return float(1 - self.places.null_count / len(self.places))

    def joined(self, column: SampledColumn) -> SampledColumn:
        """Give one of its columns a value for each of the log's rows."""
        return replace(column, raw=column.raw.take(self.places))


def columns_of(sample: LogSample) -> list[SampledColumn]:
    spelling = Spelling(decimal=decimal_mark(sample)[0])
    return [SampledColumn(name, raw, sample.layout.columns[name], spelling) for name, raw in sample.columns.items()]


def find_join(uri: str, log: Sequence[SampledColumn]) -> SideTable:
    """Join by a column whose values are all different: one that the log has by name, or else by its values."""
    path = find_path(uri)
    sample = take_sample(path.files[0], None, path.entries)
    own, is_whole = columns_of(sample), sample.is_whole and len(path.files) == 1
    keys = [column for column in own if column.distinct == len(column.raw) and not column.is_list]
    options = []
    for key, ours in ((key, ours) for key in keys for ours in log if not ours.is_list):
        places = pc.index_in(ours.text, key.text)
        is_named, values = sample.has_header and fold(key.name) == fold(ours.name), pc.count_distinct(places).as_py()
        if (is_named and (values or not is_whole)) or places.null_count <= (1 - LEAST_MATCHED) * len(places):
            options.append(((is_named, values), ours, key, places))
    if not options:
        raise PermanentError(
            f"Cannot tell how {path.files[0]} joins the log: it needs a column in which no value comes twice, and "
            "whose values the log has. For a key of several columns, leave out --join and write source.joins by hand."
        )
    _, ours, key, places = max(options, key=lambda option: option[0])
    added = [column for column in own if column is not key and not column.name.startswith(UNNAMED)]
    names = [column.name for column in log]
    clashes = not sample.has_header or any(resolve(column.name, names) for column in added)
    prefix = re.sub(r"\W+", "_", path.files[0].name.partition(".")[0]) + "_" if clashes else ""
    added = [replace(column, name=prefix + column.name) for column in added]
    return SideTable(path, sample, ours.name, key.name, prefix, added, places)
