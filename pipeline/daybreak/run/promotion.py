"""The promote stage: store the judged candidate as a version, and move the pointer if it has passed."""

from datetime import UTC, datetime
from importlib import metadata

from daybreak.export.tables import linked_files
from daybreak.ingest.manifest import DayReference
from daybreak.record import fingerprint
from daybreak.registry import decisions
from daybreak.registry.pointer import GATE, Event, Pointer
from daybreak.registry.versions import Outcome, Status, Version
from daybreak.run.state import Mode, excludes_its_day, is_ruled_on
from daybreak.run.validation import Judgement, Validator


def settle(validator: Validator, judgement: Judgement, pointer: Pointer, mode: Mode) -> Outcome | None:
    """Act on a verdict. None means that the pointer has changed since `pointer`, so that it must be judged again.

    The outcome is recorded after an exclusion and before a promotion: killed in between, a retry does the rest.
    """
    candidate, registry, verdict = validator.candidate, validator.resources.registry, judgement.verdict
    registry.store(_version(validator, judgement), candidate.model_folder)
    if excludes_its_day(verdict, mode):
        registry.change(lambda current: _exclusion(validator.window.days[-1], judgement, current))
    status, reasons = _status_unless_promoted(judgement, pointer, mode)
    outcome = Outcome(
        version=candidate.version,
        day=candidate.run.day,
        status=status,
        reasons=reasons,
        champion=judgement.champion,
        gate_id=fingerprint(validator.gate),
        settings_id=fingerprint(candidate.run.settings),
        looks=candidate.run.review.looks,
        verdict=verdict,
        evaluation=judgement.evaluation,
        rows=judgement.rows,
        notes=judgement.notes,
        is_dry_run=mode == "dry_run",
        report=registry.store_report(candidate.version, validator.page(judgement, status, reasons)),
    )
    registry.record(outcome)
    if verdict.decision != "passed" or pointer.pin or mode != "promote":
        return outcome
    # Only the pointer names this page, so nobody is shown it unless the promotion happens.
    report = registry.store_report(candidate.version, validator.page(judgement, "promoted", verdict.reasons))
    undoes = candidate.run.review.undoes
    return outcome if decisions.promote(registry, candidate.version, pointer, report, undoes) else None


def _status_unless_promoted(judgement: Judgement, pointer: Pointer, mode: Mode) -> tuple[Status, list[str]]:
    verdict = judgement.verdict
    if verdict.decision != "passed":
        return verdict.decision, verdict.reasons
    if mode == "propose":
        return "held", ["It passed the gate, and awaits approval.", *verdict.reasons]
    if pointer.pin and mode == "promote":
        reason = f"It passed the gate, but {pointer.pin.by} has pinned the champion. `daybreak unpin` ends that."
        return "held", [reason]
    return "skipped", ["It passed the gate, and has not been promoted.", *verdict.reasons]


def _exclusion(today: DayReference, judgement: Judgement, pointer: Pointer) -> Event | None:
    """Exclude the day on which the champion collapsed: once for the same rows, and never against a person's word."""
    if is_ruled_on(today, pointer):
        return None
    collapse = judgement.verdict.findings[0]
    found = judgement.evaluation.by_task[collapse.task]
    reason = (
        f"The champion's own {found.metrics.ranking.noun}{found.for_task} fell to {collapse.value:.4f} on these rows"
    )
    return Event(action="exclude", days=(today.day,), data_id=today.data_id, by=GATE, reason=reason)


def _version(validator: Validator, judgement: Judgement) -> Version:
    candidate = validator.candidate
    run, settings = candidate.run, candidate.run.settings
    return Version(
        version=candidate.version,
        day=run.day,
        created=datetime.now(UTC),
        package_version=metadata.version("daybreak"),
        parent=run.parent,
        config=validator.config_as_written,
        model=settings.model,
        optimizer=settings.train.optimizer,
        code=settings.code,
        fits=candidate.training.fits,
        hardware=candidate.training.hardware,
        tasks=settings.tasks,
        score=settings.score,
        meaning=settings.meaning,
        side_tables=validator.days[-1].conversion.side_tables,
        ordering=settings.ordering,
        lineage=run.split.lineage,
        lineage_start=run.lineage_start,
        rulings=run.reviewed(validator.window.rulings),
        undoes=run.review.undoes,
        logs=run.logs,
        evaluation=judgement.evaluation,
        files=candidate.training.files,
        links=_links(validator),
    )


def _links(validator: Validator) -> dict[str, str]:
    """Give the checksums of the earlier versions' files that the candidate rests on, as its parent knows them."""
    candidate = validator.candidate
    if not candidate.run.parent or not (linked := linked_files(candidate.model_folder)):
        return {}
    known = validator.resources.registry.version(candidate.run.parent).all_files
    return {path: known[path] for path in linked}
