from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

from daybreak.features.schema import MISSING_ROW, UNSEEN_ROW, Input, Schema
from daybreak.features.vocabulary import open_lookups, read_admitted
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate
from tests.encoded import DAY, encoded


@pytest.fixture
def days(tmp_path):
    """Encodes each day's values after the day before, and gives each day's rows by value."""

    def run(*values_by_day, apart=1, **settings):
        parent, found = None, []
        for number, values in enumerate(values_by_day):
            features = {"categorical": [{"name": "id", **settings}]}
            parent = encoded(locate(tmp_path), {"id": list(values)}, features, parent, DAY + timedelta(apart * number))
            admitted = read_admitted(parent.features / parent.schema.inputs[0].vocabulary)
            found.append(dict(zip(admitted["value"].to_pylist(), admitted["row"].to_pylist(), strict=True)))
        return found

    return run


def test_ids_keep_their_rows_when_frequencies_change(days):
    assert days("aab", "cccbba", min_count=1) == [{"a": 2, "b": 3}, {"a": 2, "b": 3, "c": 4}]


def test_by_default_a_value_gets_a_row_at_first_sight_only_while_there_are_few(days, monkeypatch):
    monkeypatch.setattr("daybreak.features.vocabulary.SMALL_TABLE", 3)

    assert days("aab", "cdd") == [{"a": 2, "b": 3}, {"a": 2, "b": 3, "d": 4}]


def test_counts_accumulate_across_days(days):
    assert days("aaab", "b", "b", min_count=3) == [{"a": 2}, {"a": 2}, {"a": 2, "b": 3}]


def test_a_full_vocabulary_admits_the_most_frequent_and_then_keeps_them(days):
    assert days("abbccc", "dddddd", min_count=1, max_size=2) == [{"c": 2, "b": 3}] * 2


def test_an_old_value_gives_up_its_row_and_its_count(days):
    found = days("aabb", "bb", "bbcc", "abbcc", apart=2, max_age_days=3, min_count=2)

    assert found[1:] == [{"a": 2, "b": 3}, {"c": 2, "b": 3}, {"c": 2, "b": 3}]


def test_ids_that_differ_only_as_text_stay_apart(days):
    ids = ["007", "7", "9007199254740992", "9007199254740993", "é", "e\u0301"]

    assert sorted(days(ids, min_count=1)[0]) == sorted(ids)


def test_missing_and_unseen_are_distinct(tmp_path):
    features = {"categorical": [{"name": "id", "min_count": 2}]}
    table = encoded(locate(tmp_path), {"id": ["a", "a", "rare", None]}, features).table()

    assert sorted(table["id"].to_pylist()) == [MISSING_ROW, UNSEEN_ROW, 2, 2]


def test_hashing_needs_no_vocabulary(tmp_path):
    columns = {"id": [*map(str, range(200)), None]}
    result = encoded(locate(tmp_path), columns, {"categorical": [{"name": "id", "hash_buckets": 3}]})

    assert set(result.table()["id"].to_pylist()) == {MISSING_ROW, 2, 3, 4}
    assert [entry.location.name for entry in result.features.walk()] == ["schema.json"]


def test_a_feature_whose_values_almost_never_repeat_is_warned_of(tmp_path):
    random = np.random.default_rng(0)
    columns = {
        "request": [*map(str, range(1980)), *["again"] * 20],
        "user": random.integers(4000, size=2000).astype(str),
        "sparse": [*map(str, range(50)), *[None] * 1950],
    }
    (warning,) = encoded(locate(tmp_path), columns, {"categorical": list(columns)}).encoding.warnings

    assert "the values of request almost never repeat: 1,980 of 2,000 were seen only once" in warning


def test_a_few_values_are_found_in_a_large_vocabulary_that_has_many_waiting(tmp_path):
    values, admitted = [f"v{at}" for at in range(50_000)], 20_000
    rows = pa.array(np.arange(2, 50_002, dtype=np.int32), mask=np.arange(50_000) >= admitted)
    write_table(locate(tmp_path / "v"), pa.table({"value": values, "row": rows, "is_new": [False] * len(values)}))
    schema = Schema(inputs=(Input(name="id", kind="categorical", vocabulary="v", rows=admitted + 2),))

    found = open_lookups(schema, locate(tmp_path))["v"](pa.chunked_array([["v19999", "v0", "v20000", "w", "v0"]]))

    assert found.tolist() == [20_001, 2, UNSEEN_ROW, UNSEEN_ROW, 2]
    assert read_admitted(locate(tmp_path / "v"))["value"].to_pylist() == values[:admitted]
