"""Run a job on its ranks, until its folder has a checkpoint, a SavedModel and their features."""

import time
from functools import partial

from daybreak import progress
from daybreak.distributed.launcher import hardware_in, launch_alone, launch_ranks
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.placement import Placement
from daybreak.errors import TransientError
from daybreak.storage.artifacts import checksums
from daybreak.storage.location import Location
from daybreak.training.job import Job, Position, RankFigures, RankResult, Training
from daybreak.training.schedule import loss_curve

SMALL_MODEL_VALUES = 1 << 27
"""Rank 0 exports such a model itself. Another copy of it takes less memory than TensorFlow does."""
LINEAR_WIDTH = 16
"""About how many numbers a model without embeddings keeps for an id."""


def fit_on_ranks(job: Job, program: str, tables: list[Placement]) -> Training:
    """Launch the functions `train` and `export` of the module `program`. `tables` is the plan that ranks will make."""
    started, network = time.monotonic(), job.model.network
    width = network.embedding_dim if network else LINEAR_WIDTH
    is_small = sum(each.rows for each in job.inputs().tables) * width <= SMALL_MODEL_VALUES
    document = (job := job.model_copy(update={"may_export": is_small})).model_dump(mode="json")
    reports = launch_ranks(f"{program}:train", document, job.train, job.steps)
    result = RankResult.of(reports[0])
    position, fits = result.position, result.fits
    _require_all_rows(job, reports, position)
    figures = [_figures(report) for report in reports]
    if not result.has_exported:
        job.complete_output(position)
        with progress.timed("export"):
            launch_alone(f"{program}:export", document, job.train)
    by_fit = [(number, fit.loss) for number, fit in enumerate(fits, 1)]
    return Training(
        folder=job.output.relative_to(job.run),
        files=checksums(job.output),
        rows_by_rank=[report.rows for report in reports],
        ranks=figures,
        hardware=hardware_in(reports, job.train),
        tables=tables,
        steps=position.step or len(fits),
        resumed_at_step=reports[0].first_step,
        loss=fits[-1].loss if fits else sum(position.loss_sums) / position.step,
        loss_curve=loss_curve(position.loss_sums, position.step, job.steps) if job.steps else by_fit,
        watched_losses=list(position.watched_losses),
        seconds=time.monotonic() - started,
        fits=fits,
    )


def discard_checkpoints(run: Location) -> None:
    """Delete a run's checkpoints, once its training is on record. The files that name the others go first."""
    for entry in sorted((run / "checkpoints").walk(), key=lambda entry: entry.location.parent.name != "checkpoints"):
        entry.location.delete()


def _require_all_rows(job: Job, reports: list[Report], position: Position) -> None:
    rows = sum(report.rows for report in reports)
    epochs = len(position.watched_losses)
    rows_after = partial(job.search.rows_after, epochs=epochs) if job.search else job.shards.rows_after
    stepped = rows_after(reports[0].step) - rows_after(reports[0].first_step)
    expected = stepped if job.steps else job.shards.rows
    if rows != expected:
        raise TransientError(f"The ranks trained on {rows:,} rows, not {expected:,}. The model is discarded.")


def _figures(report: Report) -> RankFigures:
    speed, wait, memory = report.rows_per_second, report.wait_seconds / (report.seconds or 1), report.peak_memory_mb
    progress.say(f"Rank {report.rank}: {speed:,.0f} rows/s, {wait:.0%} waiting for input, at most {memory:,} MB.")
    return RankFigures(rows_per_second=speed, input_wait_share=wait, peak_memory_mb=memory)
