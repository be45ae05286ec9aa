"""Vectors, in every form in which logs hold them, and what becomes of those of a wrong length."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from tests.ingest.converting import DAY, avro, column, convert, json_lines, orc, parquet, put, reasons, tfrecord

FEATURES = {"vectors": ["title"]}
VECTOR = [0.5, -2.0, 0.25]
ROWS = [{"title": VECTOR, "click": 1}, {"title": VECTOR[::-1], "click": 0}]


def as_csv(*cells, separator=","):
    quoted = (cell.replace('"', '""') for cell in cells)
    return f"title{separator}click\n" + "".join(f'"{cell}"{separator}1\n' for cell in quoted)


def typed(kind):
    return parquet(pa.table({"title": pa.array([row["title"] for row in ROWS]).cast(kind), "click": [1, 0]}))


@pytest.mark.parametrize(
    "content",
    [
        typed(pa.list_(pa.float64())),
        typed(pa.large_list(pa.float32())),
        typed(pa.list_(pa.float32(), 3)),
        typed(pa.list_(pa.float16(), 3)),
        typed(pa.list_(pa.decimal128(5, 2))),
        orc(ROWS),
        avro(ROWS, {"title": {"type": "array", "items": "float"}}),
        json_lines(ROWS),
        json_lines([row | {"title": str(row["title"])} for row in ROWS]),
        tfrecord(ROWS),
        tfrecord([row | {"title": str(row["title"])} for row in ROWS]),
    ],
    ids=lambda _: "",
)
def test_every_format_that_can_hold_a_vector_gives_the_same(tmp_path, content):
    clean = convert(tmp_path, content, features=FEATURES)

    assert column(clean, "title") == [VECTOR, VECTOR[::-1]]
    assert clean.manifest.vector_lengths == {"title": 3}


@pytest.mark.parametrize("separator", [",", ";"])
def test_every_spelling_of_a_vector_gives_the_same(tmp_path, separator):
    spellings = [
        *("[0.5, -2, 0.25]", "[5e-1,-2.0,+.25]", '["0.5", "-2", "0.25"]', "[[0.5, -2, 0.25]]", " (0.5, -2, 0.25) "),
        *("{0.5,-2,0.25}", "WrappedArray(0.5, -2.0, 0.25)", "0.5\x02-2\x020.25", "0.5,-2,0.25", "0.5 -2 0.25"),
        *("0.5|-2|0.25", "0,5;-2;0,25", "[0,5 -2 0,25]", "[ 0.5  -2.\n  0.25]", "tensor([ 0.5000, -2.0000,  0.2500])"),
        *(str(np.array(VECTOR)), repr(np.float32(VECTOR)), str(list(np.float32(VECTOR)))),
    ]

    clean = convert(tmp_path, as_csv(*spellings, separator=separator), features=FEATURES)

    assert column(clean, "title") == [VECTOR] * len(spellings)


def test_an_absent_vector_is_missing_and_a_damaged_one_is_rejected(tmp_path):
    absent = ["", "[]", "{}", "NULL", "None", "[nan nan nan]", "[null, null, null]"]
    damaged = ["[1, 2, 3", "[1, nan, 3]", "[1, inf, 3]", "[1, 1e39, 3]", "[1 ... 3]", "[1, x, 3]", "[[1], [2], [3]]"]

    clean = convert(tmp_path, as_csv("[1, 2, 3]", *absent, *damaged), features=FEATURES)

    assert column(clean, "title") == [[1, 2, 3], *[None] * len(absent)]
    assert [reason.partition(", not a vector")[0] for reason in reasons(clean).values()] == [
        f"title is {text!r}" for text in damaged
    ]


def test_an_odd_first_row_or_file_does_not_decide_the_length(tmp_path):
    put(tmp_path / "logs/a.csv", as_csv("[1, 2]", "[3, 4]"))
    put(tmp_path / "logs/b.csv", as_csv("[1, 2, 3, 4]", *["[1, 2, 3]"] * 3))

    clean = convert(tmp_path, features=FEATURES, source={"path": "logs/*.csv"})

    assert column(clean, "title") == [[1, 2, 3]] * 3
    assert [example.rpartition("/")[2] for example in clean.manifest.rejected_examples] == [
        f"{place}: title has a length of {length}, and most of the day's vectors have 3 numbers"
        for place, length in [("a.csv, line 2", 2), ("a.csv, line 3", 2), ("b.csv, line 2", 4)]
    ]


def test_a_later_file_can_overturn_the_length(tmp_path):
    put(tmp_path / "logs/a.csv", as_csv("[1, 2]"))
    first = convert(tmp_path, features=FEATURES, source={"path": "logs/*.csv"})
    put(tmp_path / "logs/b.csv", as_csv("[1, 2, 3]", "[4, 5, 6]"))
    second = convert(tmp_path, features=FEATURES, source={"path": "logs/*.csv"})

    assert (column(first, "title"), column(second, "title")) == ([[1, 2]], [[1, 2, 3], [4, 5, 6]])


def test_each_day_of_a_file_has_its_own_length(tmp_path):
    rows = [{"ts": "2026-03-01 10:00", "title": [1, 2]}] * 3 + [{"ts": "2026-03-02 10:00", "title": [1, 2, 3]}]
    content = json_lines([row | {"click": 1} for row in rows])

    days = [
        convert(tmp_path, content, features=FEATURES, source={"timestamp": "ts"}, day=day)
        for day in (DAY, date(2026, 3, 2))
    ]

    assert [column(clean, "title") for clean in days] == [[[1, 2]] * 3, [[1, 2, 3]]]


def test_a_stated_length_holds_against_the_majority(tmp_path):
    features = {"vectors": [{"name": "title", "length": 2}]}

    clean = convert(tmp_path, as_csv("[1, 2]", "[1, 2, 3]", "[1, 2, 3]"), features=features)

    assert column(clean, "title") == [[1, 2]]
    assert reasons(clean)[3] == "title is [1.0, 2.0, 3.0], not a vector of 2 finite numbers"
    with pytest.raises(PermanentError, match=r"None of the first rows can be read.*not a vector of 2 finite"):
        convert(tmp_path, as_csv("[1, 2, 3]"), features=features)


def test_a_vector_that_is_too_long_to_show_has_its_length_given(tmp_path):
    features = {"vectors": [{"name": "title", "length": 64}]}

    clean = convert(tmp_path, as_csv(str([0.5] * 64), str([0.5] * 63)), features=features)

    assert reasons(clean)[3].endswith("... (63 items), not a vector of 64 finite numbers")
