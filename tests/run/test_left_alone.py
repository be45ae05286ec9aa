"""No ordinary event ships a bad model or stops the loop for good. Checks and gate have their default settings.

Each story runs with the quick kind of model, and as a `full` test with the default network on Spark.
"""

import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from daybreak.errors import TransientError
from daybreak.registry import decisions
from daybreak.run.garbage_collection import collect_garbage
from daybreak.run.pages import history_page
from tests.drill.site import UNCHECKED, Site
from tests.drill.world import Conditions, World
from tests.runs import day

SETTLED = 4
"""The days that have been run when a story starts."""


@pytest.fixture(scope="module", params=["quick", pytest.param("network", marks=[pytest.mark.slow, pytest.mark.full])])
def settled(request, tmp_path_factory):
    is_real = request.param == "network"
    site = Site(tmp_path_factory.mktemp("settled"), **({"model": {}} if is_real else {}))
    site.cluster = request.getfixturevalue("cluster") if is_real else None
    site.results = [site.live(number, cluster=site.cluster) for number in range(1, SETTLED + 1)]
    assert site.results[-1].status == "promoted"
    return site


@pytest.fixture
def site(settled, tmp_path):
    copy = Site(shutil.copytree(settled.folder, tmp_path / "site"))
    copy.run, copy.champion = partial(copy.run, cluster=settled.cluster), settled.results[-1].version
    return copy


def statuses(site, numbers, **conditions):
    site.results = [site.live(number, conditions=Conditions(**conditions)) for number in numbers]
    return [result.status for result in site.results]


@pytest.mark.parametrize(
    ("fault", "words"), [("leak", "'page' gives the label away"), ("lost clicks", "max_rate_jump")]
)
def test_a_faulty_day_is_stopped_and_never_learnt(site, fault, words):
    bad, following = site.live(5, fault=fault), site.live(6)

    assert (bad.status, following.status, following.parent) == ("bad_data", "promoted", site.champion)
    assert words in " ".join(bad.reasons)
    assert site.learnt() == {1, 2, 3, 4, 6}


def test_a_rate_that_follows_the_mix_of_rows_is_no_fault(site):
    assert site.live(5, conditions=Conditions(phone_share=0.15), until="check").status == "passed"


def test_a_champion_that_learnt_a_leak_is_left_behind_by_the_next_run(site):
    leaky, following = site.live(5, *UNCHECKED, fault="leak"), site.live(6)

    assert (leaky.status, leaky.metrics.auc > 0.9) == ("promoted", True)
    assert (following.status, following.parent) == ("promoted", site.champion)
    assert f"{leaky.version} is a bad model" in " ".join(following.notes)
    assert site.run(6) == following
    assert site.live(7, until="encode").trained < 1.3 * following.rows.kept
    assert b"Leaves behind" in history_page(site.registry, site.work)
    assert decisions.rollback(site.registry, None, keep_days=True, reason="").champion == site.champion


def test_a_leak_among_sound_days_is_left_behind_and_they_are_kept(site):
    for number in range(5, 9):
        site.deliver(number)
    leaky, following = site.live(9, *UNCHECKED, fault="leak"), site.live(10)

    assert (leaky.status, "as after a leak" in " ".join(following.notes)) == ("promoted", True)
    assert (following.parent, site.learnt()) == (site.champion, {*range(1, 9), 10})


def test_a_stopped_day_that_got_in_with_a_leak_is_left_behind_too(site):
    site.deliver(5, fault="leak until evening")
    site.live(6)
    for number in range(7, 15):
        site.deliver(number)
    leaky, following = site.live(15, *UNCHECKED, fault="leak"), site.live(16)

    assert (leaky.status, "as after a leak" in " ".join(following.notes)) == ("promoted", True)
    assert site.learnt() == {*range(1, 17)} - {5, 15}


def test_a_leak_stays_behind_when_a_day_is_repeated_after_gc(site):
    for number in (*range(5, 9), *range(10, 16)):
        site.deliver(number)
    site.live(9, *UNCHECKED, fault="leak")
    site.live(16)
    collect_garbage(site.config(), dry_run=False)
    site.write(16, site.world.table(16).slice(5))

    assert (site.run(16).status, site.learnt()) == ("promoted", {*range(1, 17)} - {9})


