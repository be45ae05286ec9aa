"""Training on the reference workload, beside TorchRec and the MLPs alone: python -m benchmarks.training [PYTHON]

PYTHON is the interpreter of an environment with TorchRec; docs/benchmarks.md says how to make one. Each round runs
every case once, in a process of its own, and ratios are taken within a round, as a machine's speed may drift.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.reference import examples, reference_job, run_ranks
from benchmarks.rounds import spread
from benchmarks.workloads import IDS, NUMBERS, TABLE_ROWS
from daybreak import progress
from daybreak.config.models import DlrmSettings
from daybreak.distributed.launcher import HUGE_PAGES
from daybreak.native.build import ensure_operations, has_bfloat16
from daybreak.training.epochs import FIRST_PENALTY

TORCHREC, MLPS, ONE_RANK = "TorchRec", "The MLPs alone", "Reference DLRM, 1 rank"


def rival(python: str, name: str, data: Path) -> float:
    """Run a rival with the huge pages that Daybreak gives its ranks."""
    command, variables = [python, Path(__file__).with_name("rivals.py"), name, data], {"GLIBC_TUNABLES": HUGE_PAGES}
    finished = subprocess.run(command, capture_output=True, text=True, check=False, env=variables | dict(os.environ))
    if finished.returncode:
        sys.exit(finished.stderr)
    return float(finished.stdout.split()[-1])


def daybreak(rows: pa.Table, workers: int = 1, linear: bool = False, **settings: object) -> float:
    """Train from files under `horovodrun`. All ranks' rows are divided by the slowest rank's time."""
    with tempfile.TemporaryDirectory() as folder:
        job = reference_job(Path(folder), rows, workers=workers, **settings)
        reports = run_ranks(job.model_copy(update={"model": DlrmSettings(linear=linear)}))
    return sum(each.rows - each.first_rows for each in reports) / max(each.seconds for each in reports)


def cases(rows: pa.Table, data: Path, torchrec: str | None) -> dict[str, Callable[[], float]]:
    numbers, ids = (np.column_stack([rows[name] for name in names]) for names in (NUMBERS, IDS))
    np.savez(data, numbers=numbers, ids=ids, labels=np.float32(rows["__label"]), table_rows=TABLE_ROWS)
    found = {
        TORCHREC: torchrec and partial(rival, torchrec, "torchrec", data),
        MLPS: partial(rival, sys.executable, "mlps", data),
        ONE_RANK: partial(daybreak, rows),
        "Reference DLRM, 2 ranks": partial(daybreak, rows, workers=2),
        "Reference DLRM, bfloat16": has_bfloat16() and partial(daybreak, rows, mixed_precision="bfloat16"),
        "The default model": partial(daybreak, rows, linear=True, optimizer="adam", penalty=FIRST_PENALTY),
    }
    return {name: measure for name, measure in found.items() if measure}


def main(torchrec: str | None, steps: int, rounds: int) -> None:
    progress.console.quiet = True
    ensure_operations()  # a rank would go on without them
    with tempfile.TemporaryDirectory() as scratch:
        measures = cases(examples(steps), Path(scratch, "data.npz"), torchrec)
        speeds = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    bases = [name for name in (TORCHREC, MLPS, ONE_RANK) if name in measures]
    print(f"{'Median (least to most)':28}{'Rows/s':32}", *(f"{'/ ' + base:26}" for base in bases))
    for name in measures:
        ratios = (spread([each[name] / each[base] for each in speeds], ".2f") for base in bases)
        print(f"{name:28}{spread([each[name] for each in speeds], ',.0f'):32}", *(f"{text:26}" for text in ratios))
    if not has_bfloat16():
        print("This CPU has no bfloat16 instructions, so that case is left out.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torchrec", nargs="?", metavar="PYTHON")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
