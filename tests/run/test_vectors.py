"""A vector from a side table, from day to day and on to the model's callers."""

import numpy as np
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from pyarrow import parquet
from scipy.special import expit

from daybreak.consumer import load_champion
from daybreak.errors import PermanentError
from daybreak.run.explain import explain
from daybreak.run.resources import Resources
from daybreak.serving.server import Follower, make_app
from daybreak.spark import InlineCluster
from tests.projects import copy_with_versions
from tests.runs import QUICK, Project, day

ITEMS, ROWS = 400, 3000
TITLES = np.random.default_rng(0).normal(size=(ITEMS, 4)).round(3)
SOURCE = {"path": "logs/{day}/*.csv", "joins": [{"path": "items/{day}.parquet", "key": "item"}]}


def write_day(project, number, length=3):
    """Clicks follow the vector's first number. Item 0 has a vector that is cut short, and item 1 has none."""
    random = np.random.default_rng(number)
    items = random.integers(ITEMS, size=ROWS)
    clicks = np.int8(random.random(ROWS) < expit(2 * TITLES[items, 0]))
    project.write(number, pa.table({"user": random.integers(20, size=ROWS), "item": items, "click": clicks}))
    titles = [[1.0], None, *TITLES[2:, :length].tolist()]
    (project.folder / "items").mkdir(exist_ok=True)
    parquet.write_table(
        pa.table({"item": range(ITEMS), "title": titles}), project.folder / f"items/{day(number)}.parquet"
    )
    return items


@pytest.fixture(scope="module")
def first_day(tmp_path_factory):
    features = {"categorical": ["user"], "vectors": ["title"]}
    project = Project(tmp_path_factory.mktemp("vectors"), source=SOURCE, features=features, model=QUICK)
    project.items = write_day(project, 1)
    project.result = project.run(1)
    return project


def test_a_joined_vector_is_learnt_and_an_odd_one_costs_only_its_own_rows(first_day):
    result, config = first_day.result, first_day.config()
    resources = Resources(InlineCluster(), config.work_location, first_day.registry)
    best, *_ = explain(first_day.registry.find(None), config.logs, None, resources).features

    assert (result.status, result.rows.rejected) == ("promoted", (first_day.items == 0).sum())
    assert result.metrics.auc > 0.8
    assert (best.name, best.low > 0.2) == ("title", True)


def test_every_caller_has_the_vector_joined_or_sends_its_own(first_day):
    model, title = load_champion(first_day.registry.root.uri), TITLES[7, :3]
    (file := first_day.folder / "asked.csv").write_text("user,item\n1,7\n1,1\n1,0\n")
    (follower := Follower(first_day.registry)).load()
    request = {"context": {"user": 1}, "instances": [{"item": 7}, {"item": "new", "title": title.tolist()}]}
    known, missing = model.score({"user": [1, 1], "item": [7, 1]}).tolist()
    predicted = first_day.predictions(file, number=1)

    assert model.required == ["user", "item"]
    assert known != missing == model.score([{"user": 1, "title": None}])[0]
    for titles in ([title], [title.tolist()], [str(title)], title[None], np.float32([title])):
        assert model.score({"title": titles}, context={"user": 1}).tolist() == [known]
    assert predicted["score"].to_pylist() == pytest.approx([known, missing, None])
    assert predicted["reason"][2].as_py() == "title is [1.0], not a vector of 3 finite numbers"
    reply = TestClient(make_app("test", follower)).post("/v1/models/test:predict", json=request)
    assert reply.json() == {"predictions": pytest.approx([known, known])}
    for row in ({"title": [1, 2]}, {"item": 0}):
        with pytest.raises(PermanentError, match=r"Row 0 .*'title'.* a vector of 3 finite numbers"):
            model.score([row], context={"user": 1})


def test_another_length_stops_a_day_and_once_it_lasts_is_a_change_for_callers(first_day, tmp_path):
    project, results = copy_with_versions(first_day, tmp_path), []
    for number in (2, 3, 4):
        write_day(project, number, length=4)
        results.append(project.run(number))
    accepted = project.run(4, "gate.accept_changes=true")

    assert "The vectors of 'title' have 4 numbers, against 3 on earlier days." in results[0].reasons
    assert results[2].status == "held"
    assert "Callers must now send 4 numbers for title; the champion takes 3." in " ".join(results[2].reasons)
    assert (accepted.status, accepted.metrics.auc > 0.8) == ("promoted", True)
    assert len(load_champion(project.registry.root.uri).score([{"user": 1, "title": TITLES[7]}])) == 1
