"""What people and other runs do while a run is under way."""

from contextlib import contextmanager
from unittest import mock

import pytest

from daybreak.registry import decisions
from daybreak.run import stages
from daybreak.run.state import earlier_gains
from tests.runs import day


@contextmanager
def after_the_verdict(act):
    """Act once, between a run's verdict and its promotion."""
    settle, pending = stages.settle, [act]

    def delayed(*arguments):
        if pending:
            pending.pop()()
        return settle(*arguments)

    with mock.patch.object(stages, "settle", delayed):
        yield


@pytest.mark.parametrize(
    ("act", "status", "words"),
    [
        (lambda registry: decisions.exclude(registry, day(2), ""), "skipped", "excluded while this run was using it"),
        (lambda registry: decisions.rollback(registry, None, True, ""), "skipped", "has been rolled back"),
        (lambda registry: decisions.pin(registry, ""), "held", "has pinned"),
    ],
)
def test_a_decision_made_at_the_last_moment_stops_the_promotion(judged, act, status, words):
    with after_the_verdict(lambda: act(judged.registry)):
        result = judged.run(3)

    assert (result.status, result.version) == (status, judged.candidate)
    assert words in result.reasons[0]
    assert not judged.registry.pointer().was_promoted(judged.candidate)


def test_a_run_overtaken_by_a_later_day_does_not_move_the_champion_back(judged):
    later = []
    with after_the_verdict(lambda: later.append(judged.run(4))):
        result = judged.run(3)

    assert (later[0].status, result.status, result.champion) == ("promoted", "skipped", later[0].version)
    assert judged.registry.outcome(result.version).reasons == result.reasons


def test_a_repeat_after_a_rollback_says_so(project):
    decisions.rollback(project.registry, None, keep_days=True, reason="")
    result = project.run(2)

    assert (result.champion, "rolled back" in result.reasons[0]) == (project.first, True)


def test_a_decline_is_summed_over_the_promotions_since_the_last_forced_one(judged):
    registry, result = judged.registry, judged.run(3)
    today = registry.outcome(result.version).evaluation
    gains = earlier_gains(registry, registry.pointer(), result.version, today)["score"]

    assert [len(gains), gains[-1].value] == [2, pytest.approx(result.metrics.auc - result.champion_metrics.auc)]
    assert "max_auc_decline" in [finding.test for finding in registry.outcome(result.version).verdict.findings]
    decisions.rollback(registry, None, keep_days=True, reason="")
    forced = decisions.force(registry, registry.version(result.version), "")
    assert earlier_gains(registry, forced, result.version, today) == {}
