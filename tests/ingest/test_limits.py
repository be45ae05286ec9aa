"""Past a limit, input is refused before it can fill memory."""

import gzip
import tracemalloc

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.readers import json_lines as json_format
from daybreak.rows.limits import MAX_COLUMNS, MAX_LIST_ITEMS, MAX_RECORD_BYTES
from tests.ingest.converting import CSV, ROWS, column, convert, json_lines, kept, parquet, put, reasons, tfrecord


@pytest.mark.parametrize(("before", "line"), [("", 1), (CSV + "cy,1,1\n" * 20, 24)], ids=["first", "later"])
def test_an_endless_line_is_refused_without_being_held(tmp_path, before, line):
    put(tmp_path / "log", gzip.compress(before.encode(), mtime=0) + gzip.compress(b"x" * (1 << 20), mtime=0) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(PermanentError, match=f"line {line} is longer than the limit of 4 MB"):
            convert(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_a_line_just_within_the_limit_is_read(tmp_path):
    user = "x" * (MAX_RECORD_BYTES - 100)

    assert column(convert(tmp_path, f'{CSV}"{user}",1,1\n'), "user") == ["ann", "bob", user]


def test_an_oversized_record_is_refused_by_number(tmp_path):
    with pytest.raises(PermanentError, match="record 3: it is longer than the limit"):
        convert(tmp_path, tfrecord([*ROWS, {"user": "x" * MAX_RECORD_BYTES}]))


@pytest.mark.parametrize("write", [lambda rows: ",".join(rows[0]) + "\n", json_lines, tfrecord])
def test_too_many_columns_are_refused(tmp_path, write):
    with pytest.raises(PermanentError, match="over 10,000 columns"):
        convert(tmp_path, write([ROWS[0] | {f"c{number}": 1 for number in range(MAX_COLUMNS)}]))


def test_sparse_json_is_read_in_smaller_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(json_format, "MAX_BLOCK_CELLS", 100)

    clean = convert(tmp_path, json_lines(ROWS[0] | {f"seen{number}": 1} for number in range(30)) + "cut\n")

    assert len(clean.files) > 2
    assert [row[f"seen{number}"] for number, row in enumerate(kept(clean))] == ["1"] * 30
    assert list(reasons(clean)) == [31]


def test_parquet_nested_too_deeply_is_refused(tmp_path):
    value = 1
    for _ in range(33):
        value = {"a": value}

    with pytest.raises(PermanentError, match="nested more than 32"):
        convert(tmp_path, parquet(pa.Table.from_pylist([ROWS[0] | {"deep": value}])))


@pytest.mark.parametrize("spell", [list, "|".join])
def test_an_overlong_list_costs_one_row(tmp_path, spell):
    rows = [{"tags": spell(["a"] * size), "click": 1} for size in (MAX_LIST_ITEMS, MAX_LIST_ITEMS + 1)]

    clean = convert(tmp_path, json_lines(rows), features={"multi_hot": [{"name": "tags", "separator": "|"}]})

    assert [len(tags) for tags in column(clean, "tags")] == [MAX_LIST_ITEMS]
    assert "at most 10,000" in reasons(clean)[2]
