"""JSON, Parquet, ORC, Avro and TFRecord, whose values have types and structure."""

import gzip
import os
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.orc import ORCFile
from pyarrow.parquet import ParquetFile

from daybreak.errors import PermanentError, TransientError
from daybreak.ingest.readers.compression import open_source
from daybreak.ingest.readers.typed import open_seekable
from daybreak.storage.folder import LocalLocation
from daybreak.storage.tfrecords import frame
from tests.ingest.converting import ROWS, avro, column, convert, json_lines, kept, orc, parquet, put, reasons, tfrecord

WRITERS = [json_lines, lambda rows: parquet(pa.Table.from_pylist(rows)), tfrecord]


@pytest.mark.parametrize("write", WRITERS[:2], ids=["jsonl", "parquet"])
def test_nested_fields_have_dotted_names(tmp_path, write):
    rows = [{"device": {"os": {"name": "ios"}}, "click": True}, {"device": None, "click": False}]

    clean = convert(tmp_path, write(rows), features={"categorical": ["device.os.name"]})

    assert column(clean, "device.os.name") == ["ios", None]


@pytest.mark.parametrize("write", WRITERS, ids=["jsonl", "parquet", "tfrecord"])
def test_large_integer_ids_beside_nulls_keep_every_digit(tmp_path, write):
    ids = [2**53 + 1, 2**63 - 1, -(2**63)]
    rows = [{"user": user, "click": 1} for user in ids] + [{"click": 0}]

    clean = convert(tmp_path, write(rows), features={"categorical": ["user"]})

    assert column(clean, "user") == [*map(str, ids), None]


def test_parquet_ids_that_have_passed_through_a_float_are_whole_or_rejected(tmp_path):
    table = pa.table({"user": [7.0, 2.0**53, None], "big": pa.array([2**64 - 1] * 3, pa.uint64()), "click": [1, 1, 0]})

    clean = convert(tmp_path, parquet(table), features={"categorical": ["user", "big"]})

    assert [(row["user"], row["big"]) for row in kept(clean)] == [("7", str(2**64 - 1)), (None, str(2**64 - 1))]
    assert list(reasons(clean)) == [2]


def test_parquet_columns_of_any_type_can_lie_unused(tmp_path):
    others = {
        "day": [date(2026, 3, 1)],
        "clock": [time(9, 30)],
        "span": [timedelta(seconds=3)],
        "bytes": [b"\xff"],
        "nothing": [None],
        "half": pa.array([1.5], pa.float32()).cast(pa.float16()),
        "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "records": [[{"a": 1}]],
        "matrix": [[[1], [2]]],
        "flags": [[True]],
        "pair": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "coded": pa.array(["a"]).dictionary_encode(),
        "view": pa.array(["a"], pa.string_view()),
        "large": pa.array([["a"]], pa.large_list(pa.large_string())),
        "uuid": pa.array([uuid.UUID(int=2**127).bytes], pa.uuid()),
        "wide": [Decimal(10**30)],
    }

    (row,) = kept(convert(tmp_path, parquet(pa.table({"user": ["a"], "price": [1], "click": [1]} | others))))

    assert all(row[name] is not None for name in others.keys() - {"nothing"})
    assert (row["day"], row["coded"], row["wide"]) == ("2026-03-01", "a", str(10**30))


def test_avros_types_give_their_values(tmp_path):
    moment, user = datetime(2026, 3, 1, 9, tzinfo=UTC), uuid.UUID(int=2**127)
    place = {"type": "record", "name": "Place", "fields": [{"name": "city", "type": ["null", "string"]}]}
    fields = {
        "user": ({"type": "string", "logicalType": "uuid"}, user, str(user)),
        "price": ({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, Decimal("1.50"), 1.5),
        "click": ("boolean", True, 1),
        "ts": ({"type": "long", "logicalType": "timestamp-millis"}, moment, moment),
        "kind": ({"type": "enum", "name": "Kind", "symbols": ["VIEW"]}, "VIEW", "VIEW"),
        "either": (["null", "long", "string"], 2**62, str(2**62)),
        "tags": ({"type": "array", "items": "long"}, [7], ["7"]),
        "home": (["null", place], {"city": "Oslo"}, "Oslo"),
        "work": (["null", "Place"], None, None),
        "visits": ({"type": "array", "items": "Place"}, [{"city": "Rome"}], '[{"city": "Rome"}]'),
    }
    types, row = ({name: field[at] for name, field in fields.items()} for at in (0, 1))

    (read,) = kept(convert(tmp_path, avro([row], types)))

    assert list(read.values()) == [field[2] for field in fields.values()]
    assert {"home.city", "work.city"} <= read.keys()


def test_orc_columns_that_hive_left_unnamed_take_the_configs_names(tmp_path):
    content = orc(pa.Table.from_pylist(ROWS).rename_columns(["_col0", "_col1", "_col2"]))

    assert kept(convert(tmp_path, content, source={"columns": list(ROWS[0])})) == ROWS


def test_a_decimal_mark_does_not_apply_to_parquets_own_numbers(tmp_path):
    table = pa.table({"user": ["a"], "price": [Decimal("1.500")], "click": [1]})

    assert column(convert(tmp_path, parquet(table), source={"decimal": ","}), "price") == [1.5]


def test_a_stray_comma_does_not_turn_json_numbers_into_thousands(tmp_path):
    clean = convert(tmp_path, json_lines([ROWS[0] | {"price": 1.234}, ROWS[0] | {"price": "1,5"}]))

    assert column(clean, "price") == [1.234]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"user": "a", "price": 1', "not valid JSON"),
        ("[1, 2]", "not a JSON object"),
        ('{"user": "\\ud800", "click": 1}', "surrogate"),
        ('{"user": ["a", "b"], "click": 1}', "not one id"),
        ('{"price": {"amount": 3}, "click": 1}', "price is an object"),
        ('{"a":' * 40 + "1" + "}" * 40, "nested more than 32"),
        ('{"a":' + "[" * 100_000, "nested more than 32"),
    ],
    ids=["cut", "array", "surrogate", "list", "object", "deep", "very deep"],
)
def test_a_faulty_json_line_costs_one_row(tmp_path, line, reason):
    clean = convert(tmp_path, json_lines(ROWS) + f"\n{line}\n\ufeff" + json_lines(ROWS))

    assert column(clean, "user") == ["ann", "bob"] * 2
    assert reason in reasons(clean)[4]


