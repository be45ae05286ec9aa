import json
import subprocess
import sys

import pytest
from sklearn.metrics import roc_auc_score

from daybreak.consumer import champion_version, load_champion
from daybreak.errors import PermanentError
from tests.runs import logged

pytestmark = pytest.mark.slow
ROW = {"price": 9.5, "user": "u1", "item": "i2", "tags": ["t1", "t2"]}
ALONE = """
import json, sys
sys.modules.update(horovod=None, pyspark=None, petastorm=None, airflow=None)
from daybreak.consumer import load_champion
print(load_champion(sys.argv[1]).score([json.loads(sys.argv[2])])[0])
"""


@pytest.fixture(scope="module")
def model(two_network_days):
    return load_champion(two_network_days.registry.root.uri)


def test_the_champion_scores_its_holdout_as_it_did_when_judged_in_any_form(two_network_days, model):
    result = two_network_days.results[1]
    rows = logged(2).rows[-result.rows.holdout :]
    scores = model.score(rows)

    assert model.version == champion_version(two_network_days.registry.root.uri) == result.version
    assert roc_auc_score(rows["click"], scores) == pytest.approx(result.metrics.auc, abs=1e-6)
    for form in (rows.to_pylist(), rows.to_pydict(), rows.to_pandas(), rows.to_pandas().astype({"user": "category"})):
        assert model.score(form) == pytest.approx(scores)


def test_it_needs_neither_spark_nor_horovod(two_network_days, model):
    command = [sys.executable, "-c", ALONE, two_network_days.registry.root.uri, json.dumps(ROW)]

    assert float(subprocess.run(command, capture_output=True, check=True).stdout) == pytest.approx(
        model.score([ROW])[0]
    )


def test_missing_values_new_ids_and_no_rows_are_scored(model):
    rows = [ROW, dict.fromkeys(ROW), ROW | {"user": 2**64 - 1, "tags": []}, ROW | {"tags": "t1|t2"}]
    scores = model.score(rows)

    assert all(0 < score < 1 for score in scores)
    assert scores == pytest.approx([model.score([row])[0] for row in rows], abs=1e-6)
    assert len(model.score([])) == 0


@pytest.mark.parametrize(
    ("rows", "words"),
    [([{"user": "u1"}], "have no 'price'"), ([ROW, ROW | {"price": "abc"}], "Row 1 has 'abc'"), (ROW, "in a list")],
)
def test_a_mistake_is_named(model, rows, words):
    with pytest.raises(PermanentError, match=words):
        model.score(rows)


def test_a_damaged_or_absent_champion_is_an_error(project, tmp_path):
    (project.registry.folder(project.second) / "saved_model/weights.json").write(b"rot")

    with pytest.raises(PermanentError, match="damaged"):
        load_champion(project.registry.root.uri)
    with pytest.raises(PermanentError, match="no champion yet"):
        load_champion(tmp_path / "empty")
