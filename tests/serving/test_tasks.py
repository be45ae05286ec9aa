"""Every way to use a model gives `score`, and then each task's prediction under its name."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from daybreak.cli.main import app
from daybreak.consumer import load_champion
from daybreak.serving.pyfunc import load_pyfunc
from daybreak.serving.server import Follower, make_app
from tests.runs import QUICK, Project, logged

TASKS = {"click": {"label": "click"}, "line": {"label": "spent", "kind": "number"}}
"""The second is named as a column of `predict` is."""
OUTPUTS = ["score", "click", "line"]
ROWS = [{"user": "u1", "item": item, "price": 5, "tags": ["t1"]} for item in ("i1", "i2")]
FILE = "user,item,price,tags,click\nu1,i1,5,t1,1\nu1,i1,abc,t1,0\nu1,i2,5,t1,0\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tasks"), model=QUICK, label=None, tasks=TASKS, score="click + line / 10")
    rows = logged(1).rows
    project.write(1, rows.append_column("spent", [20.0 * rows["click"].to_numpy() + 3]))
    assert project.run(1).status == "promoted"
    return project


@pytest.fixture(scope="module")
def model(project):
    return load_champion(project.registry.root.uri)


@pytest.fixture(scope="module")
def expected(model):
    return {name: values.tolist() for name, values in model.predict(ROWS).items()}


@pytest.fixture
def predict(project, tmp_path, monkeypatch):
    monkeypatch.setattr("daybreak.cli.main.keep_stdout_for_results", lambda: None)
    monkeypatch.setattr("daybreak.cli.main.signal.signal", lambda *_: None)

    def run(*options, text=FILE):
        (file := tmp_path / "rows.csv").write_text(text)
        command = ["predict", str(project.path), str(file), *map(str, options)]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    return run


def test_the_consumers_score_is_the_configs_arithmetic_on_its_predictions(model):
    found = model.predict(ROWS)

    assert list(found) == list(model.predict([])) == model.outputs == OUTPUTS
    assert found["click"].max() < 1 < found["line"].min()
    np.testing.assert_allclose(model.score(ROWS), found["click"] + found["line"] / 10, rtol=1e-6)


def test_a_small_file_gets_a_column_for_each_task(predict, expected):
    header, first, unreadable, _ = predict().splitlines()
    document = json.loads(predict("--json"))

    assert (header, unreadable) == ("line,score,click,line", "3,,,")
    assert list(map(float, first.split(","))) == pytest.approx([2, *(expected[name][0] for name in OUTPUTS)])
    assert (document["lines"], document["scores"][::2]) == ([2, 3, 4], expected["score"])
    assert {name: values[::2] for name, values in document["tasks"].items()} == {k: expected[k] for k in TASKS}
    assert predict(text="") == "line,score,click,line\n"


def test_parquet_has_each_task_and_keeps_a_label_of_the_same_name(predict, expected, tmp_path):
    predict("--output", tmp_path / "scores", "--keep", "item", "--keep", "click")
    rows = pq.read_table(tmp_path / "scores").to_pydict()

    assert list(rows)[:5] == ["item", "_kept_click", *OUTPUTS]
    assert {name: rows[name][::2] for name in OUTPUTS} == expected
    assert (rows["_kept_click"], rows["click"][1]) == (["1", "0", "0"], None)


def test_the_server_names_the_outputs_as_tensorflow_serving_does(project, expected):
    (follower := Follower(project.registry)).load()
    client, route = TestClient(make_app("test", follower)), "/v1/models/test"
    columns = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    by_row = [{name: expected[name][at] for name in OUTPUTS} for at in range(len(ROWS))]
    signatures = client.get(f"{route}/metadata").json()["metadata"]["signature_def"]["signature_def"]

    assert client.post(f"{route}:predict", json={"instances": ROWS}).json() == {"predictions": by_row}
    assert client.post(f"{route}:predict", json={"inputs": columns}).json() == {"outputs": expected}
    assert client.post(f"{route}:predict", json={"instances": []}).json() == {"predictions": []}
    assert list(signatures["serving_default"]["outputs"]) == OUTPUTS


def test_mlflows_model_gives_a_frame_of_the_outputs(project, model, expected, tmp_path):
    folder = shutil.copytree(project.registry.folder(model.version).path, tmp_path / "data")

    assert list(load_pyfunc(str(folder)).predict(ROWS).to_dict("list").items()) == list(expected.items())
