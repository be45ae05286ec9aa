import numpy as np
import pytest

from benchmarks.gate import World, decisions
from daybreak.config.gate import GateConfig
from daybreak.evaluation.gate import judge
from daybreak.evaluation.metrics import Estimate, Evaluation, Metrics, Slice

GOOD = {"auc": 0.75, "logloss": 0.4, "ne": 0.88, "calibration": 1.0}
ERRORS = {
    "candidate_errors": {"auc": 0.004},
    "champion_errors": {"auc": 0.004},
    "difference_errors": {"auc": 0.001, "ne": 0.001},
}


def found(candidate=None, champion=None, kind=Evaluation, **others):
    champion = None if champion is None else Metrics(**GOOD | champion)
    counts = {"rows": 10_000, "positives": 2000}
    return kind(candidate=Metrics(**GOOD | (candidate or {})), champion=champion, **counts | ERRORS | others)


def sliced(*changes, error=0.01, **others):
    keys = {"column": "device", "difference_errors": {"auc": error}} | others
    parts = [found({"auc": 0.75 + change}, {}, Slice, value=f"d{at}", **keys) for at, change in enumerate(changes)]
    return found({}, {}, slices=parts)


@pytest.mark.parametrize(
    ("evaluation", "decision", "words"),
    [
        (found(), "passed", "AUC is 0.7500 (0.7422 to 0.7578)"),
        (found({"auc": 0.505}), "rejected", "not clearly above 0.5"),
        (found({"ne": 1.2}), "rejected", "gate.max_ne"),
        (found({"calibration": 0.5}), "rejected", "It predicts 0.50"),
        (found({"auc": 0.748}, {}), "passed", "-0.0020 (-0.0040 to -0.0000)"),
        (found({"auc": 0.74}, {}), "rejected", "gate.max_auc_loss"),
        (found({"ne": 0.92}, {}), "rejected", "gate.max_ne_loss"),
        (found({"auc": None, "logloss": None}), "rejected", "not all numbers"),
        (found({}, {"auc": None, "ne": None}), "held", "cannot be compared"),
        (found({"auc": None}, positives=0), "held", "0 positives"),
        (found({"auc": None}), "held", "no weight"),
        (found({"auc": 0.5}, {"auc": 0.5}), "held", "fell from 0.7500 to 0.5000"),
        (found({}, {"auc": 0.68}), "passed", "+0.0700"),
        (sliced(0.01, -0.06), "rejected", "Where device = 'd1', AUC changes by -0.0600"),
        (sliced(0.01, -0.02), "passed", "No slice of 2 is clearly worse"),
        (sliced(-0.3, positives=10), "passed", "AUC is 0.7500"),
    ],
)
def test_every_verdict_gives_its_numbers(evaluation, decision, words):
    verdict = judge(evaluation, GateConfig(), found())

    assert verdict.decision == decision
    assert words in " ".join(verdict.reasons)


@pytest.mark.parametrize(
    ("ours", "keys", "decision"),
    [(0.596, {}, "rejected"), (0.615, {}, "passed"), (0.596, {"max_group_auc_loss": "off"}, "passed")],
)
def test_a_clear_loss_within_users_rejects_a_model_whose_overall_auc_is_level(ours, keys, decision):
    evaluation = found({"group_auc": ours}, {"group_auc": 0.635}, difference_errors={"group_auc": 0.012})
    verdict = judge(evaluation, GateConfig(group_by="user", **keys))

    assert verdict.decision == decision
    assert (f"AUC within each user is {ours:.4f} against the champion's 0.6350" in str(verdict.reasons)) == (not keys)


def test_a_forced_champion_that_never_beat_chance_does_not_collapse():
    verdict = judge(found({}, {"auc": 0.4}), GateConfig(), found({"auc": 0.4}))

    assert verdict.decision == "passed"


def test_a_finding_carries_its_interval_and_limit():
    finding = judge(found({"auc": 0.74}, {}), GateConfig()).findings[3]

    assert (finding.test, finding.limit) == ("max_auc_loss", 0.002)
    assert (finding.value, *finding.interval) == pytest.approx((-0.01, -0.01196, -0.00804))


def test_many_noisy_slices_rarely_block_a_good_model():
    random = np.random.default_rng(0)
    verdicts = [judge(sliced(*random.normal(0, 0.05, 40), error=0.05), GateConfig()) for _ in range(200)]

    assert sum(verdict.decision != "passed" for verdict in verdicts) <= 6


def promotions(changes):
    """The gains of the candidates that pass, each compared with the last that did."""
    gains = []
    for change in changes:
        evaluation = found({"auc": 0.75 + change}, {})
        if judge(evaluation, GateConfig(), earlier_gains={"score": gains[-90:]}).decision == "passed":
            gains.append(evaluation.difference("auc"))
    return gains


def test_small_losses_cannot_add_up_even_after_a_large_gain():
    losses = promotions([0.05, *[-0.002] * 60])[1:]

    assert -0.012 < sum(each.value for each in losses) < -0.005


def test_noise_is_no_decline():
    assert len(promotions(np.random.default_rng(0).normal(0, 0.001, 200))) >= 196


def test_a_model_that_loses_nothing_is_not_blamed_for_an_earlier_decline():
    earlier = {"score": [Estimate(value=-0.002, error=0.001)] * 20}

    assert judge(found({"auc": 0.7501}, {}), GateConfig(), earlier_gains=earlier).decision == "passed"
    assert "21 models" in judge(found({"auc": 0.7499}, {}), GateConfig(), earlier_gains=earlier).reasons[0]


@pytest.mark.parametrize("evaluation", [found(positives=3), found({"auc": 0.5}, {"auc": 0.5})])
def test_a_setting_keeps_the_champion_where_the_gate_cannot_tell(evaluation):
    held, kept = (judge(evaluation, GateConfig(when_unsure=choice), found()) for choice in ("hold", "keep"))

    assert (held.decision, kept.decision) == ("held", "rejected")
    assert (kept.reasons, kept.is_collapse) == (held.reasons, held.is_collapse)


def test_a_change_holds_a_good_model_until_it_is_accepted_and_does_not_save_a_bad_one():
    assert judge(found(), GateConfig(), None, ["New input."]).decision == "held"
    assert "promote --force" in judge(found(), GateConfig(), None, ["New input."]).reasons[0]
    assert judge(found(), GateConfig(accept_changes=True), None, ["New input."]).decision == "passed"
    assert judge(found({"auc": 0.5}), GateConfig(), None, ["New input."]).decision == "rejected"


def test_a_limit_can_be_switched_off():
    assert judge(found({"auc": 0.7}, {}), GateConfig(max_auc_loss=None)).decision == "passed"


@pytest.mark.parametrize("trials", [10, pytest.param(300, marks=pytest.mark.full)])
def test_an_equal_candidate_passes_and_one_worse_by_a_hundredth_does_not(trials):
    assert decisions(World(0.2, 0.9, auc_loss=0), trials)["passed"] >= 0.9 * trials
    assert decisions(World(0.2, 0.9, auc_loss=0.01), trials)["passed"] <= 0.01 * trials
