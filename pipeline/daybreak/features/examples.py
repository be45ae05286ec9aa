"""Files of encoded examples, in groups of rows that a reader can fetch one by one."""

from typing import Literal

import pyarrow as pa

from daybreak.features.tf_examples import serialise_examples
from daybreak.record import Record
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
