"""The validate stage: score the candidate and a champion on rows that neither has learnt, and judge."""

import time
from functools import partial
from importlib import metadata

from daybreak import progress
from daybreak.checks.stage import DayCheck
from daybreak.flow.candidate import Candidate
from daybreak.flow.row_scores import RowScores, row_scores
from daybreak.flow.standing import earlier_gains
from daybreak.record import Record, fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.versions import RunRows, Version
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, once
from daybreak.timeline.boundary import count_rows
from daybreak.validation.changes import changes, is_same_task
from daybreak.validation.evaluate import evaluate
from daybreak.validation.gate import judge
from daybreak.validation.metrics import Curves, Evaluation
from daybreak.validation.report import render
from daybreak.validation.scoring import score_holdout
from daybreak.validation.verdict import Verdict


class Scoring(Manifest):
    files: list[str]
    """Within the run's folder."""
    evaluation: Evaluation | None
    """None where the champion has learnt every row."""
    curves: dict[str, Curves]
    seconds: float


class Judgement(Record):
    champion: str | None
    verdict: Verdict
    evaluation: Evaluation
    rows: RunRows
    notes: list[str]
    check: DayCheck
    scoring: Scoring
    row_scores: RowScores
    report: str
    """Within the run's folder."""


def validate(
    candidate: Candidate, champion: Version | None, pointer: Pointer, check: DayCheck, notes: list[str]
) -> Judgement | None:
    """None where there are no rows to judge on. Scores are kept, so a changed limit costs nothing."""
    gate, against = candidate.config.gate, champion.version if champion else None
    measured = fingerprint(candidate.version, gate.slices, gate.max_slice_values, gate.group_by)
    folder = candidate.folder / f"validation/{against or 'alone'}-{measured[:8]}"
    scoring = once(folder / "scoring.json", Scoring, partial(_score, candidate, champion, folder))
    if (found := scoring.evaluation) is None:
        return None
    meaning, columns = candidate.meaning, candidate.today.conversion.columns
    verdict = judge(
        found,
        gate,
        champion.evaluation if champion and is_same_task(champion.meaning, meaning, columns) else None,
        changes(champion.meaning, meaning) if champion else [],
        earlier_gains(candidate.registry, pointer, against),
    )
    report = folder / f"report-{fingerprint(gate)}.html"
    judgement = Judgement(
        champion=against,
        verdict=verdict,
        evaluation=found,
        rows=RunRows(**dict(candidate.today.manifest.rows), trained=candidate.shards.rows, holdout=found.rows),
        notes=[*notes, *candidate.plan.notes],
        check=check,
        scoring=scoring,
        row_scores=row_scores(candidate),
        report=report.relative_to(candidate.folder),
    )
    if not report.exists():
        report.write(run_page(candidate, judgement, verdict.decision, verdict.reasons))
    return judgement


def run_page(candidate: Candidate, judgement: Judgement, status: str, reasons: list[str]) -> bytes:
    config, today, plan = candidate.config, candidate.today, candidate.plan
    seconds = {
        "convert": today.conversion.seconds,
        "encode": candidate.encoding.seconds,
        "train": candidate.training.seconds,
        "validate": judgement.scoring.seconds,
    }
    return render(
        "run.html",
        **dict(judgement),
        name=config.name,
        day=today.day,
        status=status,
        reasons=reasons,
        data=today.manifest,
        version=candidate.version,
        group_by=config.gate.group_by,
        plan=plan,
        training=candidate.training,
        seconds=seconds,
        settings=config.without_secrets(),
        package_version=metadata.version("daybreak"),
    )


def _score(candidate: Candidate, champion: Version | None, folder: Location) -> Scoring:
    cluster, config, started = candidate.cluster, candidate.config, time.monotonic()
    holdout = candidate.plan.split.holdout(champion.lineage if champion else [])
    if not (rows := count_rows(cluster, config.work_location, holdout)):
        return Scoring(files=[], evaluation=None, curves={}, seconds=0)
    models = {"candidate": candidate.model_folder}
    if champion:
        models["champion"] = candidate.registry.verified(champion, "saved_model", "features")
    with progress.timed(f"validate on {rows:,} rows"):
        scores = folder / f"scores/{unique_name()}"
        files = score_holdout(cluster, config.work_location, holdout, models, config.gate, scores)
        evaluation, curves = evaluate(cluster, files, list(models), config.gate)
    paths = [file.relative_to(candidate.folder) for file in files]
    return Scoring(files=paths, evaluation=evaluation, curves=curves, seconds=time.monotonic() - started)
