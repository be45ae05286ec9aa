import numpy as np
import pytest

from daybreak.checks.day import compare_totals
from daybreak.checks.findings import Totals
from daybreak.checks.totals import check_positive_rate
from daybreak.config.checks import CheckConfig
from tests.checks.logs import FEATURES, day_number, ordinary_day, take


def simulate(project, seed, days):
    """The verdicts on sound logs with a random size, click rate, weekend dip and first weekday."""
    random = np.random.default_rng(seed)
    rows, rate = np.exp(random.uniform(np.log([1200, 0.003]), np.log([4000, 0.5])))
    dip, first = random.uniform(0.4, 1), int(random.integers(7))
    for number in range(first, first + days):
        size = random.poisson(rows * (dip if number % 7 >= 5 else 1) * random.lognormal(0, 0.08))
        yield project.add(number, ordinary_day(number, size, rate * random.lognormal(0, 0.1), seed))


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 150))])
def test_sound_logs_raise_no_alarm(project, seed):
    """A rate that moves by 10% a day at times jumps as far as with lost clicks: docs/checks.md says how often."""
    project.configure(check={"max_rate_jump": "off"})
    results = list(simulate(project, seed, days=9))

    assert [result.reasons for result in results if not result.passed] == []
    assert any(result.baseline for result in results)


def test_noise_in_the_totals_of_small_days_raises_no_alarm():
    random, alarms = np.random.default_rng(0), []
    for _ in range(1000):
        rate, dip, first = random.choice([0.002, 0.03, 0.5, 0.99]), random.uniform(0.4, 1), int(random.integers(7))
        days = []
        for number in range(first, first + random.integers(2, 9)):
            rows = random.poisson(1000 * (dip if number % 7 >= 5 else 1) * random.lognormal(0, 0.08))
            days.append(
                Totals(day=day_number(number), rows=rows, positives=random.binomial(rows, rate), duplicate_share=0)
            )
        findings = [*compare_totals(days[-1], days[:-1], CheckConfig()), check_positive_rate(days[-1], days[:-1], 2)]
        alarms += [finding.reason for finding in findings if not finding.passed]

    assert alarms == []


@pytest.mark.parametrize("volumes", [{4: 3000, 5: 1100}, {5: 1000, 6: 1000, 7: 6000}])
def test_a_weekend_is_no_fault_even_against_a_short_baseline(project, volumes):
    results = [project.add(number, ordinary_day(number, rows)) for number, rows in volumes.items()]

    assert [result.reasons for result in results] == [[]] * len(volumes)
    assert results[-1].baseline


def test_small_days_are_not_compared(project):
    project.add(0, ordinary_day(0, rows=900))
    result = project.add(1, ordinary_day(1, rows=9, rate=0.6))

    assert result.passed
    assert "a usual day has 900 rows, and check.min_rows is 1,000" in result.findings[-1].reason


def test_a_day_made_by_a_few_users_counts_as_small(project):
    day = ordinary_day(0)
    project.add(0, day | {"ts": np.repeat(np.random.default_rng(0).choice(day["ts"], 40), 50)})
    result = project.add(1, ordinary_day(1, rows=200))

    assert result.passed
    assert "bursts of rows" in result.findings[-1].reason


def test_a_fixed_data_set_is_not_compared_with_itself(project):
    project.configure(source={"path": "2026-03-02.csv"})
    project.add(0)

    assert project.check(1).findings[-1].reason == "Not compared with other days: the data set is fixed."


def test_a_new_feature_is_no_fault_and_is_watched_from_its_second_day(project):
    project.configure(features=FEATURES | {"numeric": ["price", "age"]})
    project.add(0)

    assert project.add(1, ordinary_day(1) | {"age": np.arange(2000) % 50}).passed
    assert not project.add(2, ordinary_day(2) | {"age": np.full(2000, "")}).passed


def test_features_that_move_with_time_are_no_fault(project):
    project.configure(features={"numeric": ["clock"], "categorical": ["local_date", "story"]})
    for number in (0, 1, 2, 4):
        day = ordinary_day(number)
        moving = {
            "clock": day["ts"],
            "local_date": (day["ts"] + 7200) // 86_400,
            "story": day["user"] % 500 + 450 * number,
        }

        assert project.add(number, day | moving).reasons == []


@pytest.mark.parametrize("days", [2, 7, 8])
def test_campaigns_that_live_a_week_may_turn_over_in_five_days_without_logs(project, days):
    project.configure(features={"categorical": ["campaign"]})
    for number in (*range(days), days + 5):
        campaigns = np.random.default_rng(number).integers(28, size=2000) + 4 * number
        result = project.add(number, ordinary_day(number) | {"campaign": campaigns})

    assert (result.reasons, bool(result.baseline)) == ([], True)


def test_rows_that_repeat_by_chance_on_a_busy_day_are_not_duplicates(project):
    project.configure(source={"path": "{day}.csv"}, features={"categorical": ["item"]})
    random = np.random.default_rng(0)
    days = {"item": random.integers(1500, size=5000), "click": random.integers(2, size=5000)}
    project.add(6, take(days, slice(1200)))
    result = project.add(7, take(days, slice(1200, None)))

    assert result.totals.duplicate_share > 0.4
    assert result.reasons == []
