"""An id has one spelling, and keeps the row that it had under another."""

import uuid
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from daybreak.config.features import CategoricalFeature
from daybreak.features.vocabulary import COUNTS, count_values, extend_vocabulary, read_lookup
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate
from tests.ingest.converting import column, convert, json_lines, parquet

USER = uuid.UUID("cd613e30-d8f1-4adf-91b7-584a2265b1f5")


@pytest.mark.parametrize(
    ("written", "source", "ids"),
    [
        (["7.0", "7", "", "-3.0", "12.000000000"], {}, ["7", "7", None, "-3", "12"]),
        (["1.0", "1.10", "1.1"], {}, ["1.0", "1.10", "1.1"]),
        (["007.0", "7.0"], {}, ["007.0", "7.0"]),
        (["7.0", "7"], {"types": {"user": "text"}}, ["7.0", "7"]),
    ],
    ids=["pandas", "versions", "zeros", "as written"],
)
def test_whole_numbers_lose_their_fraction_unless_they_are_text(tmp_path, written, source, ids):
    content = "user,price,click\n" + "".join(f"{user},1,1\n" for user in written)

    assert column(convert(tmp_path, content, source=source), "user") == ids


@pytest.mark.parametrize(
    ("tags", "ids"),
    [
        (pa.array([[Decimal(0), Decimal(70)]], pa.list_(pa.decimal128(38, 9))), ["0", "70"]),
        (pa.ListArray.from_arrays([0, 2], pa.array([None, USER], pa.uuid())), [None, str(USER)]),
        ([7.0, 8.0], ["7", "8"]),
    ],
    ids=["decimal", "uuid", "json"],
)
def test_a_lists_items_are_spelled_as_single_ids_are(tmp_path, tags, ids):
    is_json = isinstance(tags, list)
    content = json_lines([{"tags": tags, "click": 1}]) if is_json else parquet(pa.table({"tags": tags, "click": [1]}))

    assert column(convert(tmp_path, content, features={"multi_hot": ["tags"]}), "tags") == [ids]


def test_ids_keep_the_rows_that_they_have_under_the_spellings_of_format_1(tmp_path):
    held = ["7.0", "8.000000000", "0E-9", USER.bytes.decode(errors="backslashreplace"), "9.0", "9"]
    clean, feature = ["7", "8", "0", str(USER), "9"], CategoricalFeature(name="user", min_count=1, max_age_days=1)
    first, later = date(2026, 3, 1), date(2026, 3, 9)
    before = extend_vocabulary(COUNTS.empty_table(), count_values(pa.array(held), first), feature, first)
    rows = dict(zip(before["value"].to_pylist(), before["row"].to_pylist(), strict=True))

    after = extend_vocabulary(before, count_values(pa.array(clean), later), feature, later)

    write_table(locate(tmp_path / "after"), after)
    found = {row["value"]: row["row"] for row in read_lookup(locate(tmp_path / "after")).to_pylist()}
    assert [found[value] for value in clean] == [rows[value] for value in (*held[:4], "9")]
    assert found["7.0"] == rows["7.0"]
    assert not any(after["is_new"].to_pylist())
