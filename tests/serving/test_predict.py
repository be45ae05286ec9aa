import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from daybreak.consumer import load_champion
from daybreak.errors import PermanentError
from daybreak.serving.predict import Predictor, ScoreWriter, predict_to
from daybreak.spark import Cluster
from daybreak.storage.uris import locate
from tests.promises import beside
from tests.runs import QUICK, ROWS, Project, day, logged


def scored(project, text, *overrides, version=None):
    file = project.folder / "request.csv"
    file.write_text(text)
    return project.predict(file, *overrides, version=version).to_pylist()


def test_predictions_are_those_that_the_model_was_judged_by(two_days):
    rows, result = logged(2).rows, two_days.results[1]
    scores = two_days.predict(two_days.folder / f"logs/{day(2)}/part.csv")
    newest = slice(-result.rows.holdout, None)

    assert roc_auc_score(np.asarray(rows["click"])[newest], np.asarray(scores)[newest]) == pytest.approx(
        result.metrics.auc
    )


def test_each_row_gets_a_line_in_order_and_an_unreadable_one_no_score(project):
    scores = scored(project, "item,user,price,tags\ni1,u1,5,t1|t2\ni1,u1,abc,t1\ni1\nnew,,,\ni1,u1,5,t2|t1\n")

    assert [score is not None for score in scores] == [True, False, False, True, True]
    assert scores[0] == pytest.approx(scores[4])
    assert scores[0] != scores[3]


def test_a_file_without_a_header_may_lack_the_label(project):
    columns = "source.columns=[click, item, user, price, tags]"

    assert scored(project, "i1,u1,5,t1\n", columns) == scored(project, "1,i1,u1,5,t1\n", columns) != [None]


def test_a_label_may_be_a_column_that_is_named_like_a_word_of_sql(tmp_path):
    project = Project(tmp_path, model=QUICK, label="like", features={"categorical": ["item"]})
    project.write(1, logged(1).rows.rename_columns({"click": "like"}))
    project.run(1)
    (file := tmp_path / "asked.csv").write_text("item\ni1\n")

    assert (
        project.predict(file).to_pylist() == load_champion(project.registry.root.uri).score([{"item": "i1"}]).tolist()
    )


def test_an_older_version_can_be_named(project):
    text = "item,user,price,tags\ni1,u1,5,t1\n"

    assert scored(project, text, version=project.first) != scored(project, text, version=project.second)
    with pytest.raises(PermanentError, match="has no version 'nope'"):
        scored(project, text, version="nope")


def test_a_missing_input_is_an_error_and_not_a_missing_value(project):
    with pytest.raises(PermanentError, match="has no column 'price'"):
        scored(project, "item,user,tags\ni1,u1,t1\n")


@pytest.mark.slow
def test_a_joined_column_may_be_derived_under_its_own_name_and_is_fitted_anew_when_that_changes(tmp_path, cluster):
    source = {"path": "logs/{day}/*.csv", "joins": [{"path": "users.csv", "key": "user"}], "derive": {"age": "age + 0"}}
    features = {"numeric": [{"name": "age", "transform": "standardise"}], "categorical": ["item"]}
    project = Project(tmp_path, days=2, source=source, features=features, model=QUICK)
    (tmp_path / "users.csv").write_text("user,age\n" + "".join(f"u{number},{20 + number}\n" for number in range(50)))
    project.run(1, cluster=cluster)
    second = project.run(2, "source.derive.age=age / 100", cluster=cluster)
    schema = json.loads((project.registry.folder(second.version) / "features/schema.json").read())

    assert second.parent
    assert 0.2 < schema["inputs"][0]["mean"] < 0.7
    assert len(set(scored(project, "user,item\nu1,i1\nu40,i1\n")) - {None}) == 2


@pytest.fixture
def no_spark(monkeypatch):
    monkeypatch.setattr(Cluster, "session", property(lambda _: pytest.fail("Spark was asked for")))


def in_bulk(project, pattern, output, *keep):
    config = project.config()
    predictor = Predictor(config.logs, project.registry, None, day(3))
    result = predict_to(predictor, str(pattern), locate(output), keep, config.spark)
    return result, pq.read_table(output).sort_by([("_file", "ascending"), ("_line", "ascending")])


