"""Where a run stands with the registry: whether it has ended, may go on, and what its champion had gained."""

from collections.abc import Sequence
from itertools import pairwise

from daybreak.config.root import Config
from daybreak.evaluation.metrics import Estimate
from daybreak.ingest.manifest import CleanDay
from daybreak.record import fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Outcome, Version
from daybreak.run.window import Window, describe_exclusion

DECLINE_PROMOTIONS = 90


def recorded(
    outcomes: Sequence[Outcome], pointer: Pointer, config: Config, today: CleanDay, may_promote: bool
) -> Outcome | None:
    """The result among a run's outcomes, if it has ended.

    It has not where a model passed and was not promoted, or where a collapse has yet to exclude the day.
    """
    promoted = [outcome for outcome in outcomes if pointer.was_promoted(outcome.version)]
    is_noted = is_ruled_on(today, pointer) or not may_promote
    declined = [
        outcome
        for outcome in outcomes
        if outcome.verdict.decision != "passed"
        and outcome.gate_id == fingerprint(config.gate)
        and (is_noted or not outcome.verdict.is_collapse)
    ]
    return next(iter(promoted or declined), None)


def is_ruled_on(clean: CleanDay, pointer: Pointer) -> bool:
    """Whether the gate has excluded these very rows before, or a person has decided about their day."""
    return any(
        clean.day in event.days and event.action != "promote" and event.data_id in (None, clean.manifest.data_id)
        for event in pointer.history
    )


def why_not(
    registry: Registry, pointer: Pointer, champion: Version | None, window: Window, parent: str | None
) -> str | None:
    """What stops the run. It is asked again before the pointer moves, as people decide while a model trains."""
    *earlier, today = window.days
    if (exclusion := pointer.exclusions.get(today.day)) and not exclusion.is_by_gate:
        return describe_exclusion(today.day, exclusion)
    if champion and champion.day > today.day:
        return f"The champion is from a later day, {champion.day}. The next run learns this day's rows."
    if parent and parent not in pointer.succession and not _descends(registry, champion, parent):
        return f"Its parent, {parent}, has been rolled back. The next run learns this day's rows."
    for clean in earlier:
        if pointer.exclusion_of(clean.day, clean.manifest.data_id):
            return f"{clean.day} was excluded while this run was using it. Run {today.day} again."
    return None


def earlier_gains(registry: Registry, pointer: Pointer, champion: str | None) -> list[Estimate]:
    """The AUC that each champion up to this one gained on the one before, since a person last forced one."""
    line = pointer.succession
    line = line[: line.index(champion) + 1][-DECLINE_PROMOTIONS - 1 :] if champion in line else []
    forced, gains = {event.version for event in pointer.history if event.action == "force"}, list[Estimate]()
    for (before, name), outcome in zip(pairwise(line), registry.outcomes_of(line[1:]), strict=True):
        gain = outcome.evaluation.difference("auc")
        gains = [*gains, gain] if gain and outcome.champion == before and name not in forced else []
    return gains


def _descends(registry: Registry, version: Version | None, ancestor: str) -> bool:
    while version and version.parent != ancestor:
        version = registry.version(version.parent) if version.parent else None
    return version is not None
