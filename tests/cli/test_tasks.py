"""What a user is shown of a model with several tasks, and of one that learns only an amount."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
import yaml
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from daybreak.errors import PermanentError
from daybreak.models import kinds
from daybreak.run.compare import compare
from daybreak.run.pages import history_page
from daybreak.serving.publishing.mlflow_server import metrics_of
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate
from tests.quick import QuickSettings
from tests.reports.test_pages import Page
from tests.run.test_slow_labels import Shop, without_spark  # noqa: F401 - a fixture
from tests.runs import CONFIG, QUICK, ROWS, Project, day, logged

TASKS = {
    "click": {"label": "click"},
    "like": {"label": "liked"},
    "watch": {"label": "seconds", "kind": "number"},
    "share": {"label": "shared"},
}
"""A third of the rows lack `liked`, and `shared` is too rare to judge."""


def rows_of(number, turn=0):
    """Cheap items are liked, and clicked ones watched. With `turn`, dear ones are liked until the holdout begins."""
    rows, random = logged(number).rows, np.random.default_rng(number)
    prices = np.asarray(rows["price"].fill_null(1))
    is_cheap = (prices < np.median(prices)) ^ (np.arange(ROWS) < turn * ROWS)
    added = {
        "liked": pa.array(np.int8(random.random(ROWS) < 0.1 + 0.4 * is_cheap), mask=random.random(ROWS) < 1 / 3),
        "seconds": np.asarray(rows["click"]) * random.lognormal(3, 1, ROWS),
        "shared": np.int8(random.random(ROWS) < 0.005),
    }
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added)


def project_with(folder, tasks, days=3):
    project = Project(folder / "project", model=QUICK, label=None, tasks=tasks)
    for number in range(1, days + 1):
        project.write(number, rows_of(number))
    return project


def only(*names):
    return f"tasks={json.dumps({name: TASKS[name] for name in names})}"


@pytest.fixture(autouse=True)
def quick_regression(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kinds, "regressions", lambda: [QuickSettings(kind="quick")])


def test_every_task_is_scored_judged_and_shown(tmp_path, command):
    project = project_with(tmp_path, TASKS)
    project.run(1)
    stored = pa.concat_tables(read_table(locate(uri)) for uri in project.run(2, until="validate").scores)
    result = json.loads(command("run", project.path, "--day", day(2), "--json"))
    liked, tasks = stored.filter(stored["label:like"].is_valid()), result["tasks"]

    assert result["status"] == "promoted"
    assert list(tasks) == list(result["champion_tasks"]) == list(TASKS)
    assert (result["metrics"], result["auc_gain"]) == (tasks["click"], result["task_gains"]["click"])
    assert tasks["like"]["auc"] == pytest.approx(roc_auc_score(liked["label:like"], liked["candidate:like"]))
    assert tasks["watch"]["rmse"] == pytest.approx(
        root_mean_squared_error(stored["label:watch"], stored["candidate:watch"])
    )
    assert any(re.match("share: .* too few to judge by", reason) for reason in result["reasons"])
    assert metrics_of(project.registry.outcome(result["version"]))["tasks.watch.rmse"] == tasks["watch"]["rmse"]
    page, history = Page(locate(result["report"]).read()), Page(history_page(project.registry, project.work))
    assert all(words in page.text for words in ("watch · Candidate against champion", "not judged", "RMSE"))
    assert history.text.count("Concordance for watch") == 2
    status = json.loads(command("status", project.path, "--json"))
    assert (status["tasks"], list(status["next_day"][0]["tasks"])) == (tasks, list(TASKS))
    assert f"{tasks['watch']['concordance']:.4f}" in command("models", project.path)
    explained = json.loads(command("explain", project.path, "--json"))["tasks"]
    assert (explained["like"]["features"][0]["name"], explained["like"]["rows"]) == ("price", len(liked))
    assert explained["watch"]["concordance"] == pytest.approx(tasks["watch"]["concordance"], abs=0.002)


def test_a_model_that_has_learnt_one_task_wrongly_is_rejected_by_name(tmp_path):
    project = project_with(tmp_path, {name: TASKS[name] for name in ("click", "like")}, days=1)
    project.write(2, rows_of(2, turn=0.8))
    first, second = (
        project.run(number, "model.memory=0.1", "gate.collapse_share=off", "check.max_label_reversal=off")
        for number in (1, 2)
    )

    assert (first.status, second.status) == ("promoted", "rejected")
    assert all(reason.startswith("like: ") for reason in second.reasons)
    assert second.task_gains["like"].high < -0.05


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_model_whose_score_is_not_a_number_for_some_rows_is_never_champion(tmp_path):
    project = project_with(tmp_path, {name: TASKS[name] for name in ("click", "like")}, days=1)

    with pytest.raises(PermanentError, match=r"score is nan for a row where click is 0\.\d+, like is 0\.\d+"):
        project.run(1, "score=(click - like) ** 0.5")

    assert not project.registry.names()
    assert project.run(1, "score=(click * like) ** 0.5").status == "promoted"


def test_a_champion_with_a_label_is_compared_on_that_task_and_the_others_are_judged_alone(tmp_path):
    project = project_with(tmp_path, TASKS)
    first = project.run(1, "label=click", "tasks={}")
    result = project.run(2, only("watch", "click"), until="validate")
    stored = pa.concat_tables(read_table(locate(uri)) for uri in result.scores)
    served = project.predict(project.folder / f"logs/{day(2)}/part.csv", version=first.version)
    ended = project.run(2, only("watch", "click"))

    assert (first.tasks, list(result.champion_tasks), result.champion_metrics) == ({}, ["click"], None)
    assert np.isin(stored["champion:click"], served).all()
    assert ended.status == "held"
    assert ended.reasons[0].startswith("The output score is now 'watch'; the champion's is 'click'.")
    assert "The champion lacks the task watch, so the candidate is judged alone on it." in ended.notes
    assert first.version in Page(history_page(project.registry, project.work)).text


def test_a_model_of_an_amount_alone_goes_from_day_to_day_and_nothing_shows_an_auc(tmp_path, command):
    project = project_with(tmp_path, {"watch": TASKS["watch"]})
    days = ("--from", day(1), "--to", day(3))
    shown = [command("run", project.path, *days), command("run", project.path, "--day", day(3))]
    shown += [command(name, project.path) for name in ("status", "models", "explain")]
    shown += [
        command("compare", project.path, *days, "-o", "page.html"),
        command("tune", project.path, *days, "--trials", 1),
    ]
    result = project.run(3)
    pages = (locate(result.report).read(), history_page(project.registry, project.work), locate("page.html").read())

    assert len(project.registry.pointer().succession) == 3
    assert (result.metrics.auc, result.auc_gain, list(result.task_gains)) == (None, None, ["watch"])
    assert result.metrics.concordance > 0.6
    for text in (*shown, *(Page(page).text for page in pages)):
        assert "concordance" in text.lower()
        assert not re.search("AUC|None|(?i:logloss)", text)


def test_compare_sets_each_task_against_a_regression_and_the_configs_that_have_it(tmp_path, command):
    project = project_with(tmp_path, {name: TASKS[name] for name in ("click", "like", "watch")}, days=2)
    (plain := project.folder / "plain.yaml").write_text(yaml.safe_dump(CONFIG | {"model": QUICK}))
    found = json.loads(command("compare", project.path, plain, "--from", day(1), "--to", day(2), "--json"))
    ours, theirs, regression = found["results"]

    assert [list(each["tasks"]) for each in (theirs, regression)] == [["click"], ["click", "like", "watch"]]
    assert ours["auc"] == ours["tasks"]["click"]["auc"]
    assert regression["tasks"]["like"]["days"][0]["rows"] == ROWS - rows_of(2)["liked"].null_count
    assert regression["tasks"]["like"]["auc"] == pytest.approx(ours["tasks"]["like"]["auc"], abs=0.01)
    assert regression["tasks"]["watch"]["concordance_gain"]["value"] == pytest.approx(0, abs=0.01)
    assert "watch · Day by day" in Page(locate(found["report"]).read()).text


@pytest.mark.full
def test_the_real_regressions_take_an_amount_and_a_task_that_follows_another(tmp_path, cluster, monkeypatch):
    monkeypatch.undo()
    project = project_with(
        tmp_path, {"click": TASKS["click"], "like": TASKS["like"] | {"given": "click"}, "watch": TASKS["watch"]}, days=2
    )

    found = compare({"ours": project.config()}, cluster, day(1), day(2))
    ours, regression = found.results

    assert list(regression.tasks) == ["click", "like", "watch"]
    for name, theirs in regression.tasks.items():
        assert theirs.days[0].rows == ours.tasks[name].days[0].rows
        assert abs(theirs.gain.value) < 0.03
        assert theirs.calibration == pytest.approx(1, abs=0.2)


@pytest.mark.full
@pytest.mark.usefixtures("without_spark")
def test_compare_and_explain_take_in_labels_that_mature_late(tmp_path, command):
    shop = Shop(tmp_path / "shop", tasks={"click": {"label": "click"}, "buy": {"label": "bought"}})
    for number in range(1, 7):
        shop.next_day(number)
    explained = json.loads(command("explain", shop.path, "--json"))["tasks"]
    shop.deliver(7)
    found = json.loads(command("compare", shop.path, "--from", day(1), "--to", day(6), "--json"))
    ours, regression = (each["tasks"] for each in found["results"])

    assert 0 < explained["buy"]["rows"] < explained["click"]["rows"]
    assert [each["day"] for each in ours["click"]["days"]] == [str(day(number)) for number in range(2, 7)]
    assert [each["day"] for each in regression["buy"]["days"]] == [str(day(number)) for number in range(2, 6)]
