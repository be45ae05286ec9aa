"""Stages that are separate commands stay on one run."""

import shutil

import pytest

from daybreak.errors import PermanentError
from daybreak.registry import decisions
from daybreak.run.stages import STAGES
from tests.runs import ROWS, day, logged

CALLERS = {"a person": {"goes_on": True}, "Airflow": {"dag_run": "test/scheduled"}}


def deliver_late(project, number):
    project.write(number, logged(number, ROWS + 500).rows[-500:], "late.csv")


def folders(project, pattern):
    return {entry.location.parent for entry in project.work.glob(pattern)}


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("after", STAGES[:-1])
def test_a_file_that_lands_between_two_stages_waits_for_the_next_run(project, caller, after):
    for stage in STAGES:
        result = project.run(3, until=stage, **CALLERS[caller])
        if stage == after:
            deliver_late(project, 3)

    assert (result.status, result.rows.kept) == ("promoted", ROWS)
    assert len(folders(project, f"clean/{day(3)}/*/manifest.json")) == 1
    assert len(folders(project, f"runs/{day(3)}-*/training.json")) == 1
    assert project.run(3).rows.kept == ROWS + 500


def test_a_late_file_of_an_earlier_day_waits_too(project):
    trained = project.run(3, until="train", goes_on=True)
    deliver_late(project, 2)

    assert project.run(3, goes_on=True).version == trained.version


def test_a_run_that_stays_on_replaced_logs_says_so(project, capfd):
    project.run(3, until="train", goes_on=True)
    project.write(3, logged(3).rows[:5000])

    assert project.run(3, goes_on=True).rows.kept == ROWS
    assert "files have changed since this run converted them" in " ".join(capfd.readouterr().err.split())


def test_promote_trains_nothing_after_encode_has_skipped_the_run(project):
    airflow, reordered = CALLERS["Airflow"], "source.timestamp=null"
    assert project.run(2, reordered, until="encode", **airflow).status == "skipped"
    deliver_late(project, 2)

    assert project.run(2, reordered, **airflow).status == "skipped"
    assert len(folders(project, f"runs/{day(2)}-*/training.json")) == 1


def test_under_an_edited_config_a_cleared_train_begins_anew_and_validate_refuses_to(project):
    airflow, edit = CALLERS["Airflow"], "model.l2=3"
    first = project.run(3, until="train", **airflow)

    with pytest.raises(PermanentError, match="Clear convert"):
        project.run(3, edit, until="validate", **airflow)
    second = project.run(3, edit, until="train", **airflow)

    assert project.run(3, edit, **airflow).version == second.version != first.version


def test_a_cleared_task_stays_on_its_run_until_convert_is_cleared(project):
    airflow = CALLERS["Airflow"]
    first = project.run(3, **airflow)
    deliver_late(project, 3)

    assert project.run(3, until="validate", **airflow).version == project.run(3, **airflow).version == first.version
    assert project.run(3, until="convert", **airflow).rows.kept == ROWS + 500
    assert project.run(3, until="train", **airflow).version != first.version


@pytest.mark.parametrize("stage", ["convert", "check", "encode", "promote"])
def test_a_person_who_repeats_a_stage_that_reads_logs_or_a_finished_run_gets_the_new_file(project, stage):
    project.run(3, until=stage, goes_on=True)
    deliver_late(project, 3)
    project.run(3, until=stage, goes_on=True)

    assert len(folders(project, f"clean/{day(3)}/*/manifest.json")) == 2


@pytest.mark.parametrize("caller", CALLERS)
def test_logs_that_failed_their_check_are_read_again_once_corrected(project, caller):
    project.write(3, logged(3).rows[:500])
    assert project.run(3, until="check", **CALLERS[caller]).status == "bad_data"
    project.write(3, logged(3).rows)

    assert project.run(3, until="check", **CALLERS[caller]).status == "passed"


@pytest.mark.parametrize("lost", ["clean", "runs"])
def test_work_that_is_lost_between_stages_is_made_again(project, lost):
    project.run(3, until="convert", goes_on=True)
    shutil.rmtree(project.folder / "work/test" / lost)

    assert project.run(3, goes_on=True).status == "promoted"


@pytest.mark.parametrize("overrides", [(), ("train.seed=1",), ("gate.min_auc=0.99",)])
def test_a_dry_run_leaves_the_days_held_model_as_it_was(project, overrides):
    held, registry = project.run(3, mode="propose"), project.registry
    before = registry.outcome(held.version)

    project.run(3, *overrides, mode="dry_run")

    assert (before.status, registry.outcome(held.version)) == ("held", before)
    assert registry.newest_of(day(3)).version == held.version
    pointer, void = decisions.approve(registry, registry.version(held.version), project.second, "")
    assert (pointer.champion, void) == (held.version, None)


def test_a_version_from_a_dry_run_is_the_newest_once_a_real_run_proposes_it(project):
    project.run(3, "train.seed=1", mode="dry_run")
    project.run(3, mode="propose")

    latest = project.run(3, "train.seed=1", mode="propose")

    assert project.registry.newest_of(day(3)).version == latest.version


def test_a_real_run_after_a_dry_one_still_displaces_the_held_model(project):
    held, registry = project.run(3, mode="propose"), project.registry
    for mode in ("dry_run", "propose"):
        project.run(3, "train.seed=1", mode=mode)

    assert "retrained" in decisions.approve(registry, registry.version(held.version), project.second, "")[1]
