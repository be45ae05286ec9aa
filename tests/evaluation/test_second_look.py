import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from daybreak.evaluation import unseen_days
from daybreak.evaluation.gate import GateFinding, Verdict
from daybreak.evaluation.metrics import Comparison, Estimate, Metrics
from daybreak.evaluation.second_look import (
    Look,
    bad_champion,
    bad_champions,
    bad_days,
    collapsed_days,
    last_suspect_day,
    lead_of,
    leaky_champions,
    usual_performance,
    was_too_good,
    why_rise_began_earlier,
    windfalls,
)
from daybreak.evaluation.segments import Scores
from daybreak.split.row_ranges import RowRange
from tests.runs import day


def measured(auc, error=0.004, theirs=0.75, ne=0.9):
    return Comparison(
        rows=10_000,
        positives=1000,
        candidate=Metrics(auc=auc, ne=ne),
        champion=Metrics(auc=theirs, ne=0.9),
        candidate_errors={"auc": error},
        difference_errors={"auc": error, "ne": error},
    )


def look(number, auc, version="b", is_fair=True, **figures):
    before = chr(ord(version) - 1)
    return Look(day=day(number), version=version, predecessor=before, found=measured(auc, **figures), is_fair=is_fair)


@pytest.mark.parametrize(
    ("looks", "blamed"),
    [
        ([look(1, 0.74)], None),
        ([look(1, 0.74), look(2, 0.74)], "b"),
        ([look(1, 0.74), look(1, 0.74)], None),
        ([look(1, 0.746, error=0.0001)], None),
        ([look(1, 0.6, is_fair=False)], None),
        ([look(1, 0.75, ne=0.93)], "b"),
        ([look(1, 0.75), look(1, 0.7, "c")], "c"),
        ([look(1, 0.7), look(1, 0.7, "c")], "b"),
    ],
    ids=["noise", "two days", "one day twice", "small", "unfair", "miscalibrated", "the newest", "the oldest of two"],
)
def test_a_champion_is_bad_when_it_is_clearly_and_materially_worse_than_the_one_before(looks, blamed):
    blame = bad_champion(["a", "b", "c"], looks, most_loss=0.005)

    assert (blame and blame.version) == blamed


@pytest.mark.parametrize(
    ("leads", "error", "later", "is_blamed"),
    [
        ((0.01, 0.14), 0.025, 0.75, True),
        ((0.01, 0.14), 0.025, 0.88, False),
        ((0.01, 0.16), 0.001, 0.83, False),
        ((0.12, 0.14), 0.001, 0.75, False),
        ((0.01, 0.08), 0.025, 0.75, False),
        ((0.01, 0.05), 0.001, 0.75, False),
    ],
    ids=["a leak", "a gain that lasts", "a gain that half lasts", "ids that last a day", "noise", "small"],
)
def test_an_unusual_gain_that_is_gone_the_next_day_came_from_a_leak(leads, error, later, is_blamed):
    leads = {name: Estimate(value=value, error=error) for name, value in zip("ab", leads, strict=True)}

    assert [blame.version for blame in windfalls("ab", leads, [look(1, later)])] == ["b"] * is_blamed


def test_a_gain_over_a_bad_champion_is_no_lead():
    looks = [look(1, 0.75, "b"), look(1, 0.6, "c")]

    assert lead_of(measured(0.76, theirs=0.6), "c", looks).value == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("eve", "later", "is_suspect"),
    [(0.88, 0.6, True), (0.95, 0.6, False), (0.88, 0.85, False), (1.12, 1.6, False)],
    ids=["a hidden start", "an ordinary day", "no rise", "a fall"],
)
def test_the_day_before_a_rise_is_suspect_if_it_had_more_positives_than_predicted(eve, later, is_suspect):
    def calibrated(number, ratio):
        figures = {"candidate": Metrics(calibration=ratio), "candidate_errors": {"calibration": 0.03}}
        return Look(day=day(number), version="a", predecessor=None, found=measured(0.75).model_copy(update=figures))

    assert bool(why_rise_began_earlier(calibrated(1, eve), calibrated(4, later), 1.25)) == is_suspect


