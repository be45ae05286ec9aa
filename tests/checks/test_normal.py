"""What becomes normal. Each day is a letter, and is like a baseline whose newest day has the same letter."""

import numpy as np
import pytest

from daybreak.checks.findings import CheckFinding, DayCheck, Totals, is_weekend
from daybreak.checks.normal import Normal, follow, lasting_change
from daybreak.checks.rate_jump import check_rate_jump
from daybreak.config.checks import CheckConfig
from tests.runs import day


def learnt(letters, accepted=(), **limits):
    """Follow the days after the first, and write a dot for each that is refused. Capitals differ in their labels."""
    kinds = {day(number): letter for number, letter in enumerate(letters)}

    def judge(today, baselines):
        baseline = next((each for each in baselines if kinds[each[-1]] == kinds[today]), None)
        finding = CheckFinding(
            check="rate_jump" if kinds[today].isupper() else "drift", passed=bool(baseline), reason=""
        )
        totals = Totals(day=today, rows=1, positives=0, duplicate_share=0)
        return DayCheck(day=today, passed=finding.passed, findings=[finding], baseline=baseline or [], totals=totals)

    def agree(one, other):
        return kinds[one] == kinds[other]

    course = follow(Normal(days=[day(0)]), [*kinds][1:], [*map(day, accepted)], judge, agree, CheckConfig(**limits))
    asks = "?" * any(change.needs_approval for change in course.changes)
    return "".join(letter if each in {day(0), *course.good} else "." for each, letter in kinds.items()) + asks


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("abba", "a..a"),
        ("abbbb", "abbbb"),
        ("abcd", "a..."),
        ("abxbb", "ab.bb"),
        ("ababab", "a.a.a."),
        ("abbbbaa", "abbbbaa"),
        ("a" + "b" * 15 + "a", "a" + "b" * 15 + "."),
        ("aBBB", "aBBB?"),
        ("aBBBBB", "aBBBBB?"),
        ("aBBBBa", "a....a"),
    ],
)
def test_days_that_agree_become_normal_and_others_are_refused(letters, expected):
    assert learnt(letters) == expected


def test_after_an_accepted_day_the_logs_may_be_like_it_or_as_they_were():
    assert [learnt(letters, accepted=[1]) for letters in ("aBB", "aBa", "abab")] == ["aBB", "aBa", "abab"]


def test_an_accepted_change_of_the_label_excuses_no_day_once_it_has_ended():
    assert [learnt(letters, accepted=[1]) for letters in ("aBaB", "aBBBaaB")] == ["aBa.", "aBBBaa."]


def test_days_that_are_accepted_in_a_row_leave_the_ordinary_baseline():
    assert [learnt("aBCa", accepted=[1, 2]), learnt("aaaBBCa", accepted=[3, 5])] == ["aBCa", "aaaBBCa"]


def failing(number, *checks):
    findings = [CheckFinding(check=name, passed=False, reason=name) for name in checks]
    totals = Totals(day=day(number), rows=1, positives=0, duplicate_share=0)
    return DayCheck(day=day(number), passed=not checks, findings=findings, baseline=[], totals=totals)


@pytest.mark.parametrize(
    ("first", "faulty", "last", "expected"),
    [(5, None, 8, [5, 6, 7, 8]), (5, 5, 8, None), (4, 5, 7, [4, 6, 7]), (7, 7, 11, [9, 10, 11])],
    ids=["no fault", "Thursday or Friday", "outvoted", "Saturday or Sunday"],
)
def test_a_weekend_does_not_vouch_for_weekdays_that_disagree_nor_a_weekday_for_a_weekend(first, faulty, last, expected):
    failed = [failing(number, "rate_jump") for number in range(first, last + 1)]

    def agree(one, other):
        return is_weekend(one) != is_weekend(other) or day(faulty or 0) not in (one, other)

    change = lasting_change(failed, lambda *_: failing(0), agree, 3, may_ask=True)

    assert (change and list(change.days)) == (expected and list(map(day, expected)))


