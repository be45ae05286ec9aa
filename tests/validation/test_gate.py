import pytest

from daybreak.config.judging import GateConfig
from daybreak.validation.gate import judge
from daybreak.validation.metrics import Evaluation, Metrics

GOOD = {"auc": 0.75, "logloss": 0.4, "ne": 0.88, "calibration": 1.0}
ERRORS = {"auc_error": 0.004, "champion_auc_error": 0.004, "auc_difference_error": 0.001, "ne_difference_error": 0.001}


def found(candidate=None, champion=None, **others):
    champion = None if champion is None else Metrics(**GOOD | champion)
    counts = {"rows": 10_000, "positives": 2000}
    return Evaluation(candidate=Metrics(**GOOD | (candidate or {})), champion=champion, **counts | ERRORS | others)


@pytest.mark.parametrize(
    ("evaluation", "decision", "words"),
    [
        (found(), "passed", "AUC is 0.7500"),
        (found({"auc": 0.505}), "rejected", "not clearly above 0.5"),
        (found({"ne": 1.2}), "rejected", "gate.max_ne"),
        (found({"calibration": 0.5}), "rejected", "0.50 times"),
        (found({"auc": 0.748}, {}), "passed", "-0.0020"),
        (found({"auc": 0.74}, {}), "rejected", "gate.max_auc_loss"),
        (found({"ne": 0.92}, {}), "rejected", "gate.max_ne_loss"),
        (found({"auc": None, "logloss": None}), "rejected", "not all numbers"),
        (found({"auc": None}, positives=0), "held", "0 positives"),
        (found({"auc": 0.5}, {"auc": 0.5}), "held", "fell from 0.7500 to 0.5000"),
        (found({}, {"auc": 0.68}), "passed", "+0.0700"),
    ],
)
def test_every_verdict_gives_its_numbers(evaluation, decision, words):
    verdict = judge(evaluation, GateConfig(), found(), changes=[])

    assert verdict.decision == decision
    assert words in " ".join(verdict.reasons)


def test_a_change_holds_a_good_model_until_it_is_accepted_and_does_not_save_a_bad_one():
    assert judge(found(), GateConfig(), None, ["New input."]).decision == "held"
    assert judge(found(), GateConfig(accept_changes=True), None, ["New input."]).decision == "passed"
    assert judge(found({"auc": 0.5}), GateConfig(), None, ["New input."]).decision == "rejected"


def test_a_limit_can_be_switched_off():
    assert judge(found({"auc": 0.7}, {}), GateConfig(max_auc_loss=None), None, []).decision == "passed"
