"""Files of encoded examples, in Parquet or TFRecord, in groups of rows that a reader can fetch one by one."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.record import Record
from daybreak.rows.lists import is_list, list_lengths
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import write_table
from daybreak.storage.tfrecords import frame

GROUP_ROWS = 16_384

ExampleFormat = Literal["parquet", "tfrecord"]


class ExampleFile(Record):
    path: str
    group_rows: list[int]
    group_offsets: list[int] = []  # noqa: RUF012 - pydantic copies it
    """In a TFRecord file, the byte at which each group starts, and the file's size."""


def write_examples(folder: Location, examples: pa.Table, file_format: ExampleFormat) -> ExampleFile:
    path = unique_name(f".{file_format}")
    groups = [examples[start : start + GROUP_ROWS] for start in range(0, len(examples), GROUP_ROWS)]
    sizes = [len(group) for group in groups]
    if file_format == "parquet":
        write_table(folder / path, examples, row_group_size=GROUP_ROWS, use_dictionary=False)
        return ExampleFile(path=path, group_rows=sizes)
    offsets = [0]
    with (folder / path).create() as file:
        for group in groups:
            offsets.append(offsets[-1] + file.write(frame(serialise_examples(group).to_pylist())))
    return ExampleFile(path=path, group_rows=sizes, group_offsets=offsets)


_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"
"""The tags of length-delimited fields."""


def serialise_examples(table: pa.Table) -> pa.Array:
    """Serialise numbers as tf.train.Example, a column at a time and without TensorFlow.

    Floats become float_list, and integers, which are not negative, int64_list. Protocol buffers allow a varint to be
    padded, so with one width for each column its bytes can be laid out as an array.
    """
    entries = [_entry(name, table[name].combine_chunks()) for name in table.column_names]
    return _field(_FIELD_1, _joined(*entries))


def _entry(name: str, column: pa.Array) -> pa.Array:
    lengths = list_lengths(column) if is_list(column.type) else np.ones(len(column), np.int64)
    items = column.flatten() if is_list(column.type) else column
    if pa.types.is_floating(items.type):
        tag, encoded = _FIELD_2, np.asarray(items, dtype="<f4").view(np.uint8).reshape(-1, 4)
    else:
        tag, encoded = _FIELD_3, _varints(np.asarray(items, dtype=np.int64))
    feature = _field(tag, _field(_FIELD_1, _binary(encoded, lengths)))
    key = _field(_FIELD_1, pa.array([name.encode()], pa.large_binary()))[0].as_py()
    return _field(_FIELD_1, _joined(key, _field(_FIELD_2, feature)))


def _field(tag: bytes, payloads: pa.Array) -> pa.Array:
    sizes = _varints(np.asarray(pc.binary_length(payloads), dtype=np.int64))
    return _joined(tag, _binary(sizes, np.ones(len(sizes), np.int64)), payloads)


def _varints(values: NDArray[np.int64]) -> NDArray[np.uint8]:
    width = max(1, -(-int(values.max(initial=0)).bit_length() // 7))
    digits = (values[:, None] >> 7 * np.arange(width) & 0x7F).astype(np.uint8)
    digits[:, :-1] |= 0x80
    return digits


def _binary(items: NDArray[np.uint8], lengths: NDArray[np.int64]) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]) * items.shape[1]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(items.tobytes())]
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)


def _joined(*pieces: pa.Array | bytes) -> pa.Array:
    arguments = [pa.scalar(piece, pa.large_binary()) if isinstance(piece, bytes) else piece for piece in (*pieces, b"")]
    return pc.binary_join_element_wise(*arguments)