def test_json_lines_are_recognised_below_a_first_line_that_is_not_json(tmp_path):
    clean = convert(tmp_path, "// exported today\n" + json_lines(ROWS))

    assert kept(clean) == ROWS
    assert list(reasons(clean)) == [1]


def test_a_json_field_that_appears_late_is_read_once_it_is_declared(tmp_path):
    content = json_lines([{"user": "a" * 1000, "click": 0}] * 2200 + ROWS)

    with pytest.raises(PermanentError, match=r"no column 'price'.*source\.types"):
        convert(tmp_path, content)
    assert column(convert(tmp_path, source={"types": {"price": "number"}}), "price")[-3:] == [None, 1.5, 2]


def test_a_record_that_is_no_example_costs_one_row(tmp_path):
    clean = convert(tmp_path, tfrecord(ROWS[:1]) + frame([b"\xff\xff"]) + tfrecord(ROWS[1:]))

    assert kept(clean) == ROWS
    assert reasons(clean) == {2: "it is not a tf.train.Example"}


def test_gdmix_metadata_declares_a_bag_that_the_first_records_lack(tmp_path):
    (tmp_path / "meta.json").write_text('{"features": [{"name": "bag", "dtype": "float", "isSparse": true}]}')

    clean = convert(tmp_path, tfrecord(ROWS), source={"metadata": "meta.json"}, features={"multi_hot": ["bag"]})

    assert column(clean, "bag_indices") == column(clean, "bag_values") == [None, None]


@pytest.mark.parametrize("stored_as", [{"type": "string"}, {"type": "fixed", "name": "id", "size": 16}], ids=str)
def test_avros_lists_of_uuids_are_read(tmp_path, stored_as):
    tag = uuid.UUID(int=2**127 + 1)
    row = {"tags": [tag.bytes if "size" in stored_as else tag], "click": 1}
    content = avro([row], {"tags": {"type": "array", "items": stored_as | {"logicalType": "uuid"}}})

    assert column(convert(tmp_path, content, features={"multi_hot": ["tags"]}), "tags") == [[str(tag)]]


def test_an_odd_uuid_or_date_in_an_unused_column_does_not_fail_an_avro_file(tmp_path):
    types = {"visit": {"type": "string", "logicalType": "uuid"}, "until": {"type": "int", "logicalType": "date"}}
    content = avro([ROWS[0] | {"visit": "", "until": 2**31 - 1}], types)

    assert convert(tmp_path, content).manifest.rows.kept == 1


def test_a_time_that_arrow_cannot_read_from_orc_is_not_blamed_on_damage(tmp_path):
    with pytest.raises(PermanentError, match="a time before 1678 or after 2261"):
        convert(tmp_path, orc([ROWS[0] | {"until": datetime(9999, 12, 31, tzinfo=UTC)}]))


@pytest.mark.parametrize("kind", ["parquet", "orc", "gzip"])
def test_a_failing_disk_is_not_blamed_on_the_file(tmp_path, monkeypatch, kind):
    table = pa.table({"price": np.random.default_rng(0).random(50_000)})
    content = {"parquet": parquet, "orc": orc, "gzip": lambda rows: gzip.compress(parquet(rows))}[kind](table)
    location = LocalLocation(str(put(tmp_path / "log", content)))
    file, read = location.open(), {"parquet": ParquetFile, "orc": ORCFile, "gzip": list}[kind]
    monkeypatch.setattr(LocalLocation, "open", lambda _: file)
    opening = open_source(location) if kind == "gzip" else open_seekable(SimpleNamespace(location=location), kind)

    def read_while_the_system_refuses(stream):
        with location.path.open("ab") as unreadable:
            os.dup2(unreadable.fileno(), file.fileno())
        read(stream)

    with pytest.raises(TransientError, match=r"The disk failed to read .*log"), opening as stream:
        read_while_the_system_refuses(stream)
