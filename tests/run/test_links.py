"""Versions that rest on earlier ones: with tables beside the model, a day stores only what it has changed."""

import shutil
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

from daybreak.consumer import load_champion, load_version
from daybreak.errors import PermanentError
from daybreak.registry import decisions
from daybreak.rows.metadata import with_column
from daybreak.run.candidate import train_run
from daybreak.run.garbage_collection import collect_garbage
from daybreak.serving.publishing import publish_all
from daybreak.serving.server import Follower, make_app
from tests.projects import copy_of, copy_with_versions, with_many_visitors
from tests.runs import QUICK, ROWS, Project, day, logged

pytestmark = pytest.mark.usefixtures("own_tmpdir")
BESIDE, INSIDE = "export.tables=beside", "export.tables=inside"
TIGHT = ("gc.keep_champions=1", "gc.keep_days=1")


@pytest.fixture(scope="module")
def four_days(tmp_path_factory):
    project = with_many_visitors(tmp_path_factory.mktemp("linked"), 7, model=QUICK)
    assert [project.run(number).status for number in (1, 2, 3, 4)] == ["promoted"] * 4
    return project


@pytest.fixture
def project(four_days, tmp_path):
    return copy_with_versions(four_days, tmp_path)


def files_of(project, version):
    return {
        entry.location.relative_to(project.registry.root / "versions")
        for entry in project.registry.folder(version).walk()
    }


def link_from(project, owner):
    (link,) = (path for path in project.registry.version(project.versions[-1]).links if path.startswith(owner))
    return link


def test_gc_leaves_of_a_removed_version_only_what_later_ones_rest_on(project):
    first = project.versions[0]
    assert collect_garbage(project.config(*TIGHT), dry_run=False).versions == [first]

    assert files_of(project, first) == {f"{first}/version.json", link_from(project, first)}
    assert decisions.rollback(project.registry, None, keep_days=True, reason="").champion == project.versions[2]
    following = project.run(5)
    assert (following.status, following.parent) == ("promoted", project.versions[2])


def test_a_link_goes_with_the_last_version_that_needs_it(project, monkeypatch):
    monkeypatch.setattr("daybreak.storage.links.MOST_CHANGES", 0)
    first = project.versions[0]
    collect_garbage(project.config(*TIGHT), dry_run=False)
    for number in (5, 6, 7):
        assert project.run(number).status == "promoted"

    assert first in collect_garbage(project.config(*TIGHT), dry_run=False).versions
    assert files_of(project, first) == {f"{first}/version.json"}


def test_while_a_kept_version_has_no_readable_record_gc_leaves_all_links(project):
    project.run(5, INSIDE)
    kept = files_of(project, project.versions[0])
    (project.registry.folder(project.versions[3]) / "version.json").write(b"{")
    collect_garbage(project.config(*TIGHT), dry_run=False)

    assert {path for path in kept if path.endswith(".arrow")} < files_of(project, project.versions[0]) < kept


def test_a_damaged_link_is_named_and_one_rollback_gets_round_it(project):
    registry, link = project.registry, link_from(project, project.versions[1])
    registry.verified(registry.find(None))
    file = registry.root / f"versions/{link}"
    file.write(file.read().replace(b"v61", b"v16"))
    named = f"{link}, which .* rests on, is missing or damaged.*rollback --to {project.versions[0]}"

    for use in (
        lambda: registry.verified(registry.find(None)),
        lambda: load_champion(registry.root.uri),
        lambda: project.run(5),
        lambda: decisions.rollback(registry, None, keep_days=True, reason=""),
    ):
        with pytest.raises(PermanentError, match=named):
            use()
    decisions.rollback(registry, project.versions[0], keep_days=True, reason="")
    assert project.run(6).status == "promoted"


def test_a_rollback_is_not_advised_to_a_version_that_needs_another_damaged_link(project):
    for owner in project.versions[1:3]:
        (project.registry.root / f"versions/{link_from(project, owner)}").delete()

    with pytest.raises(PermanentError, match=f"rollback --to {project.versions[0]}"):
        project.run(5)


def test_a_damaged_base_is_left_behind_by_starting_afresh_in_the_same_registry(project):
    registry = project.registry
    (registry.root / f"versions/{link_from(project, project.versions[0])}").write(b"")
    with pytest.raises(PermanentError, match=r"train\.warm_start=false.*promote --force"):
        project.run(5)

    fresh = project.run(5, "train.warm_start=false", "gate.when_unsure=keep")
    assert (fresh.status, fresh.champion, fresh.champion_metrics) == ("held", project.versions[-1], None)
    assert "The champion is damaged" in fresh.reasons[0]
    decisions.force(registry, registry.version(fresh.version), "The base is lost.")
    following = project.run(6)
    assert (following.status, following.parent) == ("promoted", fresh.version)
    with pytest.raises(PermanentError, match="the champion does not need it"):
        load_version(registry.root.uri, project.versions[-1])


def test_a_damaged_champion_stays_an_error_for_a_run_that_starts_fresh_unasked(project):
    (project.registry.root / f"versions/{link_from(project, project.versions[0])}").write(b"")

    with pytest.raises(PermanentError, match="missing or damaged"):
        project.run(5, "model.l2=3")


