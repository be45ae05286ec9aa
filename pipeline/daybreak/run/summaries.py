"""Stored records become the stages' results. Asking a candidate for a record does the work, if it is not done."""

from daybreak.ingest.manifest import CleanDay
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Outcome
from daybreak.run.candidate import Candidate
from daybreak.run.results import Converted, Encoded, RunResult, Sharded, Trained, Validated
from daybreak.run.validation import Judgement


def converted(clean: CleanDay) -> Converted:
    manifest = clean.manifest
    return Converted(
        day=clean.day,
        rows=manifest.rows,
        shaping=manifest.shaping,
        events={name: stream.counts for name, stream in manifest.streams.items()},
        files=[file.uri for file in clean.files],
        rejected_files=[(clean.folder / path).uri for path in manifest.rejected_files],
        rejected_examples=manifest.rejected_examples,
        missing=manifest.missing,
        empty_files=clean.conversion.empty_files,
    )


def encoded(candidate: Candidate) -> Encoded:
    encoding = candidate.encoding
    return Encoded(
        day=candidate.today.day,
        parent=candidate.plan.parent,
        trained=candidate.shards.rows,
        holdout=candidate.plan.holdout_rows,
        table_rows={each.name: each.rows for each in candidate.schema.tables},
        files=[(candidate.folder / encoding.folder / "examples" / file.path).uri for file in encoding.files],
    )


def sharded(candidate: Candidate) -> Sharded:
    plan, ranks = candidate.shards, candidate.config.train.workers
    rows = [plan.rows_of(rank, ranks) for rank in range(ranks)]
    return Sharded(day=candidate.today.day, steps=plan.steps, batch_size=plan.batch_size, rows_by_rank=rows)


def trained(candidate: Candidate) -> Trained:
    training = candidate.training
    return Trained(
        day=candidate.today.day,
        version=candidate.version,
        parent=candidate.plan.parent,
        steps=training.steps,
        rows_by_rank=training.rows_by_rank,
        loss=training.loss,
        saved_model=(candidate.model_folder / "saved_model").uri,
        coordinates=training.fits,
    )


def validated(candidate: Candidate, judgement: Judgement) -> Validated:
    return Validated(
        day=candidate.today.day,
        version=candidate.version,
        champion=judgement.champion,
        verdict=judgement.verdict.decision,
        reasons=judgement.verdict.reasons,
        metrics=judgement.evaluation.candidate,
        champion_metrics=judgement.evaluation.champion,
        scores=[(candidate.folder / path).uri for path in judgement.scoring.files],
        training_scores=[(candidate.folder / path).uri for path in judgement.row_scores.training],
        holdout_scores=[(candidate.folder / path).uri for path in judgement.row_scores.holdout],
        report=(candidate.folder / judgement.report).uri,
    )


def ended(registry: Registry, outcome: Outcome, pointer: Pointer) -> RunResult:
    events = [event for event in pointer.history if event.version == outcome.version and event.action != "rollback"]
    forced = [f"{event.by} promoted it by force: {event.reason}" for event in events if event.action == "force"]
    is_undone = events and outcome.version not in pointer.succession
    undone = ["It has since been rolled back. `daybreak promote --force` takes it again."] if is_undone else []
    version = registry.version(outcome.version)
    return RunResult(
        day=outcome.day,
        status="promoted" if events else outcome.status,
        version=outcome.version,
        champion=pointer.champion,
        parent=version.parent,
        coordinates=version.fits,
        reasons=[*undone, *forced, *outcome.verdict.reasons] if events else outcome.reasons,
        notes=outcome.notes,
        rows=outcome.rows,
        metrics=outcome.evaluation.candidate,
        champion_metrics=outcome.evaluation.champion,
        report=registry.report(outcome, pointer).uri,
    )
