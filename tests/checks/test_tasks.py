"""Each task's labels are checked, and more tasks bring no more false alarms."""

import numpy as np
import pytest

from daybreak.checks.findings import Totals
from daybreak.checks.labels import LabelChecker, LabelDay
from daybreak.checks.samples import DaySample
from daybreak.config.checks import CheckConfig
from tests.checks.logs import Project, day_number, ordinary_day

ROWS = 3000
TASKS = {
    "click": {"label": "click"},
    "like": {"label": "like"},
    "hate": {"label": "hate"},
    "watch": {"label": "watch", "kind": "number"},
}


def day_with_tasks(number):
    columns, random = ordinary_day(number, ROWS), np.random.default_rng(number)
    return columns | {
        "like": (random.random(ROWS) < 0.1 + 0.3 * columns["device"]).astype(int),
        "hate": (random.random(ROWS) < 0.002).astype(int),
        "watch": random.lognormal(1 + columns["device"], 2) * (random.random(ROWS) < 0.7),
    }


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tasks"))
    project.configure(label=None, tasks=TASKS, features={"numeric": ["price"], "categorical": ["device"]})
    assert [project.add(number, day_with_tasks(number)).reasons for number in range(3)] == [[]] * 3
    return project


EVERY_OTHER = np.arange(ROWS) % 2
FAULTS = {
    "lost likes": ("like", "rate_jump", lambda day: {"like": day["like"] * EVERY_OTHER}),
    "likes stuck at 0": ("like", "positive_rate", lambda day: {"like": 0 * day["like"]}),
    "likes left empty": ("like", "lost_labels", lambda day: {"like": np.where(EVERY_OTHER, day["like"], None)}),
    "flipped likes": ("like", "label_direction", lambda day: {"like": 1 - day["like"]}),
    "a like in a feature": ("like", "leak", lambda day: {"price": day["price"] + 1000 * day["like"]}),
    "another unit": ("watch", "positive_rate", lambda day: {"watch": 1000 * day["watch"]}),
    "lost amounts": ("watch", "rate_jump", lambda day: {"watch": day["watch"] * (np.arange(ROWS) % 3 == 0)}),
    "an amount in a feature": ("watch", "leak", lambda day: {"price": day["watch"]}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_one_label_fails_the_day_and_names_its_task(settled, fault):
    (task, check, spoil), day = FAULTS[fault], day_with_tasks(3)

    failed = [each for each in settled.add(3, day | spoil(day)).findings if not each.passed]

    assert {each.reason.partition(":")[0] for each in failed if each.check != "drift"} == {task}
    assert check in {each.check for each in failed}


@pytest.mark.parametrize(
    "noise",
    [
        lambda day: {"hate": 0 * day["hate"]},
        lambda day: {"hate": (np.arange(ROWS) < 20).astype(int)},
        lambda day: {"watch": np.where(np.arange(ROWS) < 3, 1e9, day["watch"])},
    ],
)
def test_a_rare_label_and_a_long_tail_stop_no_day(settled, noise):
    day = day_with_tasks(3)

    assert settled.add(3, day | noise(day)).reasons == []


def test_a_change_in_a_side_task_that_lasts_becomes_normal(project):
    project.configure(label=None, tasks=TASKS, features={"categorical": ["device"]})
    days = [day_with_tasks(number) for number in range(7)]
    days[3:] = [day | {"watch": 60 * day["watch"]} for day in days[3:]]

    assert [project.add(number, day).passed for number, day in enumerate(days[:4])] == [True, True, True, False]
    for number in (4, 5):
        project.add(number, days[number])
    window = project.window(5)

    assert window.is_usable
    assert [doubt.reason.count("watch: The mean is") for doubt in window.doubts] == [1]


def false_alarms(random, side_tasks, spread, rows=2000):
    """Tell whether the main task, and whether any other, fails a sound day. Each task's level wanders by `spread`."""

    def label_day(number, rate, is_amount):
        level = random.lognormal(0, spread)
        labels = random.lognormal(np.log(level), 2, rows) if is_amount else random.random(rows) < rate * level
        labels = labels * (random.random(rows) < 2 * rate if is_amount else 1.0)
        size = rows if is_amount else 50 * rows  # a day may be far larger than its sample
        positives = np.count_nonzero(labels) if is_amount else random.binomial(size, min(1, rate * level))
        totals = Totals(day=day_number(number), rows=size, positives=positives, duplicate_share=0)
        return LabelDay(totals, DaySample(totals.day, labels, np.zeros(24), {}), size)

    def fails(rate, is_amount, sides):
        *baseline, today = (label_day(number, rate, is_amount) for number in range(first, first + 8))
        checker = LabelChecker(CheckConfig(), is_amount, is_settled=True, side_tasks=sides)
        return not all(each.passed for each in checker.check(today, baseline))

    first, rates = int(random.integers(7)), np.exp(random.uniform(np.log(0.0003), np.log(0.4), side_tasks))
    return fails(0.1, False, 0), any(fails(rate, at % 3 == 2, side_tasks) for at, rate in enumerate(rates))


@pytest.mark.full
@pytest.mark.parametrize("spread", [0.05, 0.1])
@pytest.mark.parametrize("side_tasks", [1, 3, 9])
def test_side_tasks_together_add_few_false_alarms_however_many_there_are(side_tasks, spread):
    random = np.random.default_rng(side_tasks)

    main, sides = np.mean([false_alarms(random, side_tasks, spread) for _ in range(1000)], axis=0)

    print(f"{side_tasks} side tasks, spread {spread}: the main task fails {main:.1%} of days, the others {sides:.1%}")
    assert sides <= max(0.002, main / 2)
