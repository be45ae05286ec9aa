"""Past a limit, input is refused before it can fill memory."""

import gzip
import json
import tracemalloc

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.readers import json_lines as json_format
from daybreak.rows.limits import MAX_COLUMNS, MAX_LIST_ITEMS, MAX_PACKED_BLOCK_BYTES, MAX_RECORD_BYTES
from tests.ingest.converting import (
    CSV,
    ROWS,
    avro,
    column,
    convert,
    json_lines,
    kept,
    orc,
    parquet,
    put,
    reasons,
    tfrecord,
)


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


@pytest.mark.parametrize("write", [tfrecord, orc, avro])
def test_an_oversized_record_is_refused_by_number(tmp_path, write):
    with pytest.raises(PermanentError, match=r"record 3(: it)? is longer than the limit"):
        convert(tmp_path, write([*ROWS, ROWS[0] | {"user": "x" * (MAX_RECORD_BYTES + 1)}]))


def test_a_block_that_unpacks_beyond_the_limit_is_refused(tmp_path):
    put(tmp_path / "log.snappy", b"\0\0\0\x09\0\0\0\x05\xff\xff\xff\xff\x07")
    put(
        tmp_path / "log.avro",
        avro([{"user": "x" * (MAX_PACKED_BLOCK_BYTES + 1), "price": 1, "click": 1}], codec="zstandard"),
    )

    for path in ("log.snappy", "log.avro"):
        with pytest.raises(PermanentError, match="larger than the limit of 64 MB"):
            convert(tmp_path, source={"path": path})


@pytest.mark.parametrize("write", [lambda rows: ",".join(rows[0]) + "\n", json_lines, tfrecord, avro])
def test_too_many_columns_are_refused(tmp_path, write):
    with pytest.raises(PermanentError, match="over 10,000 columns"):
        convert(tmp_path, write([ROWS[0] | {f"c{number}": 1 for number in range(MAX_COLUMNS)}]))


def test_sparse_json_is_read_in_smaller_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(json_format, "MAX_BLOCK_CELLS", 100)

    clean = convert(tmp_path, json_lines(ROWS[0] | {f"seen{number}": 1} for number in range(30)) + "cut\n")

    assert len(clean.files) > 2
    assert [row[f"seen{number}"] for number, row in enumerate(kept(clean))] == ["1"] * 30
    assert list(reasons(clean)) == [31]


def test_an_avro_record_that_contains_itself_is_refused(tmp_path):
    with pytest.raises(PermanentError, match="nested more than 32"):
        convert(tmp_path, avro([ROWS[0] | {"next": None}], {"next": ["null", "Row"]}))


@pytest.mark.parametrize("write", [parquet, orc])
def test_a_file_nested_too_deeply_is_refused(tmp_path, write):
    value = 1
    for _ in range(33):
        value = {"a": value}

    with pytest.raises(PermanentError, match="nested more than 32"):
        convert(tmp_path, write(pa.Table.from_pylist([ROWS[0] | {"deep": value}])))


@pytest.mark.parametrize("spell", [list, "|".join])
def test_an_overlong_list_costs_one_row(tmp_path, spell):
    rows = [{"tags": spell(["a"] * size), "click": 1} for size in (MAX_LIST_ITEMS, MAX_LIST_ITEMS + 1)]

    clean = convert(tmp_path, json_lines(rows), features={"multi_hot": [{"name": "tags", "separator": "|"}]})

    assert [len(tags) for tags in column(clean, "tags")] == [MAX_LIST_ITEMS]
    assert "at most 10,000" in reasons(clean)[2]


def test_lists_count_towards_the_limit_on_nesting(tmp_path):
    def row(levels):
        return ROWS[0] | {"deep": json.loads("[" * (levels - 1) + "1" + "]" * (levels - 1))}

    assert list(reasons(convert(tmp_path, json_lines([row(32), row(33)])))) == [2]
    for write in (orc, parquet):
        assert convert(tmp_path / write.__name__, write(pa.Table.from_pylist([row(32)]))).manifest.rows.kept == 1
        with pytest.raises(PermanentError, match="nested more than 32 deep"):
            convert(tmp_path / write.__name__, write(pa.Table.from_pylist([row(33)])))
