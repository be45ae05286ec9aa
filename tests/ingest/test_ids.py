"""An id has one spelling, and keeps the row that it had under another."""

import uuid
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from daybreak.checks.samples import DaySample
from daybreak.config.features import CategoricalFeature
from daybreak.export.signature import Signature
from daybreak.features.vocabulary import COUNTS, count_values, extend_vocabulary, read_admitted, read_lookup
from daybreak.rows.column_types import ColumnType
from daybreak.rows.metadata import LABEL, TIME, with_column
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate
from tests.ingest.converting import column, convert, json_lines, parquet
from tests.runs import CONFIG, Project, logged

USER = uuid.UUID("cd613e30-d8f1-4adf-91b7-584a2265b1f5")


@pytest.mark.parametrize(
    ("written", "source", "ids"),
    [
        (["7.0", "7", "", "-3.0", "12.000000000"], {}, ["7", "7", None, "-3", "12"]),
        (["7.0", "guest", "7", "a.b"], {}, ["7", "guest", "7", "a.b"]),
        (["1.0", "1.10", "1.1"], {}, ["1.0", "1.10", "1.1"]),
        (["007.0", "7.0"], {}, ["007.0", "7.0"]),
        (["7.0", "7"], {"types": {"user": "text"}}, ["7.0", "7"]),
    ],
    ids=["pandas", "beside words", "versions", "zeros", "as written"],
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


def test_the_data_check_sees_no_drift_from_the_spellings_of_format_1():
    def seen(ids):
        rows = pa.table({"user": ids, LABEL: [1, 0], TIME: [0, 0]})
        return (
            DaySample.of(date.min, rows, {"user": ColumnType(storage="text")}, (), "UTC").column("user").values.tolist()
        )

    assert seen(["7.0", USER.bytes.decode(errors="backslashreplace")]) == seen(["7", str(USER)]) != seen(["7", "8"])


@pytest.mark.full
@pytest.mark.slow
@pytest.mark.parametrize("is_format_1", [True, False])
def test_a_model_that_learnt_its_ids_with_a_fraction_scores_their_plain_spelling_alike(
    tmp_path, monkeypatch, is_format_1
):
    project, rows = Project(tmp_path, source=CONFIG["source"] | {"types": {"item": "text"}}), logged(1).rows
    numbers = rows["item"].combine_chunks().dictionary_encode().indices.to_pylist()
    fractions, plain, unseen = (
        project.write(day, with_column(rows, "item", pa.array(map(form.format, numbers), pa.string())))
        for day, form in enumerate(("{}.0", "{}", "x{}"), 1)
    )
    if is_format_1:
        monkeypatch.setattr("daybreak.export.encoder.read_lookup", read_admitted)
        monkeypatch.setattr("daybreak.export.saved_model.Signature", lambda takes_plain_ids, **keys: Signature(**keys))
    version = project.run(1, "model.kind=dlrm").version

    scores = [project.predict(file, version=version) for file in (fractions, plain, unseen)]

    assert scores[0] == scores[1] != scores[2]