@pytest.mark.parametrize(
    ("jumps", "unlike_newest", "unlike_all", "expected"),
    [
        ([2], [], [], ([1, 2, 3, 4], False, "min_volume")),
        ([2], [], [2], ([1, 3, 4], False, "min_volume")),
        ([4], [], [4], None),
        ([], [1], [], ([1, 2, 3, 4], False, "min_volume")),
        ([], [1], [1], ([2, 3, 4], False, "min_volume")),
        ([1, 2], [], [], ([1, 2, 3, 4], True, "rate_jump")),
    ],
    ids=["a noisy rate", "lost clicks", "lost clicks today", "a noisy pair", "a faulty day", "a new rate"],
)
def test_the_days_of_a_fall_in_traffic_are_judged_together(jumps, unlike_newest, unlike_all, expected):
    failed = [failing(number, "min_volume", *["rate_jump"] * (number in jumps)) for number in (1, 2, 3, 4)]

    def judge(today, baselines):
        return failing(0, *["rate_jump"] * (today in map(day, unlike_all)))

    change = lasting_change(failed, judge, lambda one, _: one not in map(day, unlike_newest), 3, may_ask=True)

    found = change and ([(each - day(0)).days for each in change.days], change.needs_approval, change.reason)
    assert found == expected


@pytest.mark.parametrize(
    ("numbers", "jumps", "expected"),
    [([7, 8, 9, 10, 11], [7, 8], [9, 10, 11]), ([7, 8, 9], [9], None), ([6, 7, 8], [7], [6, 7, 8])],
    ids=["a weekend by weekdays", "a Monday by a weekend", "a Saturday by a Sunday"],
)
def test_only_days_of_its_own_kind_can_clear_a_days_rate(numbers, jumps, expected):
    failed = [failing(number, "min_volume", *["rate_jump"] * (number in jumps)) for number in numbers]

    change = lasting_change(failed, lambda *_: failing(0), lambda *_: True, 3, may_ask=True)

    assert (change and [each.day for each in change.days]) == expected


def test_how_long_a_change_must_last_is_a_setting():
    assert [learnt("abb", lasting_days=2), learnt("abbb", lasting_days=4)] == ["abb", "a..."]


@pytest.mark.parametrize(
    ("rates", "surplus", "passes"),
    [
        ([0.2, 0.2, 0.2, 0.2, 0.15, 0.15, 0.14, 0.105], -0.03, False),
        ([0.15, 0.16, 0.16, 0.18, 0.165, 0.175, 0.19, 0.135], 0.007, False),
        ([0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.13], -0.06, True),
        ([0.2, 0.2, 0.2, 0.2, 0.2, 0.35, 0.35, 0.2], 0, True),
    ],
    ids=["soon after a new mix", "on a rising trend", "a new mix", "after a weekend"],
)
def test_lost_clicks_are_told_from_the_other_moves_of_a_mondays_rate(rates, surplus, passes):
    *baseline, today = (
        Totals(day=day(2 + at), rows=8000, positives=round(8000 * rate), duplicate_share=0)
        for at, rate in enumerate(rates)
    )

    assert check_rate_jump(today, baseline, surplus, CheckConfig().max_rate_jump).passed == passes


@pytest.mark.parametrize(("rows", "rate"), [(6000, 0.17), (100_000, 0.005)])
def test_a_third_of_the_clicks_is_missed_and_sound_days_pass(rows, rate):
    random, failures = np.random.default_rng(0), {1: 0, 2 / 3: 0}
    for trial in range(500):
        for kept in failures:
            rates = rate * random.lognormal(0, 0.04, 8) * np.append(np.ones(7), kept)
            *baseline, today = (
                Totals(day=day(trial + at), rows=rows, positives=random.binomial(rows, each), duplicate_share=0)
                for at, each in enumerate(rates)
            )
            failures[kept] += not check_rate_jump(today, baseline, 0, CheckConfig().max_rate_jump).passed

    assert failures[1] <= 1
    assert failures[2 / 3] >= 485