@pytest.mark.parametrize("is_rerun", [True, False])
def test_rows_that_replace_a_leak_are_not_blamed_for_it(site, is_rerun):
    site.live(5, *UNCHECKED, fault="leak")
    site.deliver(5)
    parent = site.run(5).version if is_rerun else site.champion

    assert (site.live(6).parent, site.learnt()) == (parent, {1, 2, 3, 4, 5, 6})


def test_a_leak_that_outlasts_the_recent_champions_is_left_behind_whole(site):
    for number in (5, 6, 7, 8):
        site.live(number, *UNCHECKED, fault="leak")

    assert (site.live(9).parent, site.learnt()) == (site.champion, {1, 2, 3, 4, 9})


def test_a_fall_of_traffic_does_not_shield_a_bad_champion(site):
    site.live(5, *UNCHECKED, fault="leak")

    assert statuses(site, [6, 7, 8], volume=0.35)[-1] == "promoted"
    assert site.learnt() == {1, 2, 3, 4, 6, 7, 8}


def test_first_champions_that_learnt_a_leak_are_all_left_behind(tmp_path):
    site = Site(tmp_path)
    site.live(1, fault="leak"), site.live(2, fault="leak")

    assert (site.live(3).status, site.learnt()) == ("promoted", {3})


def test_a_first_run_with_days_to_go_by_notices_lost_clicks(tmp_path):
    site = Site(tmp_path)
    for number in (2, 3, 4):
        site.deliver(number)

    assert "max_rate_jump" in site.live(5, fault="lost clicks").reasons[0]


def test_a_person_can_take_back_a_day_that_the_second_look_has_refused(site):
    site.live(5, *UNCHECKED, fault="leak"), site.live(6)
    without = site.live(7, until="encode").trained
    decisions.include(site.registry, day(5), fails_check=False, reason="")
    site.accept(5)

    assert site.run(7, until="encode").trained > 1.5 * without


def test_rows_that_spoil_two_models_in_a_row_are_left_out(site):
    results = [site.live(5, *UNCHECKED, fault="leak until evening"), *(site.live(at, *UNCHECKED) for at in (6, 7))]

    assert results[0].status == "rejected"
    assert results[-1].status == "promoted"
    assert 5 not in site.learnt()


def test_a_bad_day_that_had_no_run_of_its_own_is_not_learnt(site):
    site.deliver(5, fault="shuffled labels")

    assert site.live(6).status == "promoted"
    assert site.learnt() == {1, 2, 3, 4, 6}


@pytest.mark.parametrize("change", [{"volume": 0.42}, {"item_prefix": "sku"}], ids=["volume", "ids"])
def test_three_days_that_agree_are_the_new_normal_and_the_old_one_may_return(site, change):
    assert statuses(site, [5, 6, 7], **change) == ["bad_data", "bad_data", "promoted"]
    assert "are the new normal" in " ".join(site.results[-1].notes)
    assert site.learnt() >= {5, 6, 7}
    assert b"bad data" not in history_page(site.registry, site.work).partition(b"<h2>Runs")[2]
    assert site.live(8, conditions=Conditions(**change), until="check").status == "passed"
    assert site.live(9, until="check").status == "passed"


def test_days_that_have_become_too_small_to_judge_by_get_a_larger_holdout(site):
    assert statuses(site, [5, 6, 7], volume=0.2) == ["bad_data", "bad_data", "promoted"]
    assert site.results[-1].rows.holdout > 0.22 * site.results[-1].rows.kept


def test_a_small_day_is_judged_at_once_unless_its_holdout_has_been_sized_by_hand(site):
    small, any_size = Conditions(volume=0.2), "check.min_volume_ratio=off"
    by_hand = site.live(5, any_size, "holdout={fraction: 0.2, seed: 1}", conditions=small)
    grown = site.run(5, any_size, "gate.min_positives=49")

    assert by_hand.status == "held"
    assert site.registry.version(grown.version).evaluation.positives == 50
    assert site.live(6, any_size, conditions=Conditions(volume=0.05)).status == "held"


def test_days_too_small_to_compare_with_pass_their_like_and_no_faulty_full_day(site):
    for number in (5, 6, 7):
        site.deliver(number, Conditions(volume=0.1))

    assert site.live(8, conditions=Conditions(volume=0.1), until="check").status == "passed"
    assert site.live(9, fault="leak").status == "bad_data"
    assert site.live(10, until="check").status == "passed"
    assert site.live(11, fault="leak").status == "bad_data"


