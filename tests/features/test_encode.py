import math

import numpy as np
import pyarrow as pa
import pytest

from daybreak.features import training_rows
from daybreak.storage.uris import locate
from tests.encoded import encoded

RAW = {"numeric": [{"name": "x", "transform": "none"}]}


@pytest.fixture
def work(tmp_path):
    return locate(tmp_path)


def transformed(work, values, parent=None, **settings):
    columns = {"x": values, "at": [float(index) for index in range(len(values))]}
    result = encoded(
        work, columns, {"numeric": [{"name": "x", **settings}, {"name": "at", "transform": "none"}]}, parent
    )
    return result, result.table().sort_by("at")["x"].to_pylist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [-math.log(4), 0, math.log(2), math.log(3), math.nan]),
        ({"transform": "none"}, [-3, 0, 1, 2, math.nan]),
        ({"transform": "standardise"}, [value / math.sqrt(3.5) for value in (-3, 0, 1, 2, math.nan)]),
        ({"transform": "buckets", "buckets": 2}, [2, 2, 3, 3, 0]),
    ],
)
def test_numeric_transforms(work, settings, expected):
    assert transformed(work, [-3.0, 0.0, 1.0, 2.0, None], **settings)[1] == pytest.approx(expected, nan_ok=True)


def test_statistics_are_inherited(work):
    parent, _ = transformed(work, [0.0, 2.0], transform="standardise")

    assert transformed(work, [3.0, 5.0], parent, transform="standardise")[1] == [2, 4]


def test_a_bag_loses_items_without_id_or_weight_and_keeps_the_rest_aligned(work):
    columns = {"ids": [["a", None, "b", "a"]], "weights": [[1.0, 2.0, None, 4.0]]}
    table = encoded(work, columns, {"multi_hot": [{"name": "ids", "weights": "weights"}]}).table()

    assert (table["ids"].to_pylist(), table["__weights_ids"].to_pylist()) == ([[2, 2]], [[1, 4]])


def test_sampling_keeps_every_positive(work):
    labels = encoded(work, {"x": np.arange(8000.0)}, RAW, rate=0.25).table()["__label"].to_pylist()

    assert labels.count(1) == 4000
    assert labels.count(0) == pytest.approx(1000, abs=100)


def test_a_log_sorted_by_label_is_mixed(work):
    labels = encoded(work, {"x": np.arange(8000.0), "__label": np.int8(np.arange(8000) < 2000)}, RAW).table()["__label"]

    assert np.asarray(labels).reshape(-1, 500).mean(axis=1) == pytest.approx(0.25, abs=0.07)


@pytest.mark.slow
def test_the_order_follows_the_seed_and_not_the_partitioning(work, cluster, monkeypatch):
    columns = {"x": np.arange(3000.0), "id": [str(number % 700) for number in range(3000)]}
    features = RAW | {"categorical": ["id"]}
    whole, reseeded = encoded(work, columns, features), encoded(work, columns, features, seed=1)
    monkeypatch.setattr(training_rows, "VALUES_PER_TASK", 2000)
    spread = encoded(work, columns, features, files=7, cluster=cluster)

    assert len(spread.encoding.files) > len(whole.encoding.files)
    assert spread.table() == whole.table() != reseeded.table()
    assert sorted(spread.table()["x"].to_pylist()) == list(range(3000))


@pytest.mark.parametrize("first", [[None, None], [5.0, 5.0]])
def test_a_fit_to_no_variation_is_made_again(work, first):
    parent, _ = transformed(work, pa.array(first, pa.float64()), transform="standardise")

    assert transformed(work, [3.0, 5.0], parent, transform="standardise")[1] == [-1, 1]


def test_long_lists_make_smaller_tasks(work, monkeypatch):
    monkeypatch.setattr(training_rows, "VALUES_PER_TASK", 1000)
    features = {"multi_hot": ["tags"]}
    short, long = (encoded(work, {"tags": [["a"] * size] * 100}, features, files=10) for size in (1, 97))

    assert (len(short.encoding.files), len(long.encoding.files)) == (1, 10)
