import shutil
from contextlib import suppress
from datetime import timedelta

import pytest

from daybreak.errors import PermanentError
from daybreak.registry import decisions
from daybreak.registry.store import Registry
from daybreak.run import leases
from daybreak.run.garbage_collection import collect_garbage
from daybreak.storage.artifacts import copy_files
from tests.projects import copy_with_versions
from tests.registry.stores import Faulty, Killed
from tests.runs import ROWS, Project, day, logged
from tests.support import daybreak, daybreak_json

pytestmark = pytest.mark.usefixtures("own_tmpdir")
SHORT = ("train.window_days=1", "check.baseline_days=1")
TIGHT = (*SHORT, "gc.keep_champions=1", "gc.keep_days=1")


@pytest.fixture(scope="module")
def four_days(third_day_judged, tmp_path_factory):
    project = Project(shutil.copytree(third_day_judged.folder, tmp_path_factory.mktemp("four-days") / "project"))
    assert [project.run(3).status, project.run(4, *SHORT).status] == ["promoted", "promoted"]
    return project


@pytest.fixture
def project(four_days, tmp_path):
    return copy_with_versions(four_days, tmp_path)


def days_in(project, part):
    return sorted({int(path.name[8:10]) for path in (project.folder / "work/test" / part).iterdir()})


def test_a_dry_run_changes_nothing_and_lists_what_gc_then_removes(project):
    before, settings = project.snapshot(), [part for each in TIGHT for part in ("--set", each)]
    listed = daybreak_json("gc", project.path, "--dry-run", *settings, quick=True)
    assert project.snapshot() == before

    assert collect_garbage(project.config(*TIGHT), dry_run=False).model_dump() == listed | {"dry_run": False}
    gone = [path for path in before if not path.exists() and not path.name.endswith(".lock")]
    assert len(gone) == sum(each["files"] for each in listed["removed"])
    assert listed["versions"] == project.versions[:1]
    assert (days_in(project, "runs"), days_in(project, "clean")) == ([4], [3, 4])
    assert "nothing to remove" in daybreak("gc", project.path, *settings, quick=True).stdout
    assert [
        each["version"] for each in daybreak_json("models", project.path, quick=True)["versions"]
    ] == project.versions[1:]


def test_the_defaults_keep_every_day_of_a_young_project(project):
    assert collect_garbage(project.config(), dry_run=False).versions == []
    assert days_in(project, "runs") == days_in(project, "clean") == [1, 2, 3, 4]


def test_after_gc_days_run_and_repeat_and_a_rollback_works(project):
    collect_garbage(project.config(*TIGHT), dry_run=False)
    with pytest.raises(PermanentError, match="has removed the files"):
        decisions.force(project.registry, project.registry.version(project.versions[0]), "")
    assert project.run(1).version == project.versions[0]

    assert decisions.rollback(project.registry, None, keep_days=True, reason="").champion == project.versions[2]
    assert project.run(3, *SHORT, "train.seed=1", until="train").parent == project.versions[1]
    project.write(5, logged(5).rows)
    following = project.run(5)
    assert (following.status, following.rows.trained) == ("promoted", 2 * ROWS)


def test_a_run_between_two_stages_survives_though_its_logs_were_converted_again(judged):
    (judged.folder / f"logs/{day(3)}/part.csv").touch()
    judged.run(3, until="convert")
    collect_garbage(judged.config(*TIGHT), dry_run=False)

    assert judged.run(3, "gate.slices=[device]").champion == judged.candidate


def test_a_replaced_conversion_goes_once_nothing_names_it(project):
    project.write(4, logged(4).rows[:-1])
    project.run(4, *SHORT, until="check")
    shutil.rmtree(project.folder / "work/test/runs")
    collect_garbage(project.config(*TIGHT), dry_run=False)

    assert len(list((project.folder / f"work/test/clean/{day(4)}").glob("*/manifest.json"))) == 1
    assert project.run(4, until="convert", cluster=object()).rows.kept == ROWS - 1


@pytest.mark.parametrize(("lasting", "runs"), [(timedelta(hours=1), [1, 4]), (timedelta(0), [4])])
def test_a_running_day_is_spared_until_its_lease_ends(project, monkeypatch, lasting, runs):
    monkeypatch.setattr(leases, "LEASE_TIME", lasting)
    with leases.running(project.work, day(1)):
        result = collect_garbage(project.config(*TIGHT), dry_run=False)

    assert (days_in(project, "runs"), project.versions[0] in result.versions) == (runs, 1 not in runs)


def test_gc_killed_in_s3_is_finished_by_the_next(project, bucket):
    start, config = project.registry.root, project.config(*TIGHT, f"registry={bucket}")
    copy_files(start, bucket, [entry.location.relative_to(start) for entry in start.walk()])
    oldest = Registry(bucket).folder(project.versions[0])
    files = len(list(oldest.walk()))

    def die_once_a_file_has_gone(_):
        if len(list(oldest.walk())) < files:
            raise Killed

    with Faulty(bucket, after_write=die_once_a_file_has_gone).installed(), suppress(Killed):
        collect_garbage(config, dry_run=False)
    assert len(list(oldest.walk())) == files - 1

    assert collect_garbage(config, dry_run=False).versions == project.versions[:1]
    assert [entry.location.name for entry in oldest.walk()] == ["version.json"]
