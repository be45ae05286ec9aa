"""Read through Petastorm, which needs three things put right to work here.

It imports parts of pyarrow and NumPy that are gone: they get stand-ins. It reads whole files: each named row group is
shown to it as a file of its own. It stacks lists into matrices: each list travels as bytes.
"""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from types import ModuleType, SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from daybreak.loading.readers import RowGroup, read_with_arrow
from daybreak.rows.lists import from_lengths, is_list, list_lengths


def read_with_petastorm(groups: Sequence[RowGroup]) -> Iterator[pa.Table]:
    if not groups:
        return
    store = _Store(groups)
    # One worker keeps the order, and a short queue bounds memory. Its test for the last epoch's end races with the
    # thread that deals out the work, and can end it early, so it is given no end.
    options = {"num_epochs": None, "workers_count": 1, "results_queue_size": 1, "shuffle_row_groups": False}
    reader = _make_batch_reader()("file:///examples", filesystem=store, **options)
    try:
        for result in islice(reader, len(groups)):
            columns = (_unpacked(getattr(result, f"c{at}"), field.type) for at, field in enumerate(store.fields))
            yield pa.table(list(columns), store.fields.names)
    finally:
        reader.stop()
        reader.join()


class _Store:
    """In the place of a file system. A path is a group's position in the list."""

    def __init__(self, groups: Sequence[RowGroup]) -> None:
        self.groups, self._tables = groups, read_with_arrow(groups)
        self._position, self._table = 0, next(self._tables)
        self.fields, footer = self._table.schema, io.BytesIO()
        pq.write_metadata(self.fields, footer)
        self._footer = footer.getvalue()

    def table(self, position: int) -> pa.Table:
        """Give a group's rows. They are asked for in order, and what Petastorm asks for after the last is not used."""
        while self._position < position:
            self._position, self._table = self._position + 1, next(self._tables)
        return self._table

    def open(self, _: str) -> BinaryIO:
        """Stand in for a file.

        Petastorm opens each file and then leaves the reading to the piece, so any footer will do.
        """
        return io.BytesIO(self._footer)


@dataclass(frozen=True)
class _Piece:
    path: str
    open_file_func: Any
    row_group: int = 0
    partition_keys: tuple[()] = ()

    def get_metadata(self) -> SimpleNamespace:
        kinds = [pa.binary() if is_list(field.type) else field.type for field in self.open_file_func.__self__.fields]
        shown = pa.schema([(f"c{at}", kind) for at, kind in enumerate(kinds)])
        return SimpleNamespace(num_row_groups=1, schema=SimpleNamespace(to_arrow_schema=lambda: shown))

    def read(self, **_: object) -> pa.Table:
        table = self.open_file_func.__self__.table(int(self.path))
        return pa.table({f"c{at}": _packed(column.combine_chunks()) for at, column in enumerate(table.columns)})


def _dataset(paths: str, filesystem: _Store, **_: object) -> SimpleNamespace:
    pieces = [_Piece(str(index), filesystem.open) for index in range(len(filesystem.groups))]
    return SimpleNamespace(
        pieces=pieces, fs=filesystem, paths=paths, partitions=None, metadata=None, common_metadata=None
    )


def _packed(column: pa.Array) -> pa.Array:
    if not is_list(column.type):
        return column
    offsets = (np.concatenate([[0], np.cumsum(list_lengths(column))]) * column.type.value_type.byte_width).astype(
        np.int32
    )
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.asarray(column.flatten()).tobytes())]
    return pa.Array.from_buffers(pa.binary(), len(column), buffers)


def _unpacked(values: Any, kind: pa.DataType) -> pa.Array:
    if not is_list(kind):
        return pa.array(values)
    items = np.frombuffer(b"".join(values), kind.value_type.to_pandas_dtype())
    return from_lengths(np.fromiter(map(len, values), np.int64) // items.itemsize, pa.array(items))


@cache
def _make_batch_reader() -> Callable[..., Any]:
    for name, kind in (("filesystem", "LocalFileSystem"), ("hdfs", "HadoopFileSystem")):
        module = sys.modules.setdefault(f"pyarrow.{name}", ModuleType(f"pyarrow.{name}"))
        vars(module).setdefault(kind, getattr(pyarrow.fs, kind))
        setattr(pa, name, module)
    vars(np).update(unicode_=np.str_, string_=np.bytes_)

    from petastorm import arrow_reader_worker, reader
    from petastorm.etl import dataset_metadata

    for user in (reader, arrow_reader_worker, dataset_metadata):
        user.pq = SimpleNamespace(ParquetDataset=_dataset, ParquetDatasetPiece=_Piece)
    make: Callable[..., Any] = reader.make_batch_reader
    return make
