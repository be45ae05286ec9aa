"""The rules from day to day, through whole runs."""

import shutil
from types import SimpleNamespace

import pytest

from daybreak.cli.demo.logs import with_labels_shuffled
from daybreak.errors import PermanentError
from daybreak.registry import decisions
from tests.runs import QUICK, ROWS, Project, day, logged

HOLDOUT = ROWS // 5


def test_the_second_day_continues_from_the_first(two_days):
    first, second = two_days.results

    assert (first.parent, first.rows.trained, first.rows.holdout) == (None, ROWS - HOLDOUT, HOLDOUT)
    assert (second.parent, second.rows.trained, second.champion) == (first.version, ROWS, second.version)


@pytest.mark.parametrize("until", ["convert", "check", "encode", "shard", "train", "validate", "promote"])
def test_a_repeat_does_no_work_and_changes_nothing(two_days, until):
    before, cannot_work = two_days.snapshot(), SimpleNamespace(sized_for=lambda **_: cannot_work)
    result = two_days.run(2, "train.workers=3", until=until, cluster=cannot_work)

    assert result.stage == until
    assert until != "promote" or result == two_days.results[1]
    assert two_days.snapshot() == before


def test_an_older_run_is_remembered_by_the_registry_alone(project):
    shutil.rmtree(project.folder / "work")
    result = project.run(1)

    assert (result.status, result.version, result.champion) == ("promoted", project.first, project.second)


def test_a_backfilled_day_is_skipped_and_learnt_by_the_next_run(project):
    project.write(0, logged(5).rows)
    backfill, following = project.run(0), project.run(3)

    assert (backfill.status, backfill.version, backfill.champion) == ("skipped", None, project.second)
    assert following.rows.trained == 2 * ROWS


def test_a_late_file_repeats_the_day_from_its_earlier_ancestor(project):
    project.write(2, logged(2, rows=ROWS + 500).rows[-500:], "late.csv")
    result = project.run(2)

    assert (result.parent, result.rows.kept) == (project.first, ROWS + 500)
    assert result.rows.trained + result.rows.holdout == HOLDOUT + ROWS + 500


def test_a_rejected_model_is_stored_is_no_parent_and_its_rows_are_kept(project):
    rejected = project.run(3, "gate.min_auc=0.99")
    following = project.run(4)

    assert (rejected.status, rejected.champion) == ("rejected", project.second)
    assert rejected.version in project.registry.names()
    assert (following.parent, following.rows.trained) == (project.second, 2 * ROWS)


def test_a_day_that_fails_its_check_is_left_out_until_a_person_accepts_it(project):
    project.write(3, logged(3).rows[: ROWS // 5])
    bad, without = project.run(3), project.run(4, until="encode")
    decisions.include(project.registry, day(3), fails_check=True, reason="A holiday.")

    assert (bad.status, bad.version, bad.metrics) == ("bad_data", None, None)
    assert without.trained == ROWS
    assert project.run(3, until="check").status == "passed"
    assert project.run(4, "check.max_volume_ratio=off", until="encode").trained == ROWS + ROWS // 5


def test_a_rollback_excludes_the_undone_day_and_survives_a_retry(project):
    decisions.rollback(project.registry, None, keep_days=False, reason="")

    assert project.run(2).champion == project.first
    following = project.run(3, until="encode")
    assert (following.parent, following.trained) == (project.first, ROWS)


def test_a_new_input_is_held_and_then_promoted_without_training_again(project):
    features = "features.categorical=[item, device]"
    held = project.run(3, features)
    accepted = project.run(3, features, "gate.accept_changes=true", "gate.max_auc_loss=off", "gate.max_ne_loss=off")

    assert held.status in ("held", "rejected")
    assert "must now supply device" in " ".join(held.reasons)
    assert (held.parent, held.champion_metrics.auc > 0.65) == (project.second, True)
    assert (accepted.status, accepted.version) == ("promoted", held.version)


@pytest.mark.parametrize("change", ["model.l2=1", "model.kind=gdmix", "train.warm_start=false"])
def test_another_model_starts_fresh_on_the_whole_window_and_says_so(project, change, capsys):
    result = project.run(3, change, until="encode")

    assert (result.parent, result.trained) == (None, 3 * ROWS - HOLDOUT)
    assert f"Starts fresh: {change.partition('=')[0]}" in capsys.readouterr().err


def test_no_promote_only_judges_and_a_pinned_champion_stays(project):
    judged = project.run(3, mode="dry_run")
    decisions.pin(project.registry, "Sale week.")
    held = project.run(3)
    decisions.unpin(project.registry, "")

    assert [(each.status, each.champion) for each in (judged, held)] == [
        ("skipped", project.second),
        ("held", project.second),
    ]
    assert project.run(3).champion == judged.version


def test_the_loser_of_a_race_is_judged_again_on_rows_that_neither_has_learnt(project):
    first_verdict = project.run(3, until="validate")
    winner = project.run(3, "holdout.fraction=0.1")
    loser = project.run(3)

    assert (first_verdict.champion, winner.status) == (project.second, "promoted")
    assert (loser.version, loser.rows.holdout) == (first_verdict.version, ROWS // 10)
    assert project.registry.outcome(loser.version).champion == winner.version


@pytest.mark.parametrize("damaged", ["champion.json", "version.json", "saved_model/weights.json"])
def test_an_unreadable_champion_is_an_error(project, damaged):
    folder = project.registry.root if damaged == "champion.json" else project.registry.folder(project.second)
    (folder / damaged).write(b"{")

    with pytest.raises(PermanentError, match=f"{damaged} is .*damaged"):
        project.run(3)


def test_a_fixed_data_set_keeps_its_holdout_and_starts_fresh(tmp_path):
    project = Project(tmp_path, days=1, source={"path": "logs/*/*.csv"}, model=QUICK)
    first, second = project.run(1), project.run(2, "train.seed=1")

    assert (second.parent, second.rows) == (None, first.rows)
    assert second.champion_metrics == first.metrics


def test_a_version_records_only_its_windows_lineage_and_a_wider_window_learns_nothing_twice(project):
    short = project.registry.version(project.run(3, "train.window_days=1").version)

    assert [entry.day for entry in short.lineage] == [day(2), day(3)]
    assert project.run(4, until="encode").trained == ROWS


def test_a_rollback_takes_back_the_days_that_the_undone_champion_had_condemned(project):
    project.write(3, with_labels_shuffled(logged(3)).rows)
    project.run(3)
    assert day(3) in project.registry.pointer().exclusions

    assert list(decisions.rollback(project.registry, None, keep_days=False, reason="").exclusions) == [day(2)]
    assert day(3) not in {log.day for log in project.registry.version(project.run(4).version).logs}
