"""What has become of each version since its verdict, and who decided that. Nothing here reads or writes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.versions import Outcome

FateName = Literal[
    "promoted", "rolled_back", "rejected", "held", "declined", "expired", "overtaken", "skipped", "dry_run"
]


class Fate(NamedTuple):
    status: FateName
    reason: str
    headline: str | None = None
    """Only where the version's stored report does not tell the whole truth."""


def fates(outcomes: Iterable[Outcome], pointer: Pointer) -> dict[str, Fate]:
    """Say what is true now of each of these versions."""
    statuses = pointer.shown_statuses()
    moves = {event.version: event for event in pointer.history if event.version}
    answers = {event.candidate: event for event in pointer.history if event.candidate}

    def fate(outcome: Outcome) -> Fate:
        name = outcome.version
        if statuses.get(name) == "rolled_back":
            return _undone(name, pointer)
        if name in statuses:
            return _promoted(moves[name], outcome)
        return _unpromoted(outcome, answers.get(name), pointer.champion)

    return {outcome.version: fate(outcome) for outcome in outcomes}


def describe(event: Event, deed: str) -> str:
    """Say who did something, when and why."""
    return f"{event.by} {deed} on {event.at:%Y-%m-%d at %H:%M} UTC{f': {event.reason}' if event.reason else '.'}"


def _promoted(move: Event, outcome: Outcome) -> Fate:
    if move.action == "rollback":
        return Fate("promoted", describe(move, "went back to it"), "Promoted, and gone back to")
    if move.report:
        return Fate("promoted", move.reason)
    deed, headline = ("approved it", "Approved") if outcome.status == "held" else ("promoted it", "Promoted")
    return Fate("promoted", describe(move, deed), f"{headline} by {move.by}")


def _undone(version: str, pointer: Pointer) -> Fate:
    """Find the move that took a version out of the line of champions."""
    moves = tuple(event for event in pointer.history if event.version)
    if version in pointer.succession:
        move = next(event for event in reversed(moves) if version in event.undoes)
    else:
        last = max(at for at, event in enumerate(moves) if event.version == version)
        ends = range(last + 1, len(moves))
        move = next(moves[at] for at in ends if version not in Pointer(history=moves[: at + 1]).succession)
    if version in move.undoes:
        reason = f"Later days showed a fault in what it had learnt, so {move.version} went on without it."
        return Fate("rolled_back", reason, "Left behind as a bad model")
    return Fate("rolled_back", describe(move, f"went back to {move.version}"), f"Rolled back by {move.by}")


def _unpromoted(outcome: Outcome, answer: Event | None, champion: str | None) -> Fate:
    reason = " ".join(outcome.reasons[:1])
    if outcome.is_dry_run:
        return Fate("dry_run", reason, "Dry run: the champion was left alone")
    if outcome.status != "held":
        return Fate("rejected" if outcome.status == "rejected" else "skipped", reason)
    if answer and answer.action == "decline":
        return Fate("declined", describe(answer, "declined it"), f"Declined by {answer.by}")
    if answer and answer.action == "void":
        return Fate("overtaken", describe(answer, "approved it in vain"), "Not promoted: the approval came too late")
    if outcome.champion != champion:
        reason = f"It was judged against {outcome.champion or 'no champion'}, and the champion is {champion}."
        return Fate("overtaken", reason, "Not promoted: the champion has changed")
    if answer:
        reason = f"Nobody had answered when the request expired, on {answer.at:%Y-%m-%d at %H:%M} UTC."
        return Fate("expired", reason, "Not promoted: the request expired")
    return Fate("held", reason)
