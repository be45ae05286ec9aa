"""The train stage: a job becomes a folder with a checkpoint, a SavedModel and its features."""

import time

from daybreak import progress
from daybreak.errors import TransientError
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.models.placement import describe_plan, plan_tables
from daybreak.storage.artifacts import checksums, copy_folder
from daybreak.storage.location import Location
from daybreak.storage.manifests import read_manifest, require_manifest
from daybreak.training.job import Job, Latest, RankFigures, Report, Training
from daybreak.training.launcher import launch, launch_export
from daybreak.training.schedule import loss_curve


def train(job: Job) -> Training:
    """It resumes from the run's last checkpoint, if there is one."""
    started, job = time.monotonic(), prepared(job)
    reports = launch(job)
    position = reports[0].position
    assert position
    _require_all_rows(job, reports)
    figures = [_figures(report) for report in reports]
    if position.best_checkpoint:
        copy_folder(job.run / position.best_checkpoint, job.output / "checkpoint")
    copy_folder(job.encoded / "features", job.output / "features")
    launch_export(job)
    curve = loss_curve(position.loss_sums, position.step, job.steps)
    return Training(
        folder=job.output.relative_to(job.run),
        files=checksums(job.output),
        rows_by_rank=[report.rows for report in reports],
        ranks=figures,
        tables=job.tables,
        steps=position.step,
        resumed_at_step=reports[0].first_step,
        loss=sum(position.loss_sums) / position.step,
        loss_curve=curve,
        watched_losses=list(position.watched_losses),
        seconds=time.monotonic() - started,
    )


def prepared(job: Job) -> Job:
    """With its plan for the tables, and the checkpoint to resume from."""
    config, schema = job.train, require_manifest(job.encoded / "features" / SCHEMA_FILE, Schema)
    tables = plan_tables(
        {each.name: each.rows for each in schema.tables},
        job.model.embedding_dim,
        config.workers,
        row_bytes=job.row_bytes,
        memory_bytes=config.table_memory_mb and config.table_memory_mb << 20,
        placement=config.placement,
        host_tables=config.host_tables,
    )
    latest = read_manifest(job.run / "checkpoints/latest.json", Latest)
    for line in [*describe_plan(tables, job.row_bytes), *([f"Resuming from {latest.checkpoint}."] if latest else [])]:
        progress.say(line)
    return job.model_copy(update={"tables": tables, "resume_from": latest and latest.checkpoint})


def discard_checkpoints(run: Location) -> None:
    """Call once the run's training is on record."""
    (run / "checkpoints/latest.json").delete()
    for entry in list((run / "checkpoints").walk()):
        entry.location.delete()


def _require_all_rows(job: Job, reports: list[Report]) -> None:
    rows = sum(report.rows for report in reports)
    expected = job.shards.rows_after(reports[0].step) - job.shards.rows_after(reports[0].first_step)
    if rows != expected:
        raise TransientError(f"The ranks trained on {rows:,} rows, not {expected:,}. The model is discarded.")


def _figures(report: Report) -> RankFigures:
    speed, wait, memory = report.rows_per_second, report.wait_seconds / (report.seconds or 1), report.peak_memory_mb
    progress.say(f"Rank {report.rank}: {speed:,.0f} rows/s, {wait:.0%} waiting for input, at most {memory:,} MB.")
    return RankFigures(rows_per_second=speed, input_wait_share=wait, peak_memory_mb=memory)
