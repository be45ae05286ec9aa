"""The history that a version carries for its callers: each key's values after the version's own day."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.history import HistoryFeature
from daybreak.features.history.entries import NUMBER, Integers, keys_of_rows, run_starts, values_at
from daybreak.features.history.state import ENTRY_VALUES, HISTORY, History
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.record import fingerprint
from daybreak.rows.clean import column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import with_column
from daybreak.rows.values import ARROW_TYPES
from daybreak.spark import Cluster
from daybreak.storage.artifacts import Checksums, sha256
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.tables import read_table, write_table

UNKNOWN_KEY = np.iinfo(np.int64).max
"""It is the last of every table, and has the empty history."""


def write_carried(cluster: Cluster, histories: Sequence[History], day: date, features: Location) -> Checksums:
    """Write beside a model's schema the values that rows of the day after this one get. Returns the files."""
    carried = [each for each in histories if not each.feature.lag]
    parts = [(each, part) for each in carried for part in range(len(each.state.files))]
    cluster = cluster.sized_for(values=sum(each.state.entries for each in carried) * ENTRY_VALUES)
    return dict(cluster.map(partial(_write_part, day + timedelta(1), features), parts))


def _write_part(day: date, features: Location, item: tuple[History, int]) -> tuple[str, str]:
    history, part = item
    feature, state, entries = history.feature, history.state, read_table(history.parts[part])
    held = np.asarray(entries["key"])
    keys = np.append(held[run_starts(held)], np.full(int(part == len(state.files) - 1), UNKNOWN_KEY))
    values = values_at(feature, entries, state.totals, day, keys)
    file = _folder_of(feature, features) / f"{part:06}.parquet"
    write_table(file, pa.table({"key": keys, "value": values}))
    return file.relative_to(features), str(sha256(file))


def _folder_of(feature: HistoryFeature, features: Location) -> Location:
    return features / f"{HISTORY}/{fingerprint(feature.name)}"


class CarriedTable(NamedTuple):
    feature: HistoryFeature
    keys: Integers
    """In order."""
    values: pa.Array

    @property
    def type(self) -> ColumnType:
        return ColumnType(storage="list") if self.feature.of else NUMBER

    def look_up(self, rows: pa.Table) -> pa.Array:
        keys = keys_of_rows(self.feature, rows)
        places = self.keys.searchsorted(keys)
        found = self.values.take(np.where(self.keys[places] == keys, places, len(self.keys) - 1))
        return found.cast(ARROW_TYPES[self.type.storage])


class CarriedHistory(NamedTuple):
    """A version's tables, in memory."""

    tables: Sequence[CarriedTable] = ()

    def filled(self, rows: pa.Table) -> pa.Table:
        """Give rows each history that they lack, or whose value is missing, by their `by` columns."""
        for table in self.tables:
            given, found = column_as(rows, name := table.feature.name, table.type), table.look_up(rows)
            rows = with_column(rows, name, pc.coalesce(given, found) if given.null_count < len(given) else found)
        return rows


def read_carried(features: Location) -> CarriedHistory:
    return CarriedHistory([_read(each, features) for each in require_manifest(features / SCHEMA_FILE, Schema).carried])


def _read(feature: HistoryFeature, features: Location) -> CarriedTable:
    files = sorted(entry.location for entry in _folder_of(feature, features).walk())
    table = pa.concat_tables(map(read_table, files))
    values = table["value"].cast(pa.large_list(pa.large_string())) if feature.of else table["value"]
    return CarriedTable(feature, np.asarray(table["key"]), values.combine_chunks())
