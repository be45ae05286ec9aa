"""`daybreak propose` and `approve`, on a registry with a champion of day 1 and a held model of day 2."""

import shutil

import pytest

from daybreak.registry import decisions
from daybreak.registry.decisions import approve
from tests.runs import QUICK, Project, day
from tests.support import daybreak_json

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"), days=3, model=QUICK)
    project.run(1)
    project.run(2, mode="dry_run")
    return project, daybreak_json("propose", project.path, "--day", day(2), quick=True)


@pytest.fixture
def held(template, tmp_path):
    shutil.copytree(template[0].folder, tmp_path / "project")
    return Project(tmp_path / "project"), template[1]["version"], template[1]["champion"]


def test_a_proposed_model_that_passes_is_held(template):
    project, result = template

    assert result["status"] == project.registry.outcome(result["version"]).status == "held"
    assert project.registry.pointer().champion == result["champion"] != result["version"]


def test_an_approval_promotes_once(held):
    project, version, champion = held

    results = [
        daybreak_json("approve", project.path, "--version", version, "--champion", champion, quick=True)
        for _ in range(2)
    ]

    assert [(each["status"], each["champion"]) for each in results] == [("promoted", version)] * 2
    assert [event.version for event in project.registry.pointer().history] == [champion, version]


def test_an_old_request_promotes_nothing_once_the_day_is_retrained(held):
    project, version, champion = held
    project.run(2, "train.seed=1", mode="propose")

    result = daybreak_json("approve", project.path, "--version", version, "--champion", champion, quick=True)

    assert (result["status"], result["champion"]) == ("skipped", champion)
    assert "has since been retrained" in result["reasons"][0]
    last = project.registry.pointer().history[-1]
    assert (last.action, last.candidate, last.reason in result["reasons"][0]) == ("void", version, True)


def test_a_champion_that_comes_between_the_check_and_the_write_stays(held):
    project, version, champion = held
    newer, registry = project.run(3, mode="dry_run").version, project.registry
    registry.verified = lambda _: decisions.force(project.registry, registry.version(newer), "a rival")

    pointer, void = approve(registry, registry.version(version), champion, "")

    assert pointer.champion == project.registry.pointer().champion == newer
    assert f"the champion is {newer}" in void
    assert "It was judged against" in approve(project.registry, registry.version(version), newer, "")[1]


def test_an_approval_does_not_undo_a_persons_exclusion(held):
    project, version, champion = held
    decisions.exclude(project.registry, day(2), "bots")

    pointer, void = approve(project.registry, project.registry.version(version), champion, "")

    assert pointer.champion == champion
    assert f"has excluded {day(2)}" in void
