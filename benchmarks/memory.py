"""4 GB of tables on 4 ranks, through training, a checkpoint, a resume and the export: python -m benchmarks.memory"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.reference import examples, reference_job
from benchmarks.workloads import IDS
from daybreak import progress
from daybreak.distributed.launcher import launch, launch_export
from daybreak.embeddings.placement import bytes_per_row
from daybreak.export.scorer import Scorer
from daybreak.storage.artifacts import copy_files
from daybreak.training.fit import prepared, table_plan
from daybreak.training.job import Job

TABLE_ROWS = [40_000_000, 12_000_000, 8_000_000, 6_000_000] + [50_000] * 22


def report(title: str, job: Job) -> None:
    tables, row_bytes = table_plan(job), bytes_per_row(job.train, job.model.embedding_dim)
    for each in launch(job):
        share = sum(table.share(row_bytes) for table in tables if each.rank in table.owners) >> 20
        print(f"{title}, rank {each.rank}: share {share:,} MB, peak {each.peak_memory_mb - share:+,} MB")


def main() -> None:
    progress.console.quiet = True
    rows, random = examples(20), np.random.default_rng(0)
    for name, size in zip(IDS, TABLE_ROWS, strict=True):
        rows = rows.set_column(
            rows.column_names.index(name), name, [random.integers(size, size=len(rows), dtype=np.int32)]
        )
    with tempfile.TemporaryDirectory() as scratch:
        job = reference_job(Path(scratch), rows, table_rows=TABLE_ROWS, workers=4)
        print(f"Tables: {sum(TABLE_ROWS) * 64 / 2**30:.1f} GB, and as much of Adagrad's state")
        report("Trained and saved", job)
        report("Resumed and saved", prepared(job.model_copy(update={"attempt": "resumed"})))
        copy_files(job.encoded / "features", job.output / "features", ["schema.json"])
        launch_export(job)
        size = sum(entry.size for entry in (job.output / "saved_model").walk())
        print(
            f"The SavedModel has {size / 2**30:.1f} GB, and scores a row as {Scorer(job.output).score(rows[:1])[0]:.3f}"
        )


if __name__ == "__main__":
    main()
