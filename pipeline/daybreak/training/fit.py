"""The train stage: a job becomes a folder with a checkpoint, a SavedModel and its features."""

import time

from daybreak import progress
from daybreak.distributed.launcher import launch, launch_export
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.placement import Placement, bytes_per_row, describe_plan, plan_for
from daybreak.errors import TransientError
from daybreak.models.gdmix.design import EFFECTS_FILE, Effects
from daybreak.storage.artifacts import checksums
from daybreak.storage.location import Location
from daybreak.storage.manifests import read_manifest
from daybreak.training.job import LATEST_FILE, Job, LatestCheckpoint, RankFigures, RankResult, Training
from daybreak.training.schedule import loss_curve

SMALL_MODEL_VALUES = 1 << 27
"""Rank 0 exports such a model itself. Another copy of it takes less memory than TensorFlow does."""


def train(job: Job) -> Training:
    """It resumes from the run's last checkpoint, if there is one."""
    started, tables = time.monotonic(), table_plan(job)
    is_small = sum(each.rows for each in job.inputs().tables) * job.model.embedding_dim <= SMALL_MODEL_VALUES
    reports = launch(job := prepared(job).model_copy(update={"may_export": is_small}))
    result = RankResult.of(reports[0])
    position, fits = result.position, result.fits
    _require_all_rows(job, reports)
    figures = [_figures(report) for report in reports]
    if not result.has_exported:
        job.complete_output(position)
        launch_export(job)
    by_fit = [(number, fit.loss) for number, fit in enumerate(fits, 1)]
    return Training(
        folder=job.output.relative_to(job.run),
        files=checksums(job.output),
        rows_by_rank=[report.rows for report in reports],
        ranks=figures,
        tables=tables,
        steps=position.step or len(fits),
        resumed_at_step=reports[0].first_step,
        loss=fits[-1].loss if fits else sum(position.loss_sums) / position.step,
        loss_curve=loss_curve(position.loss_sums, position.step, job.steps) if job.steps else by_fit,
        watched_losses=list(position.watched_losses),
        seconds=time.monotonic() - started,
        fits=fits,
    )


def prepared(job: Job) -> Job:
    """With the checkpoint to resume from."""
    if latest := read_manifest(job.run / LATEST_FILE, LatestCheckpoint):
        progress.say(f"Resuming from {latest.checkpoint}.")
    if effects := read_manifest(job.run / "checkpoints" / EFFECTS_FILE, Effects):
        progress.say(f"Resuming after {effects.fits[-1].coordinate} in sweep {effects.fits[-1].sweep}.")
    return job.model_copy(update={"resume_from": latest and latest.checkpoint, "resume_effects": effects})


def table_plan(job: Job) -> list[Placement]:
    """The one that the ranks will make. Only they know the tables of a custom model."""
    if job.model.network in (None, "custom"):
        return []
    rows, width = {each.name: each.rows for each in job.network_schema().tables}, job.model.embedding_dim
    plan = plan_for(job.train, job.train.workers, rows, width)
    for line in describe_plan(plan, bytes_per_row(job.train, width)):
        progress.say(line)
    return plan


def discard_checkpoints(run: Location) -> None:
    """Call once the run's training is on record. The files that name the others go first."""
    for entry in sorted((run / "checkpoints").walk(), key=lambda entry: entry.location.parent.name != "checkpoints"):
        entry.location.delete()


def _require_all_rows(job: Job, reports: list[Report]) -> None:
    rows = sum(report.rows for report in reports)
    stepped = job.shards.rows_after(reports[0].step) - job.shards.rows_after(reports[0].first_step)
    expected = stepped if job.steps else job.shards.rows
    if rows != expected:
        raise TransientError(f"The ranks trained on {rows:,} rows, not {expected:,}. The model is discarded.")


def _figures(report: Report) -> RankFigures:
    speed, wait, memory = report.rows_per_second, report.wait_seconds / (report.seconds or 1), report.peak_memory_mb
    progress.say(f"Rank {report.rank}: {speed:,.0f} rows/s, {wait:.0%} waiting for input, at most {memory:,} MB.")
    return RankFigures(rows_per_second=speed, input_wait_share=wait, peak_memory_mb=memory)
