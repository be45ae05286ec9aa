"""Show that this host's GPUs learn what its CPU does, and time NVIDIA's DLRM on them: make gpu-check"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.reference import reference_job
from benchmarks.workloads import IDS, NUMBERS
from daybreak.config.load import load_config
from daybreak.config.models import DlrmSettings
from daybreak.config.training import TrainConfig
from daybreak.distributed.hardware import GPU_REMEDY
from daybreak.distributed.horovod_build import ensure_horovod
from daybreak.distributed.hosts import usable_gpus
from daybreak.distributed.launcher import launch_ranks, ranks_in_this_process
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.errors import DaybreakError
from daybreak.loading.batch import batch_of
from daybreak.loading.shards import plan_shards
from daybreak.models.base import RANK_PROGRAM
from daybreak.models.kinds import NETWORKS
from daybreak.training.job import Job

# From DeepLearningExamples, TensorFlow2/Recommendation/DLRM_and_DCNv2: the "small" model, on its synthetic data.
A100_ROWS_PER_SECOND = 4_550_000
TABLE_ROWS = (
    *(7912889, 33823, 17139, 7339, 20046, 4, 7105, 1382, 63, 5554114, 582469, 245828, 11),
    *(2209, 10667, 104, 4, 968, 15, 8165896, 2675940, 7156453, 302516, 12022, 97, 35),
)
SKEW = 1.45
SETTINGS = Path(__file__).parents[1] / "examples/criteo_dlrm.yaml"

TOLERANCE = 0.001
"""Of a logit. With momentum, rounding moves one by a millionth, and a doubled gradient by over 0.5. Adam would
magnify the first and hide the second."""
DISTINCT_BATCHES = 10
DLRM = NETWORKS["dlrm"]


def examples(count: int, table_rows: Sequence[int]) -> pa.Table:
    """Rows whose labels follow from their first four ids."""
    random = np.random.default_rng(0)
    ids = [np.int32(random.zipf(SKEW, count) % size) for size in table_rows]
    columns = {name: random.random(count, np.float32) for name in NUMBERS} | dict(zip(IDS, ids, strict=True))
    labels = random.random(count) < 0.1 + 0.2 * sum(each % 2 for each in ids[:4])
    return pa.table(columns | {"__label": np.int8(labels), "__weight": np.ones(count, np.float32)})


def disagreement(folder: Path) -> float:
    """Train one model on the CPU and on all GPUs, with a table of each placement. Returns the logits' largest gap."""
    sizes = [min(size, 1000) for size in TABLE_ROWS]
    rows, placement = examples(20_000, sizes), {"C1": "rows", "C2": "columns", "C3": "whole"}
    settings = {"optimizer": "momentum", "epochs": 2, "placement": placement, "host_tables": ["C5"]}

    def logits(device: str) -> np.ndarray:
        job = reference_job(folder, rows, table_rows=sizes, device=device, **settings)
        job = DLRM.prepare(job.model_copy(update={"model": DlrmSettings()}))
        exact = {"NVIDIA_TF32_OVERRIDE": "0"}  # matrix products would keep only 10 bits of each number
        launch_ranks(f"{RANK_PROGRAM}:train", job.model_dump(mode="json"), job.train, job.steps, exact)
        from daybreak.training.learner import restore

        batch, model = batch_of(rows, job.inputs()), restore(DLRM.build, job.output / "checkpoint", job.tasks).model
        return model(batch.dense, batch.ids, batch.bags)["score"].numpy()

    with ranks_in_this_process():
        expected = logits("cpu")
    return float(np.abs(logits("gpu") - expected).max())


def timed(folder: Path, ranks: int, table_rows: Sequence[int], batch: int, steps: int) -> list[Report]:
    """Train with NVIDIA's settings, from Parquet files as a real run does."""
    config, batch = load_config(SETTINGS), batch // ranks * ranks
    own = {"workers": ranks, "lanes": ranks, "device": "gpu", "start_timeout_seconds": 1800}
    job = reference_job(folder, examples(DISTINCT_BATCHES * batch, table_rows), table_rows=table_rows)
    copies, once = -(-steps // DISTINCT_BATCHES), job.encoding
    files = once.files * copies
    weights = {"positive_weight": copies * once.positive_weight, "negative_weight": copies * once.negative_weight}
    changes = {
        "model": config.model,
        "train": config.train.model_copy(update=own),
        "encoding": job.encoding.model_copy(update={"files": files} | weights),
        "shards": plan_shards([rows for file in files for rows in file.group_rows], ranks, batch),
    }
    job = DLRM.prepare(job.model_copy(update=changes))
    return launch_ranks("benchmarks.gpu:train_without_saving", job.model_dump(mode="json"), job.train, job.steps)


def train_without_saving(work: Assignment) -> Report:
    from daybreak.training.learner import NetworkLearner

    learner = NetworkLearner(DLRM.build, Job.model_validate(work.document), work)
    learner.save = lambda folder, position: None
    return learner.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-rows", type=int, default=max(TABLE_ROWS), help="a table's most; all take 15.6 GiB")
    parser.add_argument("--batch", type=int, default=65_536, help="rows a step, over all GPUs")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    if not (gpus := usable_gpus("localhost", TrainConfig())):
        sys.exit(f"TensorFlow finds no GPU on this host. {GPU_REMEDY}.")
    ensure_horovod(gpu=gpus > 1)
    sizes = tuple(min(size, options.table_rows) for size in TABLE_ROWS)
    caveat = "" if (sizes, options.batch) == (TABLE_ROWS, 65_536) else ", with other sizes than theirs"
    with tempfile.TemporaryDirectory() as scratch:
        gap = disagreement(Path(scratch))
        print(f"Logits learnt on {_counted(gpus)} and on the CPU differ by at most {gap:.1e}; {TOLERANCE} is allowed.")
        if not gap <= TOLERANCE:
            sys.exit("They do not agree. Train with train.device: cpu, and report this with the output above.")
        for ranks in sorted({1, gpus}):
            reports = timed(Path(scratch), ranks, sizes, options.batch, options.steps)
            speed = sum(report.rows_per_second for report in reports)
            waiting = max(report.wait_seconds / report.seconds for report in reports)
            print(
                f"DLRM on {_counted(ranks)}: {speed:,.0f} rows/s, {waiting:.0%} of the time waiting for input. That is "
                f"{speed / A100_ROWS_PER_SECOND:.2f} of NVIDIA's {A100_ROWS_PER_SECOND:,} on one A100{caveat}."
            )


def _counted(gpus: int) -> str:
    return f"{gpus} GPU{'s' * (gpus > 1)}"


if __name__ == "__main__":
    try:
        main()
    except DaybreakError as error:
        sys.exit(str(error))
