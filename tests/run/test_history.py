"""History from day to day: what is read, what judges and callers see, and what is refused."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import csv, parquet

from daybreak.config.history import HistoryFeature
from daybreak.consumer import load_champion, load_version
from daybreak.errors import PermanentError
from daybreak.features.history import state
from daybreak.features.history.carried import UNKNOWN_KEY, CarriedTable
from daybreak.features.history.entries import keys_of_rows
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.rows.metadata import KEY, with_column
from daybreak.run.explain import explain
from daybreak.run.garbage_collection import collect_garbage
from daybreak.run.replay import Replayer
from daybreak.run.resources import Resources
from daybreak.serving.server import Served, answer
from daybreak.spark import InlineCluster
from daybreak.storage.manifests import require_manifest
from tests.docs.pages import ROOT
from tests.projects import copy_of, with_two_days_run
from tests.runs import CONFIG, QUICK, Project, day, logged

HISTORY = [
    {"name": "clicked", "by": "user", "of": "item", "where": "click", "last": 5},
    {"name": "liking", "by": ["user", "device"], "mean": "click", "days": 3},
    {"name": "shown", "by": "item", "days": 7},
]
FEATURES = {"categorical": ["user", "item"], "history": HISTORY}
KEYS = ["user", "item", "device"]


@pytest.fixture(scope="module")
def with_history(tmp_path_factory):
    return with_two_days_run(tmp_path_factory.mktemp("history"), model=QUICK, features=FEATURES)


@pytest.fixture
def running(with_history, tmp_path):
    return copy_of(with_history, tmp_path)


def judged_rows(project, validated):
    """Put the scores that validation gave beside the logged rows."""
    scores = pa.concat_tables(map(parquet.read_table, validated.scores))
    clean = parquet.read_table(next((project.folder / f"work/test/clean/{validated.day}").glob("*/rows")))
    clean = with_column(clean, "device", pc.utf8_lower(clean["device"]))  # as logged, however it is derived
    return clean.select([*KEYS, KEY]).join(scores, KEY, "key", "inner")


def carried(project, version):
    files = sorted((project.folder / f"models/test/versions/{version}/features/history").rglob("*.parquet"))
    assert len(files) == len(HISTORY)
    return [parquet.read_table(file).to_pylist() for file in files]


def check_callers_get_the_scores_of_validation(project, *overrides):
    """The second day's champion carries the history from which the third day's validation has to score it."""
    rows = judged_rows(project, project.run(3, *overrides, until="validate"))
    csv.write_csv(rows.select(KEYS), file := project.folder / "asked.csv")

    assert len(rows) > 1000
    np.testing.assert_allclose(project.predict(file), rows["champion"], atol=1e-6)
    np.testing.assert_allclose(
        load_champion(project.registry.root.uri).score(rows.select(KEYS)), rows["champion"], atol=1e-6
    )
    return rows


@pytest.mark.parametrize("history", ["[]", "[{name: liking, by: item, mean: price, days: 1}]", None])
def test_callers_get_the_scores_of_validation_whatever_the_next_config(running, history):
    check_callers_get_the_scores_of_validation(running, *([f"features.history={history}"] if history else []))


@pytest.mark.slow
@pytest.mark.full
def test_a_champion_is_judged_on_its_own_keys_after_they_are_derived_anew(running):
    derive = "source.derive={device: upper(device)}"

    check_callers_get_the_scores_of_validation(running, derive)


@pytest.mark.slow
@pytest.mark.parametrize("tables", ["inside", pytest.param("beside", marks=pytest.mark.full)])
def test_a_network_gives_callers_the_scores_of_validation(tables, tmp_path):
    project = with_two_days_run(tmp_path, features=FEATURES, export={"tables": tables}, train={"workers": 1})

    rows = check_callers_get_the_scores_of_validation(project)
    if tables == "inside":
        check_the_bare_saved_model(project, rows)


def check_the_bare_saved_model(project, rows):
    import tensorflow as tf

    model = load_champion(project.registry.root.uri)
    bare = tf.saved_model.load((project.registry.folder(model.version) / "saved_model").uri)

    def scores(signature, **columns):
        return bare.signatures[signature](**{name: tf.constant(each) for name, each in columns.items()})["score"]

    np.testing.assert_allclose(scores("serving_default", **rows.select(KEYS).to_pydict()), rows["champion"], atol=1e-6)
    strangers = {"user": ["new", ""], "item": ["i1", "new"], "device": ["phone", ""]}
    np.testing.assert_allclose(scores("serving_default", **strangers), model.score(strangers), atol=1e-6)
    own = {"user": ["u1"], "item": ["i1"], "clicked": [["i2", "i1"]], "liking": [0.9], "shown": [3.0]}
    np.testing.assert_allclose(scores("with_history", **own), model.score(own | {"device": ["phone"]}), atol=1e-6)


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.parametrize(
    "model",
    [
        {"kind": "gdmix", "random": [{"entity": "user", "features": ["liking"]}]},
        {"kind": "custom", "build": "deepfm:build"},
    ],
    ids=["gdmix", "custom"],
)
def test_other_kinds_give_callers_the_scores_of_validation(model, tmp_path):
    shutil.copy(ROOT / "examples/deepfm.py", tmp_path)
    project = with_two_days_run(tmp_path, features=FEATURES, model=model, train={"workers": 1})

    check_the_bare_saved_model(project, check_callers_get_the_scores_of_validation(project))


def test_a_callers_values_win_and_an_unknown_key_has_an_empty_history(running):
    model, row = load_champion(running.registry.root.uri), {"user": "u1", "item": "i1", "device": "phone"}
    stranger = {"user": "new", "item": "new", "device": "new"}
    rate = np.mean([np.asarray(logged(number).rows["click"]) for number in (1, 2)])
    rows = [row, row | {"shown": None}, row | {"shown": 0}, row | {"clicked": ["i7"]}, stranger]
    scores = model.score([*rows, stranger | {"clicked": [], "shown": 0, "liking": rate}])
    (file := running.folder / "asked.csv").write_text("user,item,device,shown\nu1,i1,phone,\nu1,i1,phone,0\n")

    assert model.required == KEYS
    assert json.loads(answer(Served(model, 1, {}), json.dumps({"instances": rows}).encode())[0]) == {
        "predictions": pytest.approx(scores[:5].tolist())
    }
    assert scores[0] == scores[1]
    assert len({*scores[1:4]}) == 3
    assert scores[4] == pytest.approx(scores[5])
    assert running.predict(file).to_pylist() == pytest.approx(scores[1:3])
    with pytest.raises(PermanentError, match="'many' for 'shown'"):
        model.score([row | {"shown": "many"}])


def test_callers_find_the_history_of_a_key_such_as_1_0_among_1_1(tmp_path):
    history = [{"name": "liking", "by": "app", "mean": "click", "days": 3}]
    project = Project(tmp_path, model=QUICK, features={"categorical": ["item"], "history": history})
    for number in (1, 2):
        rows = logged(number).rows
        project.write(number, with_column(rows, "app", pc.if_else(pc.equal(rows["device"], "phone"), "1.0", "1.1")))
        project.run(number)
    (file := tmp_path / "asked.csv").write_text("item,app\ni1,1.0\ni1,1.1\ni1,new\n")
    model = load_champion(project.registry.root.uri)

    scores = model.score({"app": ["1.0", "1.1", "new"]}, context={"item": "i1"}).tolist()
    assert len({*scores}) == 3
    assert project.predict(file).to_pylist() == scores
    assert model.score([{"item": "i1", "app": 1.0}]).tolist() == scores[:1]


@pytest.mark.slow
def test_a_saved_model_reads_7_0_as_the_key_7():
    import tensorflow as tf

    from daybreak.export.history import HistoryLookup

    feature, asked = HistoryFeature(name="shown", by=("app",), days=1), ["7", "7.0", "7.00", "7.1", "07"]
    (key,) = keys_of_rows(feature, pa.table({"app": ["7.0"]}))
    table = CarriedTable(feature, np.array([key, UNKNOWN_KEY]), pa.array([3.0, 0.0]))

    assert table.look_up(pa.table({"app": asked})).to_pylist() == [3, 3, 3, 0, 0]
    assert HistoryLookup(table)({"app": tf.constant(asked)}).numpy().tolist() == [3, 3, 3, 0, 0]


def test_a_where_that_is_not_always_0_or_1_earns_a_warning(project, capsys):
    for number in (1, 2, 3):
        rows = logged(number).rows
        project.write(number, with_column(rows, "clicks", pc.multiply(rows["click"].cast("int8"), 2)))

    project.run(3, "features.history=[{name: h, by: item, where: clicks, days: 7}]", until="encode")

    assert "Warning: the history h has where: clicks, which has '2', not 0, 1" in capsys.readouterr().err


def test_examples_have_the_history_before_their_day(running):
    encoded = running.run(3, until="encode")

    shown = np.expm1(pa.concat_tables(map(parquet.read_table, encoded.files))["shown"]).round()
    items = [logged(number).rows["item"].to_pandas() for number in (1, 2, 3)]
    before = [items[0].value_counts(), items[0].value_counts().add(items[1].value_counts(), fill_value=0)]
    expected = [*items[1][-1200:].map(before[0]).fillna(0), *items[2][:-1200].map(before[1]).fillna(0)]
    assert sorted(shown) == sorted(expected)


def test_no_judge_scores_a_row_from_a_history_that_holds_it(tmp_path):
    """Each visitor has a single row, so its own click is the only one that its history could have."""
    history = [{"name": "own", "by": "visitor", "mean": "click", "days": 7}]
    project = Project(tmp_path, model=QUICK, features={"categorical": ["user", "item"], "history": history})
    for number in (1, 2, 3):
        rows, random = logged(number).rows, np.random.default_rng(number)
        # Others come again, and click as they did, so that the model learns to trust the history.
        visitors = np.char.add(np.asarray(rows["click"]).astype(str), random.integers(50, size=len(rows)).astype(str))
        visitors = np.where((np.arange(len(rows)) % 2 > 0) | (number == 3), np.asarray(rows["ts"]), visitors)
        project.write(number, with_column(rows, "visitor", pa.array(visitors)))
    config = project.config("check.ignore_features=visitor")
    results = [project.run(number, "check.ignore_features=visitor", "check.max_leak=off") for number in (1, 2, 3)]
    resources = Resources(InlineCluster(), project.work, project.registry)

    explained = explain(project.registry.version(results[2].version), config.logs, None, resources)
    with Replayer(config, InlineCluster(), day(1), day(3)) as replayer:
        replayed = parquet.read_table((project.work / replayer.replay(config, "").days[2].scores[0]).uri)
    assert results[1].metrics.auc > 0.85
    assert results[2].metrics.auc < 0.8
    assert explained.auc == pytest.approx(results[2].metrics.auc, abs=0.002)
    assert {each.name: each.auc_loss for each in explained.features}["own"] == 0
    asked = logged(3).rows.append_column("visitor", logged(3).rows["ts"])
    np.testing.assert_allclose(
        np.sort(replayed["score"]), np.sort(load_version(project.registry.root.uri, results[1].version).score(asked))
    )


def test_the_second_look_scores_a_day_as_callers_were_served(running):
    from sklearn.metrics import roc_auc_score

    rows, model = logged(3).rows, load_champion(running.registry.root.uri)
    looks = running.registry.outcome(running.run(3).version).looks

    (look,) = (each for each in looks if each.version == running.second)
    assert look.found.candidate.auc == pytest.approx(roc_auc_score(rows["click"], model.score(rows)))


def test_a_day_reads_only_its_own_rows(running, monkeypatch):
    read, entries_of = [], state.entries_of
    monkeypatch.setattr(state, "entries_of", lambda *given: read.append(given[2]) or entries_of(*given))

    assert running.run(3).status == "promoted"
    assert read == [day(3)] * len(HISTORY)


def test_a_run_goes_on_from_the_registry_when_the_workdir_and_old_logs_are_gone(running, tmp_path):
    bereft = Project(shutil.copytree(running.folder, tmp_path / "bereft"))
    for lost in ("work", f"logs/{day(1)}", f"logs/{day(2)}"):
        shutil.rmtree(bereft.folder / lost)

    assert carried(bereft, bereft.run(3).version) == carried(running, running.run(3).version)


def test_a_day_that_fails_its_check_is_left_out(running):
    running.write(3, logged(3).rows[:1000])

    assert running.run(3).status == "bad_data"
    shown = next(each for each in carried(running, running.run(4).version) if each[-1]["value"] == 0)
    assert sum(each["value"] for each in shown) == 3 * len(logged(1).rows)


@pytest.mark.parametrize("pattern", ["history", "history/values-*", "encoded/*/features/history/*"])
def test_damaged_work_is_made_again(running, pattern):
    running.run(3, until="encode")
    for file in (torn := list(running.folder.glob(f"work/test/runs/{day(3)}-*/{pattern}/*.parquet"))):
        file.write_bytes(b"torn")

    assert torn
    assert running.run(3).status == "promoted"
    assert not any(file.read_bytes() == b"torn" for file in running.folder.rglob("*.parquet"))


def test_a_version_is_not_stored_without_its_states(running):
    running.run(3, until="encode")
    next(running.folder.glob(f"work/test/runs/{day(3)}-*/{state.STATES_FILE}")).unlink()

    assert len(state.read_histories(running.registry.folder(running.run(3).version))) == len(HISTORY)


def test_gc_removes_the_states_of_old_runs_and_versions(running, own_tmpdir):
    def days_with_states(parent):
        return [number for number in range(1, 5) if any(running.folder.glob(f"{parent}/{day(number)}-*/history/*"))]

    assert [running.run(3).status, running.run(4).status] == ["promoted", "promoted"]
    collect_garbage(running.config("gc.keep_days=1", "gc.keep_champions=1"), dry_run=False)

    assert days_with_states("work/test/runs") == [4]
    assert days_with_states("models/test/versions") == [2, 3, 4]


def test_a_damaged_state_in_the_registry_is_named_and_a_fresh_start_goes_without(running):
    next((running.folder / f"models/test/versions/{running.second}/history").glob("*.parquet")).write_bytes(b"torn")

    with pytest.raises(PermanentError, match=r"history/\w+.parquet is missing or damaged"):
        running.run(3)
    assert running.run(3, "train.warm_start=false").status == "held"


def test_adding_a_history_keeps_the_warm_start_and_reads_the_window(project):
    result = project.run(3, "features.history=[{name: shown, by: item, days: 7}]")

    assert (result.status, project.registry.version(result.version).parent) == ("promoted", project.second)
    (file,) = project.folder.glob(f"models/test/versions/{result.version}/features/history/*/*")
    assert pc.sum(parquet.read_table(file)["value"]).as_py() == 3 * len(logged(1).rows)


def test_a_history_with_a_lag_is_the_callers_to_supply(project):
    lagged = "features.history=[{name: shown, by: item, days: 7, lag: 10m}]"

    held, result = project.run(3, lagged), project.run(3, lagged, "gate.accept_changes=true")

    assert held.status == "held"
    assert "Callers must now supply shown" in " ".join(held.reasons)
    assert result.status == "promoted"
    with pytest.raises(PermanentError, match="The rows have no 'shown'"):
        load_champion(project.registry.root.uri).score(logged(4).rows)
    looked_up = project.run(4, lagged.replace(", lag: 10m", ""))
    assert looked_up.status == "held"
    assert "Callers must now send item for shown" in " ".join(looked_up.reasons)


@pytest.mark.slow
@pytest.mark.full
def test_a_mean_is_standardised_anew_when_its_column_is_derived_in_another_unit(project, cluster):
    def fitted(number, sql):
        history = "features.history=[{name: spend, by: item, mean: cost, days: 7}]"
        version = project.run(number, history, f"source.derive={{cost: {sql}}}", cluster=cluster).version
        return require_manifest(project.registry.folder(version) / "features" / SCHEMA_FILE, Schema).inputs[-1]

    euros, cents = fitted(3, "price"), fitted(4, "price * 100")

    assert project.registry.find(None).day == day(4)
    assert cents.mean == pytest.approx(100 * euros.mean, rel=0.1)


@pytest.mark.parametrize(
    ("history", "source", "message"),
    [
        ({"by": "usr", "days": 1}, {}, "h has by: usr, and the log has no such column"),
        ({"by": "user", "of": "itm"}, {}, "h has of: itm, and the log has no such column"),
        ({"by": "user", "of": "device"}, {}, "List device under features.categorical"),
        ({"by": "user", "days": 1, "where": "price > 3"}, {}, "an expression goes under source.derive"),
        ({"by": "user", "days": 1, "mean": "cost"}, {}, "h has mean: cost, and the log has no such column"),
        ({"by": "user", "days": 1, "mean": "device"}, {}, r"h has mean: device, which has '\w+', not a finite number"),
        ({"by": "user", "days": 1, "where": "price"}, {}, "h has where: price, which has"),
        ({"by": "price", "days": 1}, {}, "by: price, which needs one id a row"),
        ({"by": "user", "days": 1, "name": "device"}, {}, "already has a column 'device'"),
        ({"by": "user", "days": 1, "name": "__weight"}, {}, "'__weight' is a column of Daybreak's own"),
        ({"by": ["user", "click"], "days": 1}, {}, "h has by: click, which is a label"),
        ({"by": "user", "mean": "click"}, {}, "h needs `days`"),
        ({"by": "user", "days": 1, "last": 3}, {}, "h has `last`, which is for a sequence"),
        ({"by": "user", "of": "item", "mean": "click"}, {}, "h has both"),
        ({"by": "user", "days": 1, "lag": "0s"}, {}, "h needs a lag above zero"),
        ({"by": "user", "of": "item"}, {"timestamp": None}, "h needs the order .* Set source.timestamp"),
        ({"by": "user", "days": 1}, {"timestamp": None, "path": "logs/*/*"}, "h needs days"),
    ],
)
def test_a_history_that_cannot_be_made_is_refused_by_name(history, source, message, tmp_path):
    features = CONFIG["features"] | {"history": [{"name": "h"} | history]}
    project = Project(tmp_path, model=QUICK, features=features, source=CONFIG["source"] | source)
    project.write(1, logged(1, 500).rows)

    with pytest.raises(PermanentError, match=message):
        project.run(1, until="encode" if "which has" in message else "convert")
