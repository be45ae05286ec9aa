"""The reference workload as a training job on disk: DLRM, 13 numbers, 26 tables of width 16, Adagrad, batch 4,096."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.workloads import IDS, NUMBERS, TABLE_ROWS, zipf_ids
from daybreak.config.models import DlrmSettings
from daybreak.config.training import TrainConfig
from daybreak.distributed.launcher import launch_ranks
from daybreak.distributed.rank_progress import Report
from daybreak.features.encode import Encoding
from daybreak.features.examples import ExampleFormat, write_examples
from daybreak.features.schema import SCHEMA_FILE, Input, Schema
from daybreak.loading.shards import plan_shards
from daybreak.models.base import RANK_PROGRAM
from daybreak.storage.artifacts import unique_name
from daybreak.storage.uris import locate
from daybreak.tasks.task import BinaryTask
from daybreak.training.job import Job

BATCH = 4096


def examples(steps: int) -> pa.Table:
    random, rows = np.random.default_rng(0), steps * BATCH
    columns = {name: random.random(rows, np.float32) for name in NUMBERS}
    columns |= {name: ids.astype(np.int32) for name, ids in zip(IDS, zipf_ids(random, rows), strict=True)}
    return pa.table(columns | {"__label": np.int8(random.random(rows) < 0.25), "__weight": np.ones(rows, np.float32)})


def reference_job(
    folder: Path,
    rows: pa.Table,
    form: ExampleFormat = "parquet",
    table_rows: Sequence[int] = TABLE_ROWS,
    **settings: object,
) -> Job:
    run = locate(folder) / unique_name()
    inputs = [Input(name=name, kind="numeric", transform="none") for name in NUMBERS]
    inputs += [
        Input(name=name, kind="categorical", rows=size, hash_buckets=size - 2)
        for name, size in zip(IDS, table_rows, strict=True)
    ]
    (run / "encoded/features" / SCHEMA_FILE).write(Schema(inputs=tuple(inputs)).to_bytes())
    file = write_examples(run / "encoded/examples", rows, form)
    weights = {"positive_weight": len(rows) / 4, "negative_weight": 3 * len(rows) / 4}
    config = TrainConfig.model_validate({"optimizer": "adagrad", "format": form} | settings)
    return Job(
        model=DlrmSettings(linear=False),
        train=config,
        encoding=Encoding(folder="encoded", file_format=form, files=[file], seconds=0, **weights),
        shards=plan_shards(file.group_rows, config.lanes, BATCH),
        run_uri=run.uri,
        tasks=(BinaryTask(),),
    )


def run_ranks(job: Job) -> list[Report]:
    """Train without an export, and return each rank's last report."""
    return launch_ranks(f"{RANK_PROGRAM}:train", job.model_dump(mode="json"), job.train, job.steps)
