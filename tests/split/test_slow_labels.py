"""Whatever happens from day to day, each task learns each row one time, and never what it is judged on."""

import random
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from daybreak.config.gate import HoldoutConfig
from daybreak.ingest.manifest import SlowDay
from daybreak.spark import InlineCluster
from daybreak.split.holdout import split_rows
from daybreak.split.lineage import awaiting
from daybreak.split.reading import count_rows, newest_fraction, read_range
from daybreak.split.row_ranges import RangeLabel
from daybreak.split.slow_labels import reserved_days
from daybreak.storage.uris import locate
from tests.encoded import row_ranges

DAYS = [date(2026, 3, 1) + timedelta(number) for number in range(13)]
DELAYS = {"cart": 1, "buy": 3}
COLUMNS = {"click": "__label", "cart": "__label_cart", "buy": "__label_buy"}
ROWS, TROUBLED_DAYS = 10, 8


class Logs:
    """Each day has two files, of which the second may come late. A row's slow labels are its number."""

    def __init__(self, work):
        self.work, self.files = work, {}
        for at, day in enumerate(DAYS):
            for source in (0, 1):
                ids = 1000 * at + 100 * source + np.arange(ROWS)
                columns = {"id": ids, "__key": ids, "__time": 2 * np.arange(ROWS) + source}
                later = {"__key": ids[::-1], "__label_cart": ids[::-1] * 1.0, "__label_buy": ids[::-1] * 1.0}
                (own,) = row_ranges(work, columns, day, source=str(source))
                self.files[day, source] = own, tuple(each.path for each in row_ranges(work, later, day, files=2))

    def window(self, files, mature):
        def label(task, day, later):
            known = RangeLabel(task_id=task, column=COLUMNS[task], kind="number")
            update = {"files": later} if (day, task) in mature else {"state": "waiting"}
            return known.model_copy(update=update) if task in DELAYS else known

        return [
            own.model_copy(update={"labels": tuple(label(task, own.day, later) for task in COLUMNS)})
            for own, later in map(self.files.get, files)
        ]

    def labels(self, ranges):
        """The task and the row of each label that these ranges show."""
        rows = [row for each in ranges for row in read_range(self.work, each, ["id"]).to_pylist()]
        assert len(rows) == len({row["id"] for row in rows}) == count_rows(InlineCluster(), self.work, ranges)
        assert all(row[COLUMNS[task]] in (None, row["id"]) for row in rows for task in DELAYS)
        return [(task, row["id"]) for row in rows for task, column in COLUMNS.items() if row[column] is not None]

    def split(self, today, files, mature, lineage):
        def start(day, fraction):
            own = [each for each in window if each.day == day]
            return newest_fraction(InlineCluster(), self.work, own, HoldoutConfig(fraction=fraction))

        window = self.window(files, mature)
        slow = [SlowDay(day=day, folder="", data_id="", tasks=(task,)) for day, task in mature]
        reserved = {each.day for each in window} & set(reserved_days(today, DELAYS, slow))
        return split_rows(window, start(today, 0.4), lineage, {day: start(day, 0.2).cutoff for day in reserved})


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return Logs(locate(tmp_path_factory.mktemp("slow")))


def day_of(row):
    return DAYS[row // 1000]


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 60))])
def test_on_any_timeline_each_task_learns_each_row_once_and_is_judged_on_rows_that_none_has_learnt(logs, seed):
    chance, champions = random.Random(seed), [([], Counter())]
    for number, today in enumerate(DAYS):

        def happens(rate, number=number):
            return number < TROUBLED_DAYS and chance.random() < rate

        if happens(0.2):  # a missed day
            continue
        if happens(0.15) and len(champions) > 1:  # a rollback
            champions.pop()
        days = [day for day in DAYS[: number + 1] if day == today or not happens(0.1)]  # some are excluded
        files = [(day, source) for day in days for source in (0, 1) if not (source and happens(0.2))]
        due = [(day, task) for day in days for task, delay in DELAYS.items() if (today - day).days >= delay]
        mature = {each for each in due if not happens(0.2)}  # a stream is overdue, or has failed its check
        lineage, learnt = champions[-1]
        split = logs.split(today, files, mature, lineage)
        trained, judged = logs.labels(split.training), logs.labels(split.holdout(lineage))
        learnt = learnt + Counter(trained)

        assert max(learnt.values()) == 1
        assert not {row for _, row in learnt} & {row for _, row in judged}
        assert all(day_of(row) == today for task, row in judged if task == "click")
        assert all((day_of(row), task) in mature for task, row in (*trained, *judged) if task in DELAYS)
        if not happens(0.2):  # or else it is rejected
            champions.append((split.lineage, learnt))

    settled = {
        1000 * at + 100 * source + row for at in range(len(DAYS) - 4) for source in (0, 1) for row in range(ROWS)
    }
    assert learnt.keys() >= {(task, row) for task in COLUMNS for row in settled}
    assert {task for task, _ in judged} == set(COLUMNS)
    assert len(split.lineage) <= 3 * len(DAYS)


def test_a_slow_task_that_is_added_learns_the_mature_days_alone(logs):
    files = [(day, 0) for day in DAYS[:6]]
    lineage = logs.split(DAYS[5], files, {(day, task) for day in DAYS for task in DELAYS}, []).lineage
    mature = {(day, "buy") for day in DAYS[:3]}

    trained = logs.labels(logs.split(DAYS[5], files, mature, awaiting(lineage, ["buy"])).training)

    assert {(task, day_of(row)) for task, row in trained} == {("buy", day) for day in DAYS[:3]}


@pytest.mark.parametrize(("newest", "first"), [(7, 7), (6, 6), (1, 5), (None, 5)])
def test_a_reserve_waits_for_overdue_labels_but_not_for_ever(newest, first):
    slow = [SlowDay(day=DAYS[newest], folder="", data_id="", tasks=("buy",))] if newest else []

    assert reserved_days(DAYS[10], {"buy": 3}, slow) == DAYS[first:10]
