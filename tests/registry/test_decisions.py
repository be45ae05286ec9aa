from datetime import UTC, datetime

import pytest

from daybreak.errors import PermanentError
from daybreak.registry import decisions
from daybreak.registry.pointer import GATE, Event
from tests.registry.stores import Faulty, meets, promoted
from tests.runs import day

pytestmark = pytest.mark.parametrize("registry", ["folder"], indirect=True)


def test_each_decision_records_who_when_and_why(registry, tmp_path, monkeypatch):
    first, second = promoted(registry, tmp_path, 1, 2)
    monkeypatch.setenv("DAYBREAK_USER", "ada")
    started = datetime.now(UTC)
    decisions.pin(registry, "pin")
    decisions.unpin(registry, "unpin")
    decisions.exclude(registry, day(9), "exclude")
    decisions.include(registry, day(9), fails_check=False, reason="include")
    assert decisions.rollback(registry, None, keep_days=False, reason="rollback").champion == first
    pointer = decisions.force(registry, registry.version(second), "force")

    assert [(event.by, event.reason) for event in pointer.history[2:]] == [
        ("ada", action) for action in ("pin", "unpin", "exclude", "include", "rollback", "force")
    ]
    assert all(event.at >= started and event.action == event.reason for event in pointer.history[2:])
    assert (pointer.champion, pointer.pin, pointer.exclusions) == (second, None, {})


def test_a_decision_with_an_id_is_made_once_whatever_has_happened_since(registry, tmp_path, monkeypatch):
    promoted(registry, tmp_path, 1, 2, 3)
    asked = {
        "rollback": lambda: decisions.rollback(registry, None, True, ""),
        "pin": lambda: decisions.pin(registry, ""),
        "unpin": lambda: decisions.unpin(registry, ""),
        "exclude": lambda: decisions.exclude(registry, day(9), ""),
        "include": lambda: decisions.include(registry, day(9), False, ""),
    }

    for name in [*asked, *asked]:
        monkeypatch.setenv(decisions.DECISION_ID, name)
        history = asked[name]().history

    assert [(event.action, event.id) for event in history[3:]] == [(name, name) for name in asked]


@pytest.mark.parametrize(("keep_days", "excluded"), [(False, [day(2), day(3), day(4)]), (True, [])])
def test_a_rollback_excludes_every_day_learnt_since(registry, tmp_path, keep_days, excluded):
    first, *_ = promoted(registry, tmp_path, 1, 2, 4)
    pointer = decisions.rollback(registry, first, keep_days, "")

    assert (pointer.succession, sorted(pointer.exclusions)) == ([first], excluded)
    with pytest.raises(PermanentError, match="there is none"):
        decisions.rollback(registry, None, keep_days, "")


@pytest.mark.parametrize("fault", ["lost reply", "lost reply, then 412", "409", "error"])
def test_a_rollback_whose_write_meets_a_fault_goes_back_once(registry, tmp_path, fault):
    _, second, _ = promoted(registry, tmp_path, 1, 2, 3)
    with Faulty(registry.root).installed() as counted:
        decisions.rollback(registry, None, keep_days=True, reason="")
    promoted(registry, tmp_path, 4)
    at = [each for each in counted.calls if meets(fault, each[0])].index(("write_if", "champion.json"))
    with Faulty(registry.root, fault, at).installed():
        decisions.rollback(registry, None, keep_days=True, reason="")

    assert registry.pointer().champion == second


def test_a_damaged_champion_can_be_rolled_back_and_cannot_be_returned_to(registry, tmp_path):
    first, second, third = promoted(registry, tmp_path, 1, 2, 3)
    (registry.folder(third) / "version.json").write(b"{")
    (registry.folder(second) / "checkpoint/state").delete()

    with pytest.raises(PermanentError, match="missing or damaged"):
        decisions.rollback(registry, None, keep_days=False, reason="")
    assert sorted(decisions.rollback(registry, first, keep_days=False, reason="").exclusions) == [day(2), day(3)]


def test_a_promotion_takes_back_a_day_that_the_gate_excluded(registry, tmp_path):
    registry.change(lambda _: Event(action="exclude", days=(day(1),), data_id="broken", by=GATE))
    promoted(registry, tmp_path, 1)

    assert registry.pointer().exclusions == {}


def test_a_version_that_gc_has_disowned_cannot_become_champion_though_its_files_remain(registry, tmp_path):
    first, _ = promoted(registry, tmp_path, 1, 2)
    registry.change(lambda _: Event(action="gc", removed=(first,)))

    with pytest.raises(PermanentError, match="has removed"):
        decisions.force(registry, registry.version(first), "")
    with pytest.raises(PermanentError, match="there is none"):
        decisions.rollback(registry, None, keep_days=False, reason="")