def test_a_change_can_last_longer_than_the_window(site):
    for number in (5, 6):
        site.deliver(number, Conditions(volume=0.42))

    assert site.live(7, "train.window_days=1", conditions=Conditions(volume=0.42)).status == "promoted"
    assert site.learnt() == {1, 2, 3, 4, 6, 7}


def test_a_lasting_change_of_the_label_is_held_until_one_approval(site):
    assert statuses(site, [5, 6, 7], rate=0.6) == ["bad_data", "bad_data", "held"]
    site.approve(site.results[-1])

    assert site.learnt() >= {5, 6, 7}
    assert statuses(site, [8], rate=0.6) == ["promoted"]
    assert statuses(site, [9]) == ["bad_data"]


def test_a_day_that_loses_clicks_during_a_rise_does_not_pass_for_a_return(site):
    assert statuses(site, [5, 6], rate=1.6) == ["bad_data"] * 2
    lost = site.live(7, conditions=Conditions(rate=1.6), fault="lost clicks")
    assert (lost.status, "only once a later day passes" in " ".join(lost.notes)) == ("bad_data", True)
    site.approve(site.live(8, conditions=Conditions(rate=1.6)))

    assert site.learnt() == {1, 2, 3, 4, 5, 6, 8}
    judged_again = site.live(9, "check.max_drift=0.5", conditions=Conditions(rate=1.6), until="check")
    assert f"{day(7)} is left out" in " ".join(judged_again.notes)


def test_two_days_at_the_old_rate_end_a_rise_and_are_both_learnt(site):
    for number in (5, 6):
        site.deliver(number, Conditions(rate=1.6))

    assert statuses(site, [7, 8]) == ["bad_data", "promoted"]
    assert site.learnt() == {1, 2, 3, 4, 7, 8}


def test_a_faulty_day_after_the_end_of_a_rise_costs_no_sound_one(site):
    for number in (5, 6):
        site.deliver(number, Conditions(rate=1.6))
    site.deliver(7)
    site.deliver(8, fault="dead feature")
    site.live(9)

    assert site.learnt() == {1, 2, 3, 4, 7, 9}


def test_an_accepted_day_ends_a_rise_at_once(site):
    for number in (5, 6):
        site.deliver(number, Conditions(rate=1.6))
    site.accept(7)

    assert all(finding.passed for finding in site.live(7, until="check").findings)


def with_ads(site, number, weight=0.0):
    """Give each row an `ad`, of twenty that last only that day. With a `weight`, clicks favour half of them."""
    rows, random = site.world.table(number), np.random.default_rng(number)
    is_favoured = random.random(len(rows)) < 0.5 + weight * (np.asarray(rows["click"]) - 0.2)
    site.write(
        number, rows.append_column("ad", pa.array(20 * number + 10 * is_favoured + random.integers(10, size=len(rows))))
    )


ADS = "features.categorical=[user,item,campaign,device,page,ad]"


def test_a_few_ids_that_are_replaced_each_midnight_become_normal(site):
    for number in range(5, 10):
        with_ads(site, number)

    found = [site.run(number, ADS, until="check").status for number in range(5, 10)]

    assert found == ["passed", "bad_data", "bad_data", "passed", "passed"]


def test_a_new_feature_whose_ids_last_a_day_is_no_leak(site):
    for number in (5, 6, 7):
        with_ads(site, number, weight=0.55)
        if (result := site.run(number, ADS, "check.ignore_features=[ad]")).status == "held":
            site.approve(result)

    assert site.learnt() == set(range(1, 8))


def test_the_approval_of_a_rise_leaves_behind_a_day_that_hid_its_start(site):
    assert site.live(5, conditions=Conditions(rate=1.75), fault="lost clicks").status == "promoted"
    for number in (6, 7, 8):
        site.deliver(number, Conditions(rate=1.75))
    site.approve(held := site.run(8))

    assert (held.parent, site.learnt()) == (site.champion, {1, 2, 3, 4, 6, 7, 8})


def test_excluding_every_day_of_an_approved_change_brings_back_the_old_baseline(site):
    for number in (5, 6, 7):
        site.deliver(number, Conditions(rate=0.6))
    site.approve(site.run(7))
    for number in (5, 6, 7):
        decisions.exclude(site.registry, day(number), reason="")

    assert site.live(8, conditions=Conditions(rate=0.6)).status == "bad_data"
    assert site.live(9, until="check").status == "passed"


def test_a_change_of_the_label_that_ends_unapproved_was_a_fault(site):
    for number in (5, 6, 7):
        site.deliver(number, fault="lost clicks")

    assert site.live(8).status == "promoted"
    assert site.learnt() == {1, 2, 3, 4, 8}


