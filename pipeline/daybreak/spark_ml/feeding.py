"""The estimator's rows, through the pipeline's loader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.config.training import TrainConfig
from daybreak.loading.loader import Loader, reader_for
from daybreak.loading.readers import Reader, RowGroup, row_groups
from daybreak.spark_ml.columns import transformed
from daybreak.spark_ml.job import KerasJob
from daybreak.storage.uris import locate


@dataclass(frozen=True)
class Rows:
    table: pa.Table

    @property
    def size(self) -> int:
        return len(self.table)

    @property
    def nbytes(self) -> int:
        return int(self.table.nbytes)

    def rows(self, start: int, stop: int) -> "Rows":
        return Rows(self.table[start:stop])

    def reordered(self, order: NDArray[np.int64]) -> "Rows":
        return Rows(self.table.take(order))


class Tables:
    """The layout of rows that stay in Arrow until they are a batch."""

    def of(self, table: pa.Table) -> Rows:
        return Rows(table)

    def empty(self) -> Rows:
        return Rows(pa.table({}))

    def joined(self, batches: Sequence[Rows]) -> Rows:
        tables = [batch.table for batch in batches if batch.size]
        return Rows(pa.concat_tables(tables)) if tables else self.empty()


def loader_for(job: KerasJob, is_validation: bool) -> Loader[Rows]:
    settings, files = job.settings, job.dataset.validation if is_validation else job.dataset.training
    # Petastorm's reader carries neither nulls nor arrays of text.
    needs_arrow = any(column.is_transformed or (column.is_text and column.depth) for column in job.columns.all)
    reader = reader_for("arrow" if needs_arrow else settings.data_module)
    seed = job.seed if settings.shuffle and not is_validation else None
    reader, groups = (
        _remembering(reader) if settings.inmemory_cache_all else reader,
        row_groups(locate(job.dataset.folder_uri), files),
    )
    return Loader(job.plan(is_validation), groups, Tables(), reader, seed, TrainConfig().prefetch_mb << 20)


def arrays_of(job: KerasJob, rows: Rows) -> list[NDArray[Any]]:
    """Turn the rows into an array for each of the job's columns."""
    columns = job.columns.all
    if job.transformation is None:
        return [column.array(rows.table) for column in columns]
    values = transformed(columns, rows.table, job.transformation)
    return [column.stacked(values[column.name]) for column in columns]


def _remembering(reader: Reader) -> Reader:
    kept: dict[tuple[str, int], pa.Table] = {}

    def read(groups: Sequence[RowGroup]) -> Iterator[pa.Table]:
        new = {key: group for group in groups if (key := (group.file.path, group.index)) not in kept}
        kept.update(zip(new, reader(list(new.values())), strict=True))
        return (kept[group.file.path, group.index] for group in groups)

    return read