@pytest.mark.slow
@pytest.mark.full
def test_a_held_version_keeps_its_links_when_its_ancestors_are_removed_and_the_workdir_is_lost(project):
    held = project.run(5, mode="propose").version
    shutil.rmtree(project.work.path)
    assert [project.run(number, INSIDE).status for number in (5, 6, 7)] == ["promoted"] * 3
    collect_garbage(project.config("gc.keep_champions=1", "gc.keep_days=3"), dry_run=False)

    assert project.registry.pointer().removed == set(project.versions)
    assert decisions.force(project.registry, project.registry.version(held), "").champion == held


def test_a_candidate_whose_link_is_lost_after_it_was_judged_is_not_promoted(project):
    project.run(5, until="validate")
    (project.registry.root / f"versions/{link_from(project, project.versions[0])}").delete()

    with pytest.raises(PermanentError, match="rests on, is missing or damaged"):
        project.run(5, goes_on=True)
    assert project.registry.pointer().champion == project.versions[-1]


def test_a_project_that_is_moved_between_two_stages_goes_on(project, tmp_path):
    project.run(5, until="train")
    moved = Project(project.folder.rename(tmp_path / "moved"))

    assert moved.run(5).status == "promoted"
    assert len(moved.predict(moved.folder / f"logs/{day(5)}/part.csv")) == ROWS


def test_a_feature_of_lone_values_is_among_the_runs_notes(tmp_path):
    project = Project(tmp_path, model=QUICK, features={"categorical": ["item", "request"]})
    project.write(1, with_column(logged(1).rows, "request", pa.array(np.arange(ROWS))))

    assert any("request almost never repeat" in note for note in project.run(1).notes)


def test_tables_that_would_not_fit_inside_are_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr("daybreak.run.candidate.memory_limit_bytes", lambda: 1000)
    project = Project(tmp_path, days=1)

    with pytest.raises(PermanentError, match=r"Set export\.tables: beside"):
        project.run(1)
    assert project.run(1, until="shard").steps, "The stages before training may run on a smaller host."


@pytest.mark.slow
@pytest.mark.full
def test_only_what_this_host_must_hold_counts_against_tables_inside(two_network_days, tmp_path, monkeypatch):
    project, champion = copy_of(two_network_days, tmp_path), two_network_days.results[-1].version
    (project.registry.folder(champion) / "saved_model/variables/more").write(bytes(10**6))
    monkeypatch.setattr("daybreak.run.candidate.memory_limit_bytes", lambda: 10**6)
    monkeypatch.setattr("daybreak.run.stages.train_run", Mock(side_effect=InterruptedError))

    with pytest.raises(PermanentError, match="each scoring task, with the champion"):
        project.run(3)
    for override in ("spark.master=yarn", BESIDE):
        with pytest.raises(InterruptedError):
            project.run(3, override)
    monkeypatch.setattr("daybreak.run.stages.train_run", train_run)
    monkeypatch.setattr("daybreak.run.candidate.memory_limit_bytes", lambda: 1)
    assert project.run(2, until="train").version == champion


@pytest.mark.parametrize("other", ["model.kind=gdmix", "publish.tf_serving=serving", "publish.mlflow.model=ads"])
def test_what_cannot_work_with_tables_beside_is_refused(tmp_path, other):
    with pytest.raises(PermanentError, match=r"export\.tables:\s+beside"):
        Project(tmp_path, model={}).config(BESIDE, other)


@pytest.mark.slow
@pytest.mark.full
def test_a_network_learns_and_scores_the_same_wherever_its_tables_are_from_day_to_day(tmp_path):
    """One project keeps them inside. The other moves them out and back, and stores only changes in between."""
    inside, moved = (with_many_visitors(tmp_path / name, 5) for name in ("inside", "moved"))
    file, results, twins = inside.folder / f"logs/{day(5)}/part.csv", [], []
    for number, place in enumerate((INSIDE, BESIDE, BESIDE, BESIDE, INSIDE), 1):
        expected, found = inside.run(number, INSIDE), moved.run(number, place)
        assert (found.status, found.parent) == ("promoted", results[-1].version if results else None)
        assert found.metrics.logloss == pytest.approx(expected.metrics.logloss, rel=1e-6)
        np.testing.assert_allclose(moved.predict(file), inside.predict(file), atol=1e-6)
        results.append(found)
        twins.append(expected.version)

    def table_bytes(result):
        entries = moved.registry.folder(result.version).walk()
        return sum(
            each.size
            for each in entries
            if any(part in each.location.uri for part in ("/tables/", "/state/", ".arrow"))
        )

    assert table_bytes(results[3]) < table_bytes(results[1]) / 10
    decisions.rollback(moved.registry, None, keep_days=True, reason="")
    config = moved.config(INSIDE, "publish.tf_serving=serving")
    assert "cannot score alone" in publish_all(config.publish, moved.registry, config.folder)[0].error
    collect_garbage(moved.config(*TIGHT), dry_run=False)
    model, rows = (
        load_champion(moved.registry.root.uri),
        [{"price": 1, "user": "u1", "item": "", "visitor": "v5", "tags": []}],
    )
    scores, follower = model.score(rows), Follower(moved.registry)
    follower.load()
    served = TestClient(make_app("test", follower)).post("/v1/models/test:predict", json={"instances": rows})
    assert served.json()["predictions"] == pytest.approx(load_version(inside.registry.root.uri, twins[3]).score(rows))
    shutil.rmtree(moved.folder)
    assert model.score(rows) == scores
