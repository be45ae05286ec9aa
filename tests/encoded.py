"""Encode hand-written clean rows, for tests of what comes after convert."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from daybreak.config.features import FeaturesConfig
from daybreak.features.encode import Encoding, encode
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.training_rows import TrainingRows
from daybreak.hashing import mix
from daybreak.loading.readers import read_with_arrow, row_groups
from daybreak.spark import InlineCluster
from daybreak.split.row_ranges import RowRange
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.tables import write_table
from daybreak.tasks.task import ONE_TASK

DAY = date(2026, 3, 1)


def row_ranges(work, columns, day=DAY, files=1, source="a"):
    count = len(next(iter(columns.values())))
    keys = mix(np.arange(count, dtype=np.uint64)).view(np.int64)
    books = {"__key": keys, "__time": np.arange(count), "__label": (np.arange(count) % 2).astype(np.int8)}
    table, size, found = pa.table(books | columns), -(-count // files), []
    for start in range(0, count, size):
        path = unique_name(".parquet")
        write_table(work / path, table[start : start + size])
        found.append(RowRange(day=day, source=source, path=path, file_rows=len(table[start : start + size])))
    return found


@dataclass
class Encoded:
    run: Location
    encoding: Encoding
    tasks: tuple = ONE_TASK

    @property
    def features(self):
        return self.run / self.encoding.folder / "features"

    @property
    def schema(self):
        return require_manifest(self.features / SCHEMA_FILE, Schema)

    def groups(self, cache=None):
        return row_groups(self.run / self.encoding.folder / "examples", self.encoding.files, cache)

    def table(self):
        return pa.concat_tables(read_with_arrow(self.groups()))


def encoded(
    work,
    columns,
    features,
    parent=None,
    day=DAY,
    files=1,
    form="parquet",
    cluster=None,
    seed=0,
    rate=1.0,
    tasks=ONE_TASK,
    **options,
):
    found = row_ranges(work, columns, day, files)
    rows = TrainingRows(work, found, sum(each.file_rows for each in found), seed, rate, tasks)
    config, run = FeaturesConfig.model_validate(features), work / unique_name()
    inherited = parent and parent.features
    return Encoded(run, encode(cluster or InlineCluster(), config, rows, inherited, run, form, **options), tasks)
