"""The train stage: a job becomes a folder with a checkpoint, a SavedModel and its features."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from daybreak.errors import TransientError
from daybreak.storage.artifacts import checksums, copy_files
from daybreak.storage.uris import locate
from daybreak.training.job import Job, Training
from daybreak.training.launcher import launch


def train(job: Job) -> Training:
    started = time.monotonic()
    with ExitStack() as stack:
        if job.cache:
            Path(job.cache).mkdir(parents=True, exist_ok=True)
            cache = stack.enter_context(tempfile.TemporaryDirectory(prefix="daybreak-", dir=job.cache))
            job = job.model_copy(update={"cache": cache})
        reports = launch(job)
    rows, expected = [report.rows for report in reports], job.shards.rows * job.train.epochs
    if sum(rows) != expected:
        raise TransientError(f"The ranks trained on {sum(rows):,} rows, not {expected:,}. The model is discarded.")
    run, output = locate(job.run_uri), locate(job.output_uri)
    features = run / job.encoding.folder / "features"
    copy_files(features, output / "features", [entry.location.relative_to(features) for entry in features.walk()])
    return Training(
        folder=output.relative_to(run),
        files=checksums(output),
        rows_by_rank=rows,
        steps=job.steps,
        loss=reports[0].loss or 0.0,
        loss_curve=list(reports[0].loss_curve),
        seconds=time.monotonic() - started,
    )