def test_a_fall_of_traffic_does_not_take_in_a_weekend_that_lost_clicks(tmp_path):
    site = Site(tmp_path, World(11))
    for number in range(1, 11):
        site.deliver(number, Conditions(volume=0.4 if number > 8 else 1), "lost clicks" if 6 <= number <= 8 else None)

    assert site.live(11, conditions=Conditions(volume=0.4)).status == "promoted"
    assert site.learnt() == {1, 2, 3, 4, 5, 9, 10, 11}


def test_the_day_after_an_accepted_black_friday_passes(site):
    assert statuses(site, [5], volume=6, rate=1.6) == ["bad_data"]
    site.accept(5)

    assert [site.run(5).status, site.live(6).status] == ["promoted", "promoted"]
    assert 5 in site.learnt()


def test_ids_may_turn_over_during_a_gap_in_the_logs(site):
    assert site.live(10).status == "promoted"


def test_late_logs_clear_the_failures_that_their_absence_caused(site):
    for number in range(5, 11):
        site.deliver(number, Conditions(price_unit=1.4 ** (number - 4)))
    late = [site.folder / f"logs/{day(number)}" for number in range(5, 10)]
    moved = [folder.rename(site.folder / folder.name) for folder in late]
    assert site.run(10).status == "bad_data"
    for folder, place in zip(moved, late, strict=True):
        folder.rename(place)

    assert site.run(10, until="check").status == "passed"


def test_losing_the_workdir_does_not_make_an_old_bad_day_the_baseline(site):
    short = "train.window_days=2"
    assert site.live(5, short, fault="delivered twice").status == "bad_data"
    assert site.live(6, short).status == "promoted"
    before = site.live(7, short, until="check")
    site.delete_workdir()

    assert site.run(7, short, until="check") == before
    assert site.run(7, short).status == "promoted"
    assert 5 not in site.learnt()


def test_a_run_says_which_days_it_will_never_learn_and_how_to_take_them_in(site):
    for number in (5, 6, 7):
        site.deliver(number)
    short = "train.window_days=1"
    remedy = f"`daybreak run CONFIG --day {day(8)} --set train.window_days="
    notes, old = " ".join(site.live(8, short).notes), site.run(5, short)

    assert f"No run will learn {day(5)} to {day(6)}" in notes
    assert f"{remedy}4`" in notes
    assert (old.status, f"{remedy}3`" in old.reasons[0]) == ("skipped", True)
    assert site.run(8, "train.window_days=4").status == "promoted"
    assert site.learnt() == set(range(1, 9))


def test_every_record_in_the_workdir_may_be_empty(site):
    site.live(5, until="validate")
    (site.work / "running/crashed.json").write(b"")
    for file in site.work.path.rglob("*.json"):
        file.write_bytes(b"")
    collect_garbage(site.config(), dry_run=False)

    assert site.run(5, goes_on=True).status == "promoted"


def test_clean_rows_that_are_damaged_are_converted_again(site):
    site.live(5, until="check")
    for file in site.work.path.glob(f"clean/{day(4)}/**/*.parquet"):
        file.write_bytes(b"")

    assert site.run(5).status == "promoted"


def test_a_damaged_earlier_champion_stops_no_run(site):
    short = "train.window_days=1"
    first, second = site.live(5, short), site.live(6, short)
    (site.registry.folder(first.version) / "version.json").write(b"")

    assert site.live(7, short, until="encode").parent == second.version


def test_a_damaged_outcome_spoils_only_its_own_version(site):
    (site.registry.root / f"outcomes/{site.champion}.json").write(b"")

    assert site.live(5).status == "promoted"
    assert len(site.registry.outcomes()) == SETTLED
    assert b"Next day" in history_page(site.registry, site.work)


@pytest.mark.parametrize("remedy", ["gc", "rollback"])
def test_gc_and_rollback_work_on_a_full_disk(site, remedy):
    site.deliver(5)
    with site.full_disk():
        with pytest.raises(TransientError, match="no space left"):
            site.run(5)
        if remedy == "gc":
            freed = collect_garbage(site.config("gc.keep_days=1", "gc.keep_champions=1"), dry_run=False)
            assert (len(freed.versions), freed.bytes > 0) == (1, True)
        else:
            assert decisions.rollback(site.registry, None, keep_days=False, reason="").champion != site.champion
