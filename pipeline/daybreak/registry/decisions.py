"""What a person may decide. Each decision is recorded with who, when and why."""

from datetime import date

from daybreak.errors import PermanentError
from daybreak.registry.pointer import GATE, Event, Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Version
from daybreak.timeline.portions import FIXED


def force(registry: Registry, version: Version, reason: str) -> Pointer:
    """Make a version champion whatever the gate said. A day that the gate took for bad is taken back with it."""
    registry.verified(version)

    def decide(pointer: Pointer) -> Event | None:
        if pointer.champion == version.version:
            return None
        exclusion = pointer.exclusions.get(version.day)
        days = (version.day,) if exclusion and exclusion.by == GATE else ()
        return Event(action="force", version=version.version, days=days, reason=reason)

    return registry.change(decide)


def rollback(registry: Registry, to: str | None, keep_days: bool, reason: str) -> Pointer:
    """Go back to the champion before this one, or to an earlier one. The days learnt since then are excluded."""

    def decide(pointer: Pointer) -> Event | None:
        earlier = pointer.succession[:-1]
        if to is not None and to == pointer.champion:
            return None
        name = to or next(reversed(earlier), None)
        if name is None or name not in earlier:
            choices = f"choose from {', '.join(earlier[-5:])}" if earlier else "there is none"
            raise PermanentError(
                f"A rollback needs an earlier champion; {choices}. `daybreak promote --force` takes any version."
            )
        target = registry.version(name)
        registry.verified(target)
        undone = pointer.succession[earlier.index(name) + 1 :]
        days = () if keep_days else _new_days([registry.version(each) for each in undone], target)
        return Event(action="rollback", version=name, days=days, reason=reason)

    return registry.change(decide)


def pin(registry: Registry, reason: str) -> Pointer:
    registry.find(None)
    return registry.change(lambda pointer: None if pointer.pin else Event(action="pin", reason=reason))


def unpin(registry: Registry, reason: str) -> Pointer:
    return registry.change(lambda pointer: Event(action="unpin", reason=reason) if pointer.pin else None)


def exclude(registry: Registry, day: date, reason: str) -> Pointer:
    def decide(pointer: Pointer) -> Event | None:
        standing = pointer.exclusions.get(day)
        return None if standing and standing.by != GATE else Event(action="exclude", days=(day,), reason=reason)

    return registry.change(decide)


def include(registry: Registry, day: date, fails_check: bool, reason: str) -> Pointer:
    def decide(pointer: Pointer) -> Event | None:
        if day in pointer.exclusions or (fails_check and day not in pointer.accepted_days):
            return Event(action="include", days=(day,), overrides_check=fails_check, reason=reason)
        return None

    return registry.change(decide)


def _new_days(undone: list[Version], target: Version) -> tuple[date, ...]:
    """The days that came after the target's. Older ones were in its holdout, on which it passed."""
    days = {day for version in undone for day in (version.day, *(entry.day for entry in version.lineage))}
    is_fixed = any(entry.day == FIXED for entry in target.lineage)
    return () if is_fixed else tuple(sorted(day for day in days if day > target.day))
