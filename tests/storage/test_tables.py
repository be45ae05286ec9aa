"""Parquet and TFRecord files that Daybreak wrote itself."""

import io

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.storage.tables import read_table, write_table
from daybreak.storage.tfrecords import FramingError, frame, unframe


def test_a_table_is_read_back_and_a_damaged_or_absent_one_is_named(store):
    table = pa.table({"id": ["007", None], "tags": [[1], []]})
    write_table(store / "whole", table)
    (store / "cut").write((store / "whole").read()[:-9])

    assert read_table(store / "whole") == table
    for name in ("cut", "absent"):
        with pytest.raises(PermanentError, match=f"{name} is missing or damaged"):
            read_table(store / name)


def test_records_are_read_back_and_any_changed_byte_is_noticed():
    data = frame([b"one", b""])

    assert list(unframe(io.BytesIO(data), 100)) == [b"one", b""]
    for at in range(len(data)):
        with pytest.raises(FramingError):
            list(unframe(io.BytesIO(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]), 100))
