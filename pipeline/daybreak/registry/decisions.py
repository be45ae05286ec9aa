"""What moves or steadies the champion. Each decision is recorded with who, when and why."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime

from daybreak.errors import PermanentError
from daybreak.registry.pointer import Event, Pointer, current_user
from daybreak.registry.store import Registry, require_kept
from daybreak.registry.versions import Outcome, Version, day_of_run
from daybreak.split.row_ranges import FIXED

CHOICES = 5
DECISION_ID = "DAYBREAK_DECISION_ID"
"""The variable by which a caller names its decision, so that it can safely ask again."""


def promote(
    registry: Registry, version: str, judged_under: Pointer, report: str | None = None, undoes: tuple[str, ...] = ()
) -> bool:
    """Make a stored version champion. False where the pointer has changed since it was judged."""

    def decide(pointer: Pointer) -> Event | None:
        if pointer.history != judged_under.history:
            return None
        days = _taken_back(pointer, version)
        reason = "It passed the gate."
        return Event(action="promote", version=version, days=days, undoes=undoes, report=report, reason=reason)

    return registry.change(decide).was_promoted(version)


def force(registry: Registry, version: Version, reason: str) -> Pointer:
    """Make a version champion whatever the gate said."""
    registry.verified(version)

    def decide(pointer: Pointer) -> Event | None:
        if pointer.champion == version.version:
            return None
        require_kept(pointer, version.version)
        return Event(
            action="force",
            version=version.version,
            days=_taken_back(pointer, version.version),
            undoes=version.undoes,
            reason=reason,
        )

    return registry.change(decide)


def rollback(registry: Registry, to: str | None, keep_days: bool, reason: str) -> Pointer:
    """Go back to the champion before this one, or to an earlier one. The days learnt since then are excluded."""

    def decide(pointer: Pointer) -> Event | None:
        earlier = pointer.earlier_champions
        if to is not None and to == pointer.champion:
            return None
        name = to or next(reversed(earlier), None)
        if name is None or name not in earlier:
            choices = f"choose from {', '.join(earlier[-CHOICES:])}" if earlier else "there is none"
            raise PermanentError(
                f"A rollback needs an earlier champion; {choices}. `daybreak promote --force` takes any version."
            )
        target = registry.version(name)
        registry.verified(target)
        undone = pointer.succession[pointer.succession.index(name) + 1 :]
        days = () if keep_days else _new_days(registry, undone, target)
        return Event(action="rollback", version=name, days=days, reason=reason)

    return _change_once(registry, decide)


def rollback_choices(registry: Registry, pointer: Pointer) -> dict[str, tuple[date, ...]]:
    """List the newest champions that a rollback can reach, each with the days that going back to it excludes."""
    line, choices = pointer.succession, {}
    for name in reversed(pointer.earlier_champions[-CHOICES:]):
        with suppress(PermanentError):  # a damaged version is no choice
            choices[name] = _new_days(registry, line[line.index(name) + 1 :], registry.version(name))
    return choices


def pin(registry: Registry, reason: str) -> Pointer:
    registry.find(None)
    return _change_once(registry, lambda pointer: None if pointer.pin else Event(action="pin", reason=reason))


def unpin(registry: Registry, reason: str) -> Pointer:
    return _change_once(registry, lambda pointer: Event(action="unpin", reason=reason) if pointer.pin else None)


def exclude(registry: Registry, day: date, reason: str) -> Pointer:
    def decide(pointer: Pointer) -> Event | None:
        earlier = pointer.exclusions.get(day)
        return None if earlier and not earlier.is_by_gate else Event(action="exclude", days=(day,), reason=reason)

    return _change_once(registry, decide)


def include(registry: Registry, day: date, fails_check: bool, reason: str) -> Pointer:
    def decide(pointer: Pointer) -> Event | None:
        champion = registry.champion(pointer)
        refusal, inclusion = champion and champion.rulings_or_lineage.refusal_of(day), pointer.inclusions.get(day)
        is_refused = refusal and (not inclusion or inclusion.id == refusal.despite)
        overrides = fails_check or bool(refusal and refusal.limits_id)
        if day in pointer.exclusions or is_refused or (overrides and day not in pointer.accepted_days):
            return Event(action="include", days=(day,), overrides_check=overrides, reason=reason)
        return None

    return _change_once(registry, decide)


def _change_once(registry: Registry, decide: Callable[[Pointer], Event | None]) -> Pointer:
    """Record a decision under its caller's id, if it has one, unless the history has that id already."""
    name = os.environ.get(DECISION_ID)

    def decide_once(pointer: Pointer) -> Event | None:
        if any(event.id == name for event in pointer.history):
            return None
        event = decide(pointer)
        return event.model_copy(update={"id": name}) if event and name else event

    return registry.change(decide_once)


