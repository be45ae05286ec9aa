"""`compare`, `tune` and `explain`, as a user types them."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from daybreak.config.load import load_config
from daybreak.errors import PermanentError
from daybreak.models import kinds
from daybreak.run import replay
from daybreak.run.compare import compare
from daybreak.run.garbage_collection import collect_garbage
from daybreak.run.tune import overrides
from daybreak.storage.uris import locate
from tests.quick import QuickKind, QuickSettings
from tests.reports.test_pages import MARKUP, Page
from tests.runs import CONFIG, QUICK, ROWS, Project, day, logged
from tests.support import daybreak_json


@pytest.fixture(autouse=True)
def quick_regressions(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kinds, "regressions", lambda: [QuickSettings(kind="quick", l2=l2) for l2 in (10_000, 2)])


@pytest.fixture
def fits(monkeypatch):
    """The penalty of each model that is fitted."""
    fitted, fit = [], QuickKind.fit
    monkeypatch.setattr(QuickKind, "fit", lambda kind, job: fitted.append(job.model.l2) or fit(kind, job))
    return fitted


def days(first, last):
    return "--from", day(first), "--to", day(last)


def variant(project, file, **keys):
    (path := project.folder / file).write_text(yaml.safe_dump(CONFIG | {"model": QUICK} | keys))
    return path


def with_column(rows, name, values):
    return rows.drop_columns([name] if name in rows.column_names else []).append_column(name, pa.array(values))


def test_compare_predicts_the_daily_loop_and_leaves_its_state_alone(project, command):
    weaker = variant(project, "weaker.yaml", name="other", features={"categorical": ["user"]})
    project.run(3, until="check")
    before = project.snapshot()
    found = json.loads(command("compare", project.path, weaker, *days(1, 3), "--json"))
    ours, theirs, regression = found["results"]
    labels = [logged(number).rows["click"] for number in (2, 3)]
    served = [
        project.predict(project.folder / f"logs/{day(number)}/part.csv", version=version)
        for number, version in ((2, project.first), (3, project.second))
    ]

    assert [each["name"] for each in found["results"]] == [str(project.path), str(weaker), "regression"]
    assert (found["rows"], found["group_by"]) == (2 * ROWS, "user")
    assert ours["auc"] == pytest.approx(roc_auc_score(np.concatenate(labels), np.concatenate(served)))
    assert [each["auc"] for each in ours["days"]] == pytest.approx(list(map(roc_auc_score, labels, served)))
    assert ours["auc_gain"] == {"value": 0, "low": 0, "high": 0}
    assert theirs["auc_gain"]["value"] == pytest.approx(theirs["auc"] - ours["auc"])
    assert theirs["auc_gain"]["low"] < theirs["auc_gain"]["value"] < theirs["auc_gain"]["high"] < -0.03
    assert abs(regression["auc_gain"]["value"]) < 0.005
    after = project.snapshot()
    assert all(after[path] == stamp for path, stamp in before.items())
    assert {path.relative_to(project.folder).parts[:3] for path in after.keys() - before.keys()} == {
        ("work", "test", "replays")
    }
    page = Page(locate(found["report"]).read())
    assert f"{weaker} is worse than it" in page.text
    assert page.tags.count("polyline") == 3 + 2 + 3 + 3


def test_a_model_that_never_passes_is_compared_and_a_bad_day_is_not(project, command):
    hopeless = variant(project, f"{MARKUP.replace('/', '')}.yaml", gate={"min_auc": 0.99})
    project.write(3, logged(3).rows[:600])
    text = command("compare", project.path, hopeless, *days(2, 4), "--output", "page.html")

    assert f"6,000 rows of {day(4)}" in text
    assert f"for want of an earlier model: {day(3)}" in text
    assert "the gate declined 1 of its 1 models" in text
    assert "its newest model is scored instead" in text
    assert hopeless.name in Page(locate("page.html").read()).text


def test_rows_are_paired_where_one_config_rejects_some_and_others_come_twice(tmp_path, command):
    project, rows = Project(tmp_path / "project", model=QUICK), logged(2).rows
    project.write(1, with_column(logged(1).rows, "age", ["1"] * ROWS))
    project.write(2, rows := with_column(rows, "age", ["old"] * 3 + ["1"] * (ROWS - 3)))
    project.write(2, rows[100:150], "again.csv")
    other = variant(project, "age.yaml", features=CONFIG["features"] | {"numeric": ["price", "age"]})
    found = json.loads(command("compare", project.path, other, *days(1, 2), "--json"))

    assert found["rows"] == ROWS + 50 - 3
    assert abs(found["results"][1]["auc_gain"]["low"]) < 0.001
    assert "Only the 99.95% of rows" in found["notes"][0]
    assert not (project.folder / "models").exists()
    assert project.run(2, until="convert").rows.rejected == 0

    next(project.folder.glob("work/test/replays/*/*.parquet")).write_bytes(b"")
    assert json.loads(command("compare", project.path, other, *days(1, 2), "--json")) == found


@pytest.mark.parametrize(
    ("arguments", "keys", "words"),
    [
        (("compare", *days(2, 2)), None, "Too few days.* only for 2026-03-02"),
        (("tune", *days(3, 9)), None, "Too few days.* only for 2026-03-03 and 2026-03-04"),
        (("compare", *days(20, 22)), None, "no logs from 2026-03-20 to 2026-03-22"),
        (("tune", *days(20, 22)), None, "no logs from"),
        (("compare", *days(3, 1)), None, "earlier day first"),
        (("compare", *days(1, 3)), {"label": "price > 3"}, r"different label \('click' and 'price > 3'\)"),
        (("compare", *days(1, 3)), {"weight": "price"}, "different weight"),
        (("compare", *days(1, 3)), {"features": {"numeric": ["prize"]}}, "Did you mean 'price'"),
        (("compare", *days(1, 3), "--set", "source={path: logs}"), None, "no days to replay"),
        (("explain", "--version", "none"), None, "has no version 'none'"),
    ],
)
def test_a_mistake_is_refused_before_any_training(project, command, fits, arguments, keys, words):
    with pytest.raises(PermanentError, match=words):
        command(arguments[0], project.path, *([variant(project, "other.yaml", **keys)] if keys else []), *arguments[1:])
    assert not fits


def test_the_regression_takes_a_pattern_that_matches_only_the_models_entities(project, command, monkeypatch):
    monkeypatch.setattr(QuickSettings, "entities", property(lambda settings: ("user",) if settings.l2 == 3 else ()))
    features = {"categorical": ["use*", "user", "item"]}  # as GDMix completes them
    mixed = variant(project, "mixed.yaml", features=features, model=QUICK | {"l2": 3})

    _, regression = json.loads(command("compare", mixed, *days(1, 2), "--json"))["results"]

    assert abs(regression["auc_gain"]["value"]) < 0.005


def test_configs_that_read_other_logs_are_not_compared(project, command):
    elsewhere = Project(project.folder / "elsewhere", model=QUICK)
    for number in (1, 2):
        elsewhere.write(number, logged(number + 2).rows)

    with pytest.raises(PermanentError, match="only 0% of their rows in common"):
        command("compare", project.path, elsewhere.path, *days(1, 2))


def test_tune_confirms_on_later_days_resumes_and_knows_when_nothing_is_better(project, command, fits):
    stiff = ("tune", project.path, *days(1, 3), "--set", "model.l2=5000", "--json")
    command(*stiff, "--trials", 2)
    fits.clear()
    found = json.loads(command(*stiff, "--trials", 9))
    tried = [each["settings"]["model.l2"] for each in found["trials"]]

    assert sorted(tried) == [0.5, 2, 8, 10_000]
    assert fits[:2] == tried[2:]
    assert found["settings"] == max(found["trials"], key=lambda each: each["auc_gain"])["settings"]
    assert (found["search_days"], found["confirmation_days"]) == ([str(day(2))], [str(day(3))])
    assert found["auc_gain"]["low"] > 0.01
    assert "Set these keys:\n  model.l2: " in command(*stiff[:-1])
    assert "Nothing clearly beats" in command("tune", project.path, *days(1, 3))

    collect_garbage(project.config(), dry_run=False)
    assert not list((project.work / "replays").walk())


def test_the_search_does_not_see_the_confirmation_days(project, command):
    def tuned():
        return json.loads(command("tune", project.path, *days(1, 3), "--trials", 2, "--json"))

    before = tuned()
    project.write(3, logged(3).rows[:5000])
    after = tuned()

    assert after["trials"] == before["trials"]
    assert after["auc_gain"] != before["auc_gain"]


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"kind": "dcnv2", "bottom_mlp": [8]},
        {"kind": "gdmix", "random": [{"entity": "user", "features": "price"}, {"entity": "item"}]},
        {"kind": "gdmix", "fixed": {"kind": "dlrm"}},
    ],
    ids=["dlrm", "dcnv2", "gdmix", "gdmix-dlrm"],
)
def test_every_value_that_a_kind_offers_makes_another_valid_config(tmp_path, model):
    project = Project(tmp_path, model=model, train={})

    space = project.config().model.search_space(project.config().train)

    assert space
    for key, values in space.items():
        configs = {load_config(project.path, overrides({key: value})).model_dump_json() for value in values}
        assert len(configs) == len(values)


def test_explain_measures_the_versions_own_holdout_whatever_has_changed_since(project, command):
    found = json.loads(command("explain", project.path, "--json"))
    shutil.rmtree(project.folder / "work")
    changed = ("--set", "features={categorical: [device]}", "--set", "label=nothing", "--set", "holdout.fraction=0.5")

    assert (found["version"], found["rows"]) == (project.second, project.results[1].rows.holdout)
    assert found["auc"] == pytest.approx(project.results[1].metrics.auc)
    assert {each["name"] for each in found["features"]} == {"price", "user", "item", "tags"}
    assert json.loads(command("explain", project.path, *changed, "--json")) == found
    assert f"{project.first} has an AUC of {project.results[0].metrics.auc:.4f}" in command(
        "explain", project.path, "--version", project.first
    )


def test_explain_tells_signal_from_noise_and_a_run_warns_of_a_number_that_leaks(tmp_path, command):
    features = {"numeric": ["noise", "dwell"], "categorical": ["item"]}
    project, random = Project(tmp_path / "project", model=QUICK, features=features), np.random.default_rng(0)
    rows = with_column(logged(1).rows, "noise", random.random(ROWS))
    project.write(1, with_column(rows, "dwell", np.exp(random.normal(1.5 * np.asarray(rows["click"])))))
    result = project.run(1)
    dwell, item, noise = json.loads(command("explain", project.path, "--json"))["features"]

    assert (dwell["name"], item["name"]) == ("dwell", "item")
    assert dwell["low"] > item["high"] > item["low"] > 0
    assert abs(noise["auc_loss"]) < 0.002
    assert [note[:22] for note in result.notes if "Warning" in note] == ["Warning: without dwell"]


@pytest.mark.full
def test_the_three_commands_work_on_a_real_network_with_the_workdir_in_s3(tmp_path, bucket):
    project = Project(tmp_path, days=3, workdir=bucket.uri)
    network, regression = daybreak_json("compare", project.path, *days(1, 2))["results"]
    tuned = daybreak_json("tune", project.path, *days(1, 3), "--trials", 1)
    project.run(1)

    assert min(network["auc"], regression["auc"]) > 0.68
    assert tuned["auc_gain"]["low"] < tuned["auc_gain"]["high"]
    assert daybreak_json("explain", project.path)["features"][0]["low"] > 0


@pytest.mark.full
def test_a_replay_on_spark_gives_what_one_in_this_process_does(project, cluster, monkeypatch):
    def compared():
        shutil.rmtree(project.folder / "work")
        return compare({"ours": project.config()}, cluster, day(1), day(2)).results[1]

    here = compared()
    monkeypatch.setattr(replay, "SMALL_DAY_ROWS", 0)

    assert dict(compared().auc_gain) == pytest.approx(dict(here.auc_gain), abs=1e-6)
