"""The promote stage: store the judged candidate as a version, and move the pointer if it has passed."""

from datetime import UTC, datetime
from importlib import metadata

from daybreak.flow.candidate import Candidate
from daybreak.flow.judging import Judgement
from daybreak.record import fingerprint
from daybreak.registry.pointer import GATE, Event, Pointer
from daybreak.registry.versions import Outcome, Status, Version
from daybreak.storage.artifacts import copy_file


def settle(candidate: Candidate, judgement: Judgement, pointer: Pointer, may_promote: bool) -> Outcome | None:
    """None where the pointer has changed since `pointer`, so that the candidate must be judged again.

    The outcome is recorded after an exclusion and before a promotion: killed in between, a retry does the rest.
    """
    registry, verdict = candidate.registry, judgement.verdict
    version = _version(candidate, judgement)
    registry.store(version, candidate.model_folder)
    if verdict.is_collapse and may_promote:
        registry.change(lambda current: _exclusion(candidate, judgement, current))
    outcome = _outcome(candidate, judgement, *_standing(judgement, pointer, may_promote))
    if not (registry.root / outcome.report).exists():
        copy_file(candidate.folder / judgement.report, registry.root / outcome.report)
    registry.record(outcome)
    if verdict.decision != "passed" or pointer.pin or not may_promote:
        return outcome
    registry.verified(version)

    def promotion(current: Pointer) -> Event | None:
        is_as_judged = current.history == pointer.history
        return Event(action="promote", version=version.version, reason="It passed the gate.") if is_as_judged else None

    return outcome if registry.change(promotion).was_promoted(version.version) else None


def _standing(judgement: Judgement, pointer: Pointer, may_promote: bool) -> tuple[Status, list[str]]:
    """What the status is as long as the version is not promoted."""
    verdict = judgement.verdict
    if verdict.decision != "passed":
        return verdict.decision, verdict.reasons
    if pointer.pin and may_promote:
        return "held", [
            f"It passed the gate, but {pointer.pin.by} has pinned the champion. `daybreak unpin` ends that."
        ]
    return "skipped", ["It passed the gate, and has not been promoted.", *verdict.reasons]


def _exclusion(candidate: Candidate, judgement: Judgement, pointer: Pointer) -> Event | None:
    """Once for the same rows, and never against a person's word."""
    day, data_id = candidate.today.day, candidate.today.manifest.data_id
    if any(day in event.days and event.data_id in (None, data_id) for event in pointer.history):
        return None
    reason = judgement.verdict.reasons[0].partition(", which")[0]
    return Event(action="exclude", days=(day,), data_id=data_id, by=GATE, reason=reason)


def _version(candidate: Candidate, judgement: Judgement) -> Version:
    config, plan = candidate.config, candidate.plan
    return Version(
        version=candidate.version,
        day=candidate.today.day,
        created=datetime.now(UTC),
        package_version=metadata.version("daybreak"),
        parent=plan.parent,
        config=config.without_secrets(),
        model=config.model,
        optimizer=config.train.optimizer,
        meaning=candidate.meaning,
        lineage=plan.split.lineage,
        logs=plan.logs,
        evaluation=judgement.evaluation,
        files=candidate.training.files,
    )


def _outcome(candidate: Candidate, judgement: Judgement, status: Status, reasons: list[str]) -> Outcome:
    return Outcome(
        version=candidate.version,
        day=candidate.today.day,
        status=status,
        reasons=reasons,
        champion=judgement.champion,
        gate_id=fingerprint(candidate.config.gate),
        verdict=judgement.verdict,
        evaluation=judgement.evaluation,
        rows=judgement.rows,
        notes=judgement.notes,
        report=f"reports/{candidate.version}/{fingerprint(judgement.report)[:8]}.html",
    )
