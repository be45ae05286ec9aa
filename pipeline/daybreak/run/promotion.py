"""The promote stage: store the judged candidate as a version, and move the pointer if it has passed."""

from datetime import UTC, datetime
from importlib import metadata

from daybreak.record import fingerprint
from daybreak.registry import decisions
from daybreak.registry.pointer import GATE, Event, Pointer
from daybreak.registry.versions import Outcome, Status, Version
from daybreak.run.candidate import Candidate
from daybreak.run.state import is_ruled_on
from daybreak.run.validation import Judgement, run_page


def settle(candidate: Candidate, judgement: Judgement, pointer: Pointer, may_promote: bool) -> Outcome | None:
    """None where the pointer has changed since `pointer`, so that the candidate must be judged again.

    The outcome is recorded after an exclusion and before a promotion: killed in between, a retry does the rest.
    """
    registry, verdict, version = candidate.registry, judgement.verdict, candidate.version
    registry.store(_version(candidate, judgement), candidate.model_folder)
    if verdict.is_collapse and may_promote:
        registry.change(lambda current: _exclusion(candidate, judgement, current))
    outcome = _outcome(candidate, judgement, *_standing(judgement, pointer, may_promote))
    registry.record(outcome)
    if verdict.decision != "passed" or pointer.pin or not may_promote:
        return outcome
    # Only the pointer names this page, so nobody is shown it unless the promotion happens.
    report = registry.store_report(version, run_page(candidate, judgement, "promoted", verdict.reasons))
    return outcome if decisions.promote(registry, version, pointer, report) else None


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
    if is_ruled_on(candidate.today, pointer):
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
        code=plan.code,
        fits=candidate.training.fits,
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
        report=candidate.registry.store_report(candidate.version, run_page(candidate, judgement, status, reasons)),
    )
