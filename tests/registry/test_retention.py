from functools import reduce

import pytest

from daybreak.config.operations import GcConfig
from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.retention import expired_versions, is_overdue
from tests.runs import day


def name(number):
    return f"{day(number)}-abc"


def expired(champions, days=20, in_use=(), **policy):
    """A version each day, which continues from the champion of the time."""
    parents = {name(at): next((name(each) for each in champions[::-1] if each < at), None) for at in range(1, days + 1)}
    pointer = reduce(Pointer.after, (Event(action="promote", version=name(each)) for each in champions), Pointer())
    found = expired_versions(parents, pointer, [name(each) for each in in_use], GcConfig(**policy))
    return [number for number in range(1, days + 1) if name(number) in found]


def test_rollback_targets_stay_with_the_parent_that_a_repeat_of_the_oldest_needs():
    assert expired(range(1, 21), keep_champions=3, keep_days=1) == list(range(1, 16))


def test_an_old_champion_stays_and_so_do_recent_models_that_were_declined():
    assert expired([1, 2, 3, 4], keep_champions=1, keep_days=3) == [1, *range(5, 18)]


@pytest.mark.parametrize(("last", "gone"), [(5, []), (7, [1, 2]), (8, [1, 2, 3, 4])])
def test_a_bad_champion_takes_no_rollback_targets_place_and_stays_as_long_as_the_one_that_undid_it(last, gone):
    parents = {name(1): None} | {name(each): name(3 if each == 5 else each - 1) for each in range(2, last + 1)}
    events = [Event(action="promote", version=each, undoes=[name(4)] * (each == name(5))) for each in parents]

    found = expired_versions(parents, Pointer(history=events), [], GcConfig(keep_champions=2, keep_days=1))

    assert found == list(map(name, gone))


def test_a_version_in_use_stays():
    assert expired([], days=4, in_use=[2], keep_days=1) == [1, 3]


def test_an_empty_registry_has_nothing_to_remove():
    assert expired([], days=0) == []


def test_a_rollback_reaches_no_champion_whose_files_are_gone():
    promotions = [Event(action="promote", version=name) for name in "abc"]
    pointer = Pointer(champion="c", history=(*promotions, Event(action="gc", removed=("b",))))

    assert pointer.earlier_champions == ["a"]


@pytest.mark.parametrize(("days", "is_removed", "expected"), [(14, False, False), (16, False, True), (16, True, False)])
def test_gc_is_overdue_once_it_has_been_left_undone_for_a_week(days, is_removed, expected):
    names = [f"2026-03-{number:02}-abc" for number in range(1, days + 1)]
    events = [Event(action="promote", version=name) for name in names]
    events += [Event(action="gc", removed=names[:8])] * is_removed

    assert is_overdue(names, Pointer(history=events), GcConfig()) == expected
