from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daybreak.config.gate import HoldoutConfig
from daybreak.spark import InlineCluster
from daybreak.split.holdout import Boundary, earlier_days, split_rows
from daybreak.split.lineage import untouched
from daybreak.split.reading import count_rows, newest_fraction, read_range, with_enough_positives
from daybreak.storage.uris import locate
from tests.encoded import row_ranges
from tests.support import write_config

DAYS = [date(2026, 3, 1) + timedelta(number) for number in range(5)]
CLUSTER = InlineCluster()


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return locate(tmp_path_factory.mktemp("timeline"))


def day_of(work, number, source="a", **columns):
    ids = [f"{number}{source[0]}{row}" for row in range(100)]
    return row_ranges(work, {"id": ids} | columns, DAYS[number], files=2, source=source)


@pytest.fixture(scope="module")
def days(work):
    return [day_of(work, number) for number in range(5)]


def ids(work, found):
    return [value for row_range in found for value in read_range(work, row_range, ["id"])["id"].to_pylist()]


def run(work, window, parent=None, **holdout):
    today = [row_range for row_range in window if row_range.day == max(each.day for each in window)]
    boundary = newest_fraction(CLUSTER, work, today, HoldoutConfig(**holdout))
    return split_rows(window, boundary, parent.lineage if parent else [])


def test_the_holdout_is_the_newest_fraction_of_the_day(work, days):
    split = run(work, days[0] + days[1])

    assert ids(work, split.holdout([])) == [f"1a{row}" for row in range(80, 100)]
    assert count_rows(CLUSTER, work, split.training) == 180


def test_without_times_the_seed_picks_the_holdout(work):
    day = day_of(work, 0, __time=[0] * 100)
    first, again, other = (set(ids(work, run(work, day, seed=seed).holdout([]))) for seed in (1, 1, 2))

    assert first == again != other
    assert len(first) == len(other) == 20


def test_rows_are_learnt_once_they_leave_the_holdout(work, days):
    second = run(work, days[0] + days[1], run(work, days[0]))

    assert ids(work, second.training) == [f"0a{row}" for row in range(80, 100)] + [f"1a{row}" for row in range(80)]


def test_a_late_file_is_learnt_by_the_next_run(work, days):
    second = run(work, days[0] + days[1], run(work, days[0]))
    third = run(work, days[0] + day_of(work, 0, "late") + days[1] + days[2], second)

    assert sorted(value for value in ids(work, third.training) if value[0] == "0") == sorted(
        f"0l{n}" for n in range(100)
    )


def test_a_wider_holdout_omits_what_the_champion_has_learnt(work, days):
    champion = run(work, days[0])

    assert ids(work, run(work, days[0], fraction=0.5).holdout(champion.lineage)) == ids(work, champion.holdout([]))


def test_a_corrected_file_is_not_taken_for_new_rows_to_judge_on(work, days):
    champion, corrected = run(work, days[0]), day_of(work, 0, "a, corrected")

    assert ids(work, untouched(corrected, champion.lineage)) == ids(work, champion.holdout([]))


def test_min_positives_extends_the_holdout_into_earlier_days(work, days):
    window, start = days[0] + days[1], Boundary(day=DAYS[1])

    def extended(wanted):
        return with_enough_positives(CLUSTER, work, window, start, HoldoutConfig(min_positives=wanted))

    assert extended(10) == start
    assert ids(work, split_rows(window, extended(60), []).holdout([]))[0] == "0a81"
    assert extended(101) is None


def test_the_window_ends_where_the_holdout_starts(tmp_path):
    keys = {"source": {"path": "{day}.csv"}, "label": "y", "features": {"numeric": ["x"]}}
    config = write_config(tmp_path, **keys, holdout={"days": 2}, train={"window_days": 3})

    assert earlier_days(DAYS[4], config.holdout, config.train.window_days) == DAYS[:4]


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.2, 0.6]), st.booleans()), min_size=5, max_size=5))
def test_on_any_timeline_no_row_is_learnt_twice_or_judged_after_being_learnt(work, days, timeline):
    champion, learnt = None, []
    for number, (fraction, is_promoted) in enumerate(timeline):
        split = run(work, [row_range for day in days[: number + 1] for row_range in day], champion, fraction=fraction)
        trained, holdout = ids(work, split.training), ids(work, split.holdout(champion.lineage if champion else []))

        assert len({*learnt, *trained, *holdout}) == len(learnt + trained + holdout) == 100 * (number + 1)
        if is_promoted:
            champion, learnt = split, learnt + trained
