"""4 GB of tables on 4 ranks, through training, a checkpoint, a resume and the export: python -m benchmarks.memory"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.reference import examples, reference_job, run_ranks
from benchmarks.workloads import IDS
from daybreak import progress
from daybreak.distributed.launcher import launch_alone
from daybreak.embeddings.placement import bytes_per_row
from daybreak.export.scorer import SavedModelScorer
from daybreak.models.base import RANK_PROGRAM
from daybreak.models.kinds import kind_of
from daybreak.training.job import Job, Position

TABLE_ROWS = [40_000_000, 12_000_000, 8_000_000, 6_000_000] + [50_000] * 22


def report(title: str, job: Job) -> None:
    tables, row_bytes = kind_of(job.model).plan_tables(job), bytes_per_row(job.train, job.model.embedding_dim)
    for each in run_ranks(job):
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
        report("Resumed and saved", kind_of(job.model).prepare(job.model_copy(update={"attempt": "resumed"})))
        job.complete_output(Position())
        launch_alone(f"{RANK_PROGRAM}:export", job.model_dump(mode="json"), job.train)
        size = sum(entry.size for entry in (job.output / "saved_model").walk())
        score = SavedModelScorer(job.output).score(rows[:1])[0]
        print(f"The SavedModel has {size / 2**30:.1f} GB, and scores a row as {score:.3f}")


if __name__ == "__main__":
    main()
