"""One answer about health, on projects whose first two days have been promoted."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pyarrow as pa
import pytest

from daybreak import progress
from daybreak.cli.registry import models
from daybreak.errors import PermanentError
from daybreak.registry import decisions
from daybreak.run.attempts import Attempt, record_attempt
from daybreak.run.pages import stored_page
from daybreak.run.status import Expectations, Records, next_day_looks, recent_days
from tests.runs import QUICK, Project, day, logged
from tests.support import daybreak


def status(project, today):
    """As of the morning after the day `today`."""
    return Records(project.registry, project.work, Expectations("my ads.yaml", day(today), 3)).status()


def statuses(now):
    return [each.status for each in now.days]


def spoil(project, number):
    rows = logged(number).rows
    project.write(
        number, rows.set_column(rows.column_names.index("price"), "price", pa.array(["free"] * 9 + ["1"] * 5991))
    )


def test_promoted_days_are_healthy_also_while_the_next_run_is_to_come(two_days):
    now = status(two_days, 3)

    assert (now.health, now.problems, now.champion_age_days) == ("ok", [], 1)
    assert statuses(now) == ["promoted", "promoted", "absent"]
    assert now.last_run.version == now.champion == two_days.results[1].version
    assert [(each.day, each.version) for each in now.next_day] == [(day(2), two_days.results[0].version)]


@pytest.mark.parametrize(("today", "health"), [(4, "attention"), (5, "attention"), (6, "failing")])
def test_a_pipeline_that_has_stopped_needs_attention_and_then_is_failing(two_days, today, health):
    now = status(two_days, today)

    assert (now.health, now.champion_age_days) == (health, today - 2)
    assert "`daybreak run 'my ads.yaml'`" in now.problems[0].remedy


def test_a_new_project_needs_its_first_run(tmp_path):
    now = status(Project(tmp_path, model=QUICK), 1)

    assert (now.health, now.champion, statuses(now)) == ("attention", None, ["absent"])


def test_a_failed_run_is_shown_with_its_cause_until_the_day_succeeds(project):
    project.write(3, logged(3).rows.drop_columns("click"))
    with pytest.raises(PermanentError) as raised:
        project.run(3)

    now = status(project, 3)
    assert (now.health, now.last_run.status) == ("failing", "failed")
    assert now.last_run.reason == f"It stopped in `convert`: {raised.value}"
    assert f"`daybreak run 'my ads.yaml' --day {day(3)}`" in now.problems[0].remedy

    project.write(3, logged(3).rows)
    project.run(3)
    assert (status(project, 3).health, statuses(status(project, 3))[-1]) == ("ok", "promoted")


def test_a_failure_stands_until_its_own_stage_has_passed(project):
    record_attempt(project.work, Attempt(day=day(3), status="failed", stage="train", reason="A rank died."))

    project.run(3, until="encode")
    assert statuses(status(project, 3))[-1] == "failed"
    project.run(3, until="train")
    assert statuses(status(project, 3))[-1] == "absent"


def test_a_later_champion_makes_an_earlier_failure_history(project):
    record_attempt(project.work, Attempt(day=day(3), status="failed", stage="wait", reason="Late."))
    project.run(4)

    assert (status(project, 4).health, statuses(status(project, 4))[2:]) == ("ok", ["failed", "promoted"])
    assert project.run(3).status == statuses(status(project, 4))[2] == "skipped"


def test_a_run_is_running_while_its_process_lives_and_has_failed_once_that_is_killed(project):
    script = (
        "import datetime, sys; from daybreak.run.leases import running; from daybreak.storage.uris import locate\n"
        "with running(locate(sys.argv[1]), datetime.date.fromisoformat(sys.argv[2])): print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", script, project.work.uri, str(day(3))], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
        process.stdout.readline()
        assert (status(project, 3).health, statuses(status(project, 3))[-1]) == ("ok", "running")
        process.kill()

    assert (status(project, 3).health, status(project, 3).last_run.reason) == ("failing", "A run was killed.")


@pytest.mark.parametrize(
    ("decide", "shown"),
    [
        (lambda registry: decisions.include(registry, day(3), True, "A sale."), "accepted"),
        (lambda registry: decisions.exclude(registry, day(3), "Bots."), "excluded"),
    ],
)
def test_a_bad_day_needs_attention_until_a_person_decides(project, decide, shown):
    spoil(project, 3)
    project.run(3)
    now = status(project, 3)
    assert (now.health, now.last_run.status) == ("attention", "bad_data")
    assert now.problems[0].remedy.index("correct them") < now.problems[0].remedy.index("exclude 'my ads.yaml'")

    decide(project.registry)

    assert (status(project, 3).health, status(project, 3).last_run.status) == ("ok", shown)


def test_a_held_model_waits_until_it_is_answered(project):
    version, registry = project.run(3, mode="propose").version, project.registry
    now = status(project, 3)
    assert (now.health, now.waiting) == ("attention", version)
    assert f"--version {version} --champion {project.second}`" in now.problems[0].remedy

    decisions.expire(registry, version, "airflow")
    now = status(project, 3)
    assert (now.health, now.waiting, now.last_run.status) == ("attention", None, "expired")

    for _ in range(2):
        decisions.decline(registry, version, "Too new.", by="ana")
    decisions.expire(registry, version, "airflow")
    now = status(project, 3)
    assert (now.health, now.last_run.status) == ("ok", "declined")
    assert now.last_run.reason.startswith("ana declined it on ")
    assert [event.action for event in registry.pointer().history[2:]] == ["expire", "decline"]


def test_an_approval_that_names_the_wrong_champion_leaves_the_model_waiting(project):
    version, registry = project.run(3, mode="propose").version, project.registry

    assert decisions.approve(registry, registry.version(version), project.first, "")[1]
    assert (status(project, 3).health, status(project, 3).waiting) == ("attention", version)


def test_a_held_model_that_can_no_longer_be_approved_waits_for_nobody(project):
    old, new = (project.run(3, f"train.seed={seed}", mode="propose").version for seed in (1, 2))
    page = stored_page(project.registry, project.work, None, old).decode()
    assert ("<h1>Not promoted: it is out of date" in page, f"retrained, as {new}" in page) == (True, True)
    assert status(project, 3).waiting == new

    decisions.exclude(project.registry, day(2), "Bots.")

    now = status(project, 3)
    assert (now.waiting, now.last_run.status, f"excluded {day(2)}" in now.last_run.reason) == (None, "overtaken", True)


def test_an_approval_that_is_repeated_after_a_rollback_changes_nothing(project):
    registry = project.registry
    version = registry.version(project.run(3, mode="propose").version)
    decisions.approve(registry, version, project.second, "")
    before = decisions.rollback(registry, None, True, "")

    pointer, void = decisions.approve(registry, version, project.second, "")

    assert (pointer, "rolled back" in void) == (before, True)


def test_the_list_of_models_says_that_one_was_declined(project, capsys, monkeypatch):
    decisions.decline(project.registry, version := project.run(3, mode="propose").version, "")
    monkeypatch.setenv("COLUMNS", "200")

    models(str(project.path))

    assert re.search(f"{version} +declined", capsys.readouterr().out)


def test_a_model_that_was_taken_again_is_undone_by_its_last_rollback(project):
    registry = project.registry
    decisions.rollback(registry, None, True, "First.")
    third = project.run(3).version
    decisions.force(registry, registry.version(project.second), "After all.")
    decisions.rollback(registry, None, True, "Second.")

    undone = status(project, 3).days[1]
    assert (undone.status, third in undone.reason, undone.reason.endswith("Second.")) == ("rolled_back", True, True)


def test_a_promoted_model_cannot_be_declined(project):
    with pytest.raises(PermanentError, match="promoted already"):
        decisions.decline(project.registry, project.second, "")


def test_a_rejection_and_a_pin_need_attention_and_a_dry_run_does_not(project):
    project.run(3, "gate.min_auc=0.99", mode="dry_run")
    assert (status(project, 3).health, statuses(status(project, 3))[-1]) == ("ok", "dry_run")

    project.run(3, "gate.min_auc=0.99")
    decisions.pin(project.registry, "A freeze.")

    rejected, pinned = status(project, 3).problems
    assert ("was rejected" in rejected.reason, "A freeze." in pinned.reason) == (True, True)
    assert status(project, 3).health == "attention"


def test_the_days_shown_are_the_last_runs_and_the_last_that_were_due():
    assert recent_days([day(1), day(3)], day(4)) == [day(1), day(2), day(3), day(4)]
    assert recent_days([day(1)], day(100)) == [day(1), *map(day, range(87, 101))]
    assert recent_days([day(1), day(9)], None) == [day(1), day(9)]


def test_a_day_that_scored_two_champions_first_has_one_figure():
    scored = [(2, 3), (1, 3), (2, 4), (3, 4)]
    looks = [SimpleNamespace(version=f"{day(made)}-abc", day=day(on)) for made, on in scored]

    assert list(next_day_looks([SimpleNamespace(looks=looks)]).values()) == [looks[0], looks[3]]


def test_what_was_decided_since_a_moment_is_told_by_its_matter(project):
    start, registry = datetime.now(UTC), project.registry
    decisions.pin(registry, "")
    pointer = decisions.rollback(registry, None, False, "")

    def since(action, day=None, moment=start):
        return [event.action for event in decisions.decided_since(pointer, action, day, moment)]

    assert (since("rollback"), since("unpin"), since("include", day(2))) == (["rollback"], ["pin"], ["rollback"])
    assert since("exclude", day(3)) == since("rollback", moment=start + timedelta(days=1)) == []


def test_the_choices_of_a_rollback_name_the_days_that_it_excludes(project):
    project.run(3)
    registry = project.registry

    choices = decisions.rollback_choices(registry, registry.pointer())

    assert choices == {project.second: (day(3),), project.first: (day(2), day(3))}
    assert decisions.rollback(registry, project.first, False, "").history[-1].days == choices[project.first]


def test_progress_says_how_long_the_rest_will_take():
    assert progress.time_left(100, 60, 300) == "about 3 min left"
    assert progress.time_left(0, 60, 300) == progress.time_left(300, 60, 0) == ""
    assert progress.share_done("train on 2 ranks: 1,000/4,000 loss 0.3, about 3 min left") == 0.25
    assert progress.share_done("encode: 1.5 s") is None


@pytest.mark.slow
def test_the_command_exits_badly_only_for_a_monitor(two_days):
    plain = daybreak("status", two_days.path, quick=True).stdout
    checked = json.loads(daybreak("status", two_days.path, "--check", "--json", quick=True, status=2).stdout)

    assert plain.startswith("test: failing\n")
    assert (checked["health"], checked["days"][0]["status"]) == ("failing", "promoted")
