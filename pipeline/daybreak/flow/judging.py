"""The validate stage: score the candidate and a champion on rows that neither has learnt, and judge."""

from functools import partial

from daybreak import progress
from daybreak.checks.stage import DayCheck
from daybreak.flow.candidate import Candidate
from daybreak.record import Record, fingerprint
from daybreak.registry.versions import RunRows, Version
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, once
from daybreak.timeline.boundary import count_rows
from daybreak.validation.changes import changes, is_same_task
from daybreak.validation.gate import Verdict, judge
from daybreak.validation.metrics import Evaluation, evaluate
from daybreak.validation.report import render_report
from daybreak.validation.scoring import score_holdout


class Scoring(Manifest):
    files: list[str]
    """Within the run's folder."""
    evaluation: Evaluation | None
    """None where the champion has learnt every row."""


class Judgement(Record):
    champion: str | None
    verdict: Verdict
    evaluation: Evaluation
    rows: RunRows
    notes: list[str]
    scores: list[str]
    report: str
    """Within the run's folder."""


def validate(candidate: Candidate, champion: Version | None, check: DayCheck, notes: list[str]) -> Judgement | None:
    """None where there are no rows to judge on. Scores are kept, so a changed gate costs nothing."""
    config, against = candidate.config, champion.version if champion else None
    folder = candidate.folder / f"validation/{against or 'alone'}"
    scoring = once(folder / "scoring.json", Scoring, partial(_score, candidate, champion, folder))
    if scoring.evaluation is None:
        return None
    meaning, columns = candidate.meaning, candidate.today.conversion.columns
    before = champion.evaluation if champion and is_same_task(champion.meaning, meaning, columns) else None
    report = folder / f"report-{fingerprint(config.gate)}.html"
    judgement = Judgement(
        champion=against,
        verdict=judge(scoring.evaluation, config.gate, before, changes(champion.meaning, meaning) if champion else []),
        evaluation=scoring.evaluation,
        rows=RunRows(
            **dict(candidate.today.manifest.rows), trained=candidate.encoding.rows, holdout=scoring.evaluation.rows
        ),
        notes=[*notes, *candidate.plan.notes],
        scores=scoring.files,
        report=report.relative_to(candidate.folder),
    )
    if not report.exists():
        day = candidate.today.day
        report.write(
            render_report(name=config.name, day=day, version=candidate.version, check=check, **dict(judgement))
        )
    return judgement


def _score(candidate: Candidate, champion: Version | None, folder: Location) -> Scoring:
    cluster, work = candidate.cluster, candidate.config.work_location
    holdout = candidate.plan.split.holdout(champion.lineage if champion else [])
    if not (rows := count_rows(cluster, work, holdout)):
        return Scoring(files=[], evaluation=None)
    models = {"candidate": candidate.model_folder}
    if champion:
        models["champion"] = candidate.registry.verified(champion, "saved_model", "features")
    with progress.timed(f"validate on {rows:,} rows"):
        files = score_holdout(cluster, work, holdout, models, folder / f"scores/{unique_name()}")
        evaluation = evaluate(cluster, files, rows, has_champion=champion is not None)
    return Scoring(files=[file.relative_to(candidate.folder) for file in files], evaluation=evaluation)
