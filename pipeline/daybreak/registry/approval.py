"""A person's approval. It is for one candidate against one champion, and void once either has been replaced."""

from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Outcome, Version


def approve(registry: Registry, version: Version, champion: str | None, reason: str) -> tuple[Pointer, str | None]:
    """The pointer afterwards; and why the approval is void, if it is. That is decided within the conditional write."""
    void = None

    def decide(pointer: Pointer) -> Event | None:
        nonlocal void
        if pointer.champion == version.version:
            return None
        outcome = registry.outcome(version.version)
        if void := _why_void(registry, pointer, version, outcome, champion):
            return None
        registry.verified(version)
        action = "promote" if outcome.verdict.decision == "passed" else "force"
        taken_back = (version.day,) if version.day in pointer.exclusions else ()
        return Event(action=action, version=version.version, days=taken_back, reason=reason)

    return registry.change(decide), void


def _why_void(
    registry: Registry, pointer: Pointer, version: Version, outcome: Outcome, champion: str | None
) -> str | None:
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
    if newest.version != version.version:
        return f"{version.day} has since been retrained, as {newest.version}."
    for day in sorted({version.day, *(log.day for log in version.logs)}):
        if (exclusion := pointer.exclusions.get(day)) and exclusion.data_id is None:
            return f"{exclusion.by} has excluded {day}, whose rows it used."
    return None
