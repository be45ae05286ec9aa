"""A run's state in the registry: whether it has ended, whether it may go on, and what its champion had gained."""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import Literal

from daybreak.config.gate import GateConfig
from daybreak.evaluation.gate import Verdict
from daybreak.evaluation.metrics import Comparison, Estimate
from daybreak.ingest.manifest import DayReference
from daybreak.record import fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Outcome, Version
from daybreak.run.planning import ancestry
from daybreak.run.window import describe_exclusion, describe_lost

DECLINE_PROMOTIONS = 90


Mode = Literal["promote", "propose", "dry_run"]
"""What becomes of a model that passes: it is promoted, held for approval, or only stored."""


def excludes_its_day(verdict: Verdict, mode: Mode) -> bool:
    """Tell whether a verdict condemns the day's rows. Where a person is to be asked, that waits for them."""
    return verdict.is_collapse and (mode == "promote" or (mode == "propose" and verdict.decision == "rejected"))


def final_outcome(
    outcomes: Sequence[Outcome], pointer: Pointer, gate: GateConfig, today: DayReference, mode: Mode
) -> Outcome | None:
    """Pick the outcome with which a run has ended, if it has.

    It has not where a model passed and was not promoted, or where a collapse has yet to exclude the day.
    """
    promoted = [outcome for outcome in outcomes if pointer.was_promoted(outcome.version)]
    declined = [
        outcome
        for outcome in outcomes
        if outcome.verdict.decision != "passed"
        and outcome.gate_id == fingerprint(gate)
        and (mode == "dry_run" or not outcome.is_dry_run)
        and (is_ruled_on(today, pointer) or not excludes_its_day(outcome.verdict, mode))
    ]
    return next(iter(promoted or declined), None)


def is_ruled_on(today: DayReference, pointer: Pointer) -> bool:
    """Tell whether the gate has excluded these very rows before, or a person has decided about their day."""
    return any(
        today.day in event.days and event.action != "promote" and event.data_id in (None, today.data_id)
        for event in pointer.history
    )


def why_stopped(
    registry: Registry,
    pointer: Pointer,
    champion: Version | None,
    days: Sequence[DayReference],
    parent: str | None,
    reach: int,
) -> str | None:
    """Say what stops a run. It is asked again before the pointer moves, as people decide while a model trains.

    `reach` is how many days before its own a run learns from.
    """
    *earlier, today = days
    if (exclusion := pointer.exclusions.get(today.day)) and not exclusion.is_by_gate:
        return describe_exclusion(today.day, exclusion)
    if champion and champion.day > today.day:
        return f"The champion is from a later day, {champion.day}. {_fate_of(today.day, champion, reach)}"
    if (
        parent
        and parent not in pointer.succession
        and all(each.parent != parent for each in ancestry(registry, champion))
    ):
        return f"Its parent, {parent}, has been rolled back. The next run learns this day's rows."
    for each in earlier:
        if pointer.exclusion_of(each.day, each.data_id):
            return f"{each.day} was excluded while this run was using it. Run {today.day} again."
    return None


def _fate_of(day: date, champion: Version, reach: int) -> str:
    """Say what becomes of the rows of a day before the champion's."""
    age = (champion.day - day).days
    if age < reach:
        return "The next run learns those of this day's rows that are new and sound."
    if any(entry.day == day for entry in champion.lineage):
        return "It has learnt this day."
    return describe_lost([day], champion.day, age)


def earlier_gains(
    registry: Registry, pointer: Pointer, champion: str | None, today: Comparison
) -> dict[str, list[Estimate]]:
    """List, for each of today's tasks, the ranking that each champion up to this one gained on the one before.

    The lists start where a person last forced a model.
    """
    line = pointer.succession
    line = line[: line.index(champion) + 1][-DECLINE_PROMOTIONS - 1 :] if champion in line else []
    forced, gains = {event.version for event in pointer.history if event.action == "force"}, dict[str, list[Estimate]]()
    outcomes = {outcome.version: outcome for outcome in registry.outcomes_of(line[1:]) if outcome.version not in forced}
    for before, name in pairwise(line):
        outcome = outcomes.get(name)
        found = today.counterparts(outcome.evaluation) if outcome and outcome.champion == before else {}
        steps = {task: each.difference(each.metrics.ranking.name) for task, each in found.items()}
        gains = {task: [*gains.get(task, []), step] for task, step in steps.items() if step}
    return gains
