"""What each reader delivers, against what training consumes: python -m benchmarks.readers"""

import tempfile
import time
from pathlib import Path

from benchmarks.reference import examples, reference_job, run_ranks
from daybreak import progress
from daybreak.loading.batch import Examples
from daybreak.loading.loader import Loader, reader_for
from daybreak.loading.readers import row_groups
from daybreak.training.job import Job


def delivered(job: Job) -> float:
    """Rows per second, as whole batches from one process."""
    schema, groups = job.inputs(), row_groups(job.encoded / "examples", job.encoding.files)
    reader = reader_for(job.train.reader, schema if job.train.format == "tfrecord" else None)
    list(reader(groups[:1]))  # imports its library
    loader = Loader(job.shards, groups, Examples(schema), reader, 0, job.train.prefetch_mb << 20)
    started = time.monotonic()
    return sum(batch.size for batch in loader.batches(0, 1, 0)) / (time.monotonic() - started)


def main() -> None:
    progress.console.quiet = True
    rows = examples(250)
    with tempfile.TemporaryDirectory() as scratch:
        reports = run_ranks(reference_job(Path(scratch), rows[: len(rows) // 3], workers=2))
        consumed = sum(report.rows_per_second for report in reports)
        print(f"Training on 2 ranks consumes {consumed:,.0f} rows/s")
        for form, reader in (("parquet", "arrow"), ("parquet", "petastorm"), ("tfrecord", "arrow")):
            speed = delivered(reference_job(Path(scratch), rows, form, reader=reader))
            print(f"{reader if form == 'parquet' else form:10}{speed:12,.0f} rows/s, {speed / consumed:.1f} times that")


if __name__ == "__main__":
    main()