@pytest.mark.slow
def test_a_small_file_is_joined_and_derived_without_spark_and_with_the_kept_tables_if_need_be(
    joined, tmp_path, no_spark
):
    project, rows = Project(shutil.copytree(joined.folder, tmp_path / "project")), logged(2).rows
    expected, file = load_champion(project.registry.root.uri).score(rows), project.write(2, rows)

    assert project.predict(file).to_numpy() == pytest.approx(expected)
    (project.folder / "users.csv").write_text("user,age,city\nu1,99,c0\n")
    assert project.predict(file).to_numpy() != pytest.approx(expected)
    (project.folder / "users.csv").unlink()
    assert project.predict(file).to_numpy() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.full
def test_tables_beside_a_model_give_the_same_scores_on_spark(cluster, tmp_path, monkeypatch):
    project = beside.unpacked(beside.ARCHIVES[-1], tmp_path)
    monkeypatch.setattr("daybreak.serving.predict.SMALL_BYTES", 0)
    result, rows = in_bulk(project, project.folder / f"logs/{day(2)}", tmp_path / "scores", "visitor")

    assert (result.rows, result.unscored) == (ROWS, 0)
    expected = json.loads((tmp_path / "expected.json").read_text())
    np.testing.assert_allclose(rows["score"][: len(expected)].to_numpy(), expected, atol=1e-5)


@pytest.mark.slow
def test_a_folder_is_scored_on_spark_as_it_is_without(joined, cluster, tmp_path, monkeypatch):
    (folder := shutil.copytree(joined.folder / "logs", tmp_path / "rows")).joinpath("odd.csv").write_text(
        "user,item,price,ts\nu1,i1,abc,2026-03-01\nu2,i2,1e30,2026-03-01\nnew,i3,,\n"
    )
    _, here = in_bulk(joined, folder, tmp_path / "here", "item", "city")
    monkeypatch.setattr("daybreak.serving.predict.SMALL_BYTES", 0)
    result, there = in_bulk(joined, folder, tmp_path / "there", "item", "city")

    assert (result.rows, result.unscored, len(there)) == (2 * ROWS + 3, 2, 2 * ROWS + 3)
    assert there["item"][-3:].to_pylist() == ["i1", "i2", "i3"]
    assert there.drop_columns(["score", "_reason"]) == here.drop_columns(["score", "_reason"])
    assert there["_reason"][-2].as_py().startswith("source.derive.whole fails on")
    assert here["_reason"][-2].as_py().startswith("source.derive.whole fails on")
    np.testing.assert_allclose(there["score"].to_numpy(), here["score"].to_numpy(), atol=1e-6)


def test_a_folder_with_two_sets_of_scores_is_never_marked_as_whole(project, tmp_path, monkeypatch):
    output, marked = tmp_path / "scores", []
    in_bulk(project, project.folder / "logs", output)
    before = sorted(output.iterdir())

    def write_and_fail(*arguments, write=ScoreWriter._write_group):
        write(*arguments)
        marked.append((output / "_SUCCESS").exists())
        raise KeyboardInterrupt

    monkeypatch.setattr(ScoreWriter, "_write_group", write_and_fail)
    with pytest.raises(KeyboardInterrupt):
        in_bulk(project, project.folder / "logs", output)
    assert (marked, sorted(output.iterdir())) == ([False], before)


def test_bulk_scores_replace_earlier_ones_and_nothing_else(project, tmp_path, no_spark):
    output, logs = tmp_path / "scores", project.folder / "logs"
    in_bulk(project, logs, output)
    result, rows = in_bulk(project, logs / f"{day(1)}/*.csv", output, "user")

    assert rows["user"] == logged(1).rows["user"].cast("string")
    assert rows["score"] == project.predict(logs / f"{day(1)}/part.csv")
    assert sorted(map(str, output.iterdir())) == sorted([str(output / "_SUCCESS"), *result.files])
    with pytest.raises(PermanentError, match="--keep usr: the input has no such column"):
        in_bulk(project, logs, output, "usr")
    (output / "scores-of-mine.parquet").write_text("mine")
    with pytest.raises(PermanentError, match=r"such as scores-of-mine\.parquet"):
        in_bulk(project, logs, output)
    assert len(list(output.iterdir())) == 3
