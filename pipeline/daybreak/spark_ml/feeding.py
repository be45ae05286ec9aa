"""The estimator's rows, through the pipeline's loader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.config.training import TrainConfig
from daybreak.errors import PermanentError
from daybreak.loading.loader import Loader, reader_for
from daybreak.loading.readers import Reader, RowGroup, row_groups
from daybreak.spark_ml.columns import Column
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
    reader, seed = reader_for(settings.data_module), job.seed if settings.shuffle and not is_validation else None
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
    stored = {each.name: each.stored(rows.table).copy() for each in columns}
    stored |= {each.name: stored[each.name].reshape(-1) for each in columns if each.kind == "scalar"}
    changed = [job.transformation({name: values[at] for name, values in stored.items()}) for at in range(rows.size)]
    return [_gathered(column, changed) for column in columns]


def _gathered(column: Column, rows: list[dict[str, Any]]) -> NDArray[Any]:
    try:
        return column.shaped(np.array([row[column.name] for row in rows]))
    except (KeyError, TypeError, ValueError) as error:
        raise PermanentError(
            f"transformation_fn must return the row, with {column.size:,} values under {column.name!r}: {error!r}."
        ) from error


def _remembering(reader: Reader) -> Reader:
    kept: dict[tuple[str, int], pa.Table] = {}

    def read(groups: Sequence[RowGroup]) -> Iterator[pa.Table]:
        new = {key: group for group in groups if (key := (group.file.path, group.index)) not in kept}
        kept.update(zip(new, reader(list(new.values())), strict=True))
        return (kept[group.file.path, group.index] for group in groups)

    return read