def _taken_back(pointer: Pointer, version: str) -> tuple[date, ...]:
    """Take back the exclusion of a champion's own day, unless a person has excluded that day by name."""
    event = pointer.exclusions.get(day := day_of_run(version))
    return (day,) if event and (event.is_by_gate or event.action == "rollback") else ()


def _new_days(registry: Registry, undone: list[str], target: Version) -> tuple[date, ...]:
    """List the days that came after the target's. Older ones were in its holdout, on which it passed."""
    days = set(map(day_of_run, undone))
    for name in undone:
        with suppress(PermanentError):  # a damaged champion is a reason to roll back
            days.update(entry.day for entry in registry.version(name).lineage)
    is_fixed = any(entry.day == FIXED for entry in target.lineage)
    return () if is_fixed else tuple(sorted(day for day in days if day > target.day))


def approve(registry: Registry, version: Version, champion: str | None, reason: str) -> tuple[Pointer, str | None]:
    """Promote a held version, and return the pointer with why the approval is void, if it is.

    That is decided within the conditional write. It is recorded too, where it ends the version's wait: not for one
    that has been promoted, nor where only the wrong champion was named.
    """
    void = None

    def decide(pointer: Pointer) -> Event | None:
        nonlocal void
        if pointer.champion == version.version:
            return None
        outcome = registry.outcome(version.version)
        if void := why_void(registry, pointer, version, outcome, champion):
            if pointer.was_promoted(version.version):
                return None
            is_out_of_date = why_void(registry, pointer, version, outcome, pointer.champion)
            event = Event(action="void", candidate=version.version, reason=void)
            return _unless_repeated(pointer, event) if is_out_of_date else None
        registry.verified(version)
        action = "promote" if outcome.verdict.decision == "passed" else "force"
        taken_back = (version.day,) if version.day in pointer.exclusions else ()
        return Event(action=action, version=version.version, days=taken_back, undoes=version.undoes, reason=reason)

    return registry.change(decide), void


def decline(registry: Registry, version: str, reason: str, by: str | None = None) -> Pointer:
    """Record that a held version is not wanted. It can still be promoted by force."""

    def decide(pointer: Pointer) -> Event | None:
        if pointer.was_promoted(version):
            raise PermanentError(f"{version} has been promoted already. `daybreak rollback` undoes that.")
        event = Event(action="decline", candidate=version, reason=reason, by=by or current_user())
        return _unless_repeated(pointer, event)

    return registry.change(decide)


def expire(registry: Registry, version: str, by: str) -> Pointer:
    """Record that nobody has decided about a held version in time."""

    def decide(pointer: Pointer) -> Event | None:
        is_decided = any(version in (event.version, event.candidate) for event in pointer.history)
        return None if is_decided else Event(action="expire", candidate=version, reason="Nobody answered.", by=by)

    return registry.change(decide)


def decided_since(pointer: Pointer, action: str, day: date | None, moment: datetime) -> list[Event]:
    """List the decisions since this moment on the matter that an action is about: the champion, its pin, or a day."""

    def is_about_it(event: Event) -> bool:
        if action == "rollback":
            return event.version is not None
        return event.action in ("pin", "unpin") if action in ("pin", "unpin") else day in event.days

    return [event for event in pointer.history if event.at >= moment and is_about_it(event)]


def _unless_repeated(pointer: Pointer, answer: Event) -> Event | None:
    earlier = [(event.action, event.by) for event in pointer.history if event.candidate == answer.candidate]
    return None if earlier[-1:] == [(answer.action, answer.by)] else answer


def why_void(
    registry: Registry, pointer: Pointer, version: Version, outcome: Outcome, champion: str | None
) -> str | None:
    """Say why a version cannot be approved in place of this champion, if it cannot."""
    if pointer.champion != champion:
        return f"It was approved to replace {champion or 'no champion'}, and the champion is {pointer.champion}."
    if pointer.was_promoted(version.version):
        return "It has been promoted before, and rolled back."
    if outcome.champion != champion:
        return f"It was judged against {outcome.champion or 'no champion'}, and the champion is {champion}."
    if outcome.verdict.decision == "rejected":
        return "The gate has rejected it."
    if champion and registry.version(champion).day > version.day:
        return f"The champion, {champion}, is from a later day."
    newest = registry.newest_of(version.day)
    if newest.version != version.version and newest.created > version.created:
        return f"{version.day} has since been retrained, as {newest.version}."
    for day in sorted({version.day, *(log.day for log in version.logs)}):
        if (exclusion := pointer.exclusions.get(day)) and exclusion.data_id is None:
            return f"{exclusion.by} has excluded {day}, whose rows it used."
    return None