def test_a_day_that_has_spoilt_one_champion_does_not_vouch_for_the_one_before():
    new_days, looks = {"a": [day(1)], "b": [day(2)], "c": [day(3)]}, [look(3, 0.9), look(4, 0.7), look(4, 0.7, "c")]

    assert [blame.version for blame in bad_champions(new_days, looks, most_loss=0.005)] == ["b", "c"]


@pytest.mark.parametrize(
    ("own", "now", "blamed"),
    [
        ((0.75, 1.0, 1.0), (0.75, 0.6, 0.6), "bc"),
        ((0.94, 0.96, 0.96), (0.6, 0.6, 0.6), ""),
        ((0.96, 0.96, 0.96), (0.6, 0.6, 0.96), ""),
    ],
    ids=["a leak", "a bad day", "a change that the newest has learnt"],
)
def test_champions_that_fall_from_perfect_had_a_leak_if_the_one_before_them_holds(own, now, blamed):
    holdouts = {name: measured(auc) for name, auc in zip("abc", own, strict=True)}
    looks = [look(4, auc, name) for name, auc in zip("abc", now, strict=True)]

    assert "".join(blame.version for blame in leaky_champions(holdouts, looks, share=0.6)) == blamed


def test_a_day_is_bad_when_all_models_fail_on_it_and_not_on_a_later_one():
    looks = [look(1, 0.5), look(1, 0.51, "c"), look(2, 0.5), look(2, 0.74, "c"), look(3, 0.5), look(3, 0.5, "c")]
    collapsed = collapsed_days(looks, measured(0.75), share=0.6)

    assert {each: best.candidate.auc for each, best in collapsed.items()} == {day(1): 0.51, day(3): 0.5}
    assert list(bad_days(looks, collapsed)) == [day(1)]


def test_one_flattering_holdout_sets_no_standard():
    assert usual_performance([measured(0.7), measured(1.0)]).candidate.auc == 0.7


@pytest.mark.parametrize(("own", "now", "is_blamed"), [(1.0, 0.6, True), (1.0, 0.5, False), (0.9, 0.6, False)])
def test_a_first_champion_that_falls_from_perfect_to_fair_had_a_leak(own, now, is_blamed):
    assert bool(was_too_good(measured(own), look(2, now), share=0.6)) == is_blamed


@pytest.mark.parametrize(
    ("losses", "loss", "suspect"),
    [(1, 0.1, None), (2, 0.1, day(1)), (3, 0.1, None), (4, 0.1, day(3)), (2, 0.02, None), (4, 0.02, day(3))],
)
def test_every_other_run_leaves_out_the_rows_that_two_losers_have_learnt(losses, loss, suspect):
    lost, weak = (
        Verdict(findings=[GateFinding(test=test, decision="rejected", reason="", interval=(-loss - 0.02, 0.02 - loss))])
        for test in ("max_auc_loss", "min_auc")
    )

    assert last_suspect_day({day(at + 1): lost for at in range(losses)} | {day(9): weak}) == suspect


def test_a_large_day_is_read_in_part_and_all_of_its_rare_positives_there_are_scored():
    files = [RowRange(day=day(1), source="s", path=str(at), file_rows=1_000_000) for at in range(200)]
    draw = unseen_days.draw_of(day(1), files, positives=1_000_000)

    assert [each.path for each in draw.row_ranges] == ["0", "50", "100", "150"]
    assert (draw.shares[0] * 3_980_000, draw.shares[1] >= 1) == (pytest.approx(unseen_days.MOST_SCORED), True)


def test_the_metrics_are_scikit_learns_with_weights_and_ties():
    random = np.random.default_rng(0)
    labels, weights = random.integers(2, size=500), random.uniform(0.5, 2, 500)
    values = {
        name: np.float32((random.random(500) + labels * gap).round(1) / 2) for name, gap in (("a", 0.2), ("b", 0.5))
    }
    _, newest = unseen_days.looks_of(day(1), {name: Scores(labels, weights, each) for name, each in values.items()})

    expected = [roc_auc_score(labels, values[name], sample_weight=weights) for name in ("b", "a")]
    assert [newest.found.candidate.auc, newest.found.champion.auc] == pytest.approx(expected)
