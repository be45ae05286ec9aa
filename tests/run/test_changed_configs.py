"""A config that changes while the pipeline runs never makes the gate's comparison unfair."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from daybreak.registry import decisions
from daybreak.rows.metadata import KEY
from daybreak.run.planning import PLAN_FILE, Run
from daybreak.split.reading import read_range
from daybreak.storage.manifests import require_manifest
from daybreak.storage.tables import read_table
from daybreak.storage.uris import locate
from tests.runs import QUICK, ROWS, Project, day, logged

DAILY, ALL = "logs/{day}/*.csv", "logs/*/*.csv"
ACCEPTED = "gate.accept_changes=true"


def true_auc(project, version, result, number):
    """As a caller of `predict` would find it, on the rows that the run held out."""
    newest = slice(-result.rows.holdout, None)
    scores = project.predict(project.folder / f"logs/{day(number)}/part.csv", version=version).to_numpy()
    return roc_auc_score(logged(number).rows["click"].to_numpy()[newest], scores[newest])


@pytest.mark.slow
def test_a_coarser_derive_does_not_make_the_champion_look_worse(project, cluster):
    result = project.run(3, "source.derive.item=substr(item, 1, 1)", ACCEPTED, cluster=cluster)

    assert result.champion_metrics.auc == pytest.approx(true_auc(project, project.second, result, 3))
    assert (result.status, result.champion) == ("rejected", project.second)


@pytest.mark.slow
def test_the_champion_keeps_its_own_side_table_and_is_not_replaced_unjudged_once_that_has_gone(tmp_path, cluster):
    source = {"path": DAILY, "timestamp": "ts", "joins": [{"path": "items.csv", "key": "item"}]}
    project = Project(tmp_path, days=2, model=QUICK, source=source, features={"categorical": ["user", "family"]})
    for name, family in (("items", "{}"), ("coarse", "all")):
        (tmp_path / f"{name}.csv").write_text(
            "item,family\n" + "".join(f"i{n},{family.format(n)}\n" for n in range(99))
        )
    first = project.run(1, cluster=cluster)

    coarse = project.run(2, "source.joins=[{path: coarse.csv, key: item}]", cluster=cluster)
    assert coarse.champion_metrics.auc == pytest.approx(true_auc(project, first.version, coarse, 2))
    assert coarse.status == "rejected"

    (tmp_path / "items.csv").rename(tmp_path / "moved.csv")
    replaced = project.run(2, "source.joins=[{path: coarse.csv, key: item}]", "train.seed=1", cluster=cluster)
    assert (replaced.status, replaced.champion) == ("held", first.version)

    moved = project.run(2, "source.joins=[{path: moved.csv, key: item}]", until="validate", cluster=cluster)
    assert moved.champion_metrics.auc == coarse.champion_metrics.auc

    without = project.run(2, "source.joins=[]", "features.categorical=[user]", ACCEPTED, cluster=cluster)
    assert (without.status, without.champion) == ("held", first.version)
    assert "cannot be scored through its own joins" in without.notes[-1]


def test_an_expired_day_is_not_learnt_with_its_old_label(tmp_path):
    project = Project(tmp_path, model=QUICK)
    for number in (1, 2):
        rows = logged(number).rows
        project.write(number, rows.append_column("ignored", pa.array(1 - rows["click"].to_numpy())))
    project.run(1, until="convert")
    (tmp_path / f"logs/{day(1)}/part.csv").unlink()

    result = project.run(2, "label=ignored")

    assert result.rows.trained + result.rows.holdout == ROWS
    assert f"{day(1)} is passed over: its logs have expired" in " ".join(result.notes)


@pytest.mark.slow
def test_an_expired_day_is_left_out_if_its_label_was_joined_from_another_table(tmp_path, cluster):
    source = {"path": DAILY, "timestamp": "ts", "joins": [{"path": "old.csv", "key": "click"}]}
    project = Project(tmp_path, days=2, model=QUICK, source=source, label="y")
    (tmp_path / "old.csv").write_text("click,y\n0,0\n1,1\n")
    (tmp_path / "new.csv").write_text("click,y\n0,1\n1,0\n")
    project.run(1, until="convert", cluster=cluster)
    (tmp_path / f"logs/{day(1)}/part.csv").unlink()

    result = project.run(2, "source.joins=[{path: new.csv, key: click}]", until="check", cluster=cluster)

    assert "made under another definition of y" in " ".join(result.notes)


@pytest.mark.slow
def test_the_champion_derives_hours_in_its_own_time_zone(tmp_path, cluster):
    source = {"path": DAILY, "timestamp": "ts", "derive": {"hour": "hour(ts)"}}
    project = Project(tmp_path, model=QUICK, source=source, features={"categorical": ["hour"]})
    for number in (1, 2):
        rows = logged(number).rows
        project.write(number, rows.drop_columns("click").append_column("click", pa.array(np.arange(ROWS) // 750 % 2)))
    project.run(1, "holdout.fraction=0.2", cluster=cluster)

    result = project.run(2, "timezone=Europe/Moscow", "holdout.fraction=0.6", until="validate", cluster=cluster)

    assert result.champion_metrics.auc > 0.8


def test_old_days_under_another_timestamp_are_skipped_with_the_cause(tmp_path):
    project = Project(tmp_path, model=QUICK, source={"path": ALL, "timestamp": "ts"})
    for number in (1, 2):
        rows = logged(number).rows
        project.write(number, rows.append_column("received", rows["ts"]))
    project.run(1)

    result = project.run(2, "source.timestamp=received")

    assert result.status == "skipped"
    assert "dealt its rows into days in another way" in result.reasons[0]


def learnt_keys(project, version):
    run = require_manifest(project.work / f"runs/{version[:-4]}" / PLAN_FILE, Run)
    return {key for rows in run.split.training for key in read_range(project.work, rows)[KEY].to_pylist()}


ORDERINGS = {
    "folders": [f"source={{path: '{DAILY}'}}"],
    "folders and times": [f"source={{path: '{DAILY}', timestamp: ts}}"],
    "times": [f"source={{path: '{ALL}', timestamp: ts}}"],
    "times in another zone": [f"source={{path: '{ALL}', timestamp: ts}}", "timezone=America/Los_Angeles"],
    "no days": [f"source={{path: '{ALL}'}}"],
}


@pytest.mark.parametrize("before", ORDERINGS)
def test_no_row_that_the_champion_learnt_is_judged_on_however_days_and_order_change(tmp_path, before):
    project = Project(tmp_path, model=QUICK)
    for number in (1, 2, 3, 4):
        project.write(number, logged(number, 1000).rows)
    champion = project.run(1, *ORDERINGS[before], "gate.min_positives=2", "gate.min_auc=off", "gate.max_ne=off")
    learnt = learnt_keys(project, champion.champion)

    for after, number in ((after, number) for after in ORDERINGS if after != before for number in (1, 4)):
        result = project.run(number, *ORDERINGS[after], "train.seed=1", "check.min_rows=5000", until="validate")
        keys = {key for uri in getattr(result, "scores", []) for key in read_table(locate(uri))["key"].to_pylist()}
        assert not keys & learnt, (after, number)
        assert keys or number == 1 or after == "no days", f"{after}: a later day can no longer be judged"


def test_a_new_timestamp_keeps_the_warm_start_and_each_row_is_still_learnt_once(tmp_path):
    project = Project(tmp_path, days=2, model=QUICK, source={"path": DAILY})
    first, second = project.run(1), project.run(2, "source.timestamp=ts")

    assert (second.parent, second.rows.trained) == (first.version, ROWS)
    assert not learnt_keys(project, first.version) & learnt_keys(project, second.version)


def test_tasks_keep_the_warm_start_and_the_lineage_while_one_of_them_stays(tmp_path):
    click, other = {"label": "click"}, {"label": "other"}
    configs = [
        {"label": "click"},
        {"click": click, "b": other},
        {"c": other, "click": click},
        {"c": other},
        {"d": click},
    ]
    results = []
    for number, labels in enumerate(configs, 1):
        (tmp_path / "daybreak.yaml").unlink(missing_ok=True)
        keys = labels if number == 1 else {"label": None, "tasks": labels}
        project, rows = Project(tmp_path, model={"kind": "quick"}, **keys), logged(number).rows
        project.write(number, rows.append_column("other", rows["click"]))
        results.append(project.run(number, f"gate.accept_changes={number < 4}"))
        if number == 4:
            decisions.force(project.registry, project.registry.version(results[-1].version), reason="")

    assert [result.status for result in results] == ["promoted"] * 3 + ["held"] * 2
    assert any("reply with named outputs" in reason for reason in results[1].reasons)
    assert results[3].reasons[0].startswith("Callers will no longer get the output click.")
    assert [result.rows.trained for result in results[1:4]] == [6000] * 3
    assert "Starts fresh: it has no task in common with the champion." in results[-1].notes
