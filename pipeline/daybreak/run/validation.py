"""The validate stage: score the candidate and a champion on rows that neither has learnt, and judge."""

import time
from functools import partial
from importlib import metadata

from daybreak import progress
from daybreak.checks.findings import DayCheck
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.gate import Verdict, judge
from daybreak.evaluation.metrics import Curves, Evaluation
from daybreak.evaluation.scoring import score_holdout, write_row_scores
from daybreak.record import Record, fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.versions import RunRows, Version
from daybreak.reports.pages import render
from daybreak.rows.meaning import changes, is_same_task
from daybreak.run.candidate import Candidate
from daybreak.run.state import earlier_gains
from daybreak.split.reading import count_rows
from daybreak.split.row_ranges import RowRange
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, once


class RowScores(Manifest):
    """GDMix's files, within the run's folder."""

    training: tuple[str, ...] = ()
    holdout: tuple[str, ...] = ()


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


def row_scores(candidate: Candidate) -> RowScores:
    config, split, folder = candidate.config, candidate.plan.split, candidate.folder / f"scores/{unique_name()}"

    def write(name: str, row_ranges: list[RowRange]) -> tuple[str, ...]:
        model, row_id = candidate.model_folder, config.model.row_id
        files = write_row_scores(candidate.cluster, config.work_location, row_ranges, model, row_id, folder / name)
        return tuple(file.relative_to(candidate.folder) for file in files)

    def write_both() -> RowScores:
        with progress.timed(f"write each row's scores to {folder}"):
            return RowScores(training=write("training", split.training), holdout=write("holdout", split.holdout([])))

    is_gdmix = config.model.kind == "gdmix"
    return once(candidate.folder / "scores.json", RowScores, write_both) if is_gdmix else RowScores()
