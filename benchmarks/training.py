"""The reference workload, beside plain Keras, TorchRec and the MLPs alone: python -m benchmarks.training [PYTHON]

PYTHON is the interpreter of an environment with TorchRec; docs/performance.md says how to make one.
"""

import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.reference import examples, reference_job, run_ranks
from benchmarks.workloads import IDS, NUMBERS, TABLE_ROWS
from daybreak import progress

STEPS, ROUNDS = 100, 2
SETTINGS = {
    "Daybreak, 1 rank": {"workers": 1},
    "Daybreak, 2 ranks": {"workers": 2},
}


def rival(python: str, name: str, data: Path) -> float:
    finished = subprocess.run(
        [python, Path(__file__).with_name("rivals.py"), name, data], capture_output=True, text=True, check=False
    )
    if finished.returncode:
        sys.exit(finished.stderr)
    return float(finished.stdout.split()[-1])


def main(torchrec: str | None = None) -> None:
    progress.console.quiet = True
    rows, speeds = examples(STEPS), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data.npz")
        numbers, ids = (np.column_stack([rows[name] for name in names]) for names in (NUMBERS, IDS))
        np.savez(data, numbers=numbers, ids=ids, labels=np.float32(rows["__label"]), table_rows=TABLE_ROWS)
        speeds["Plain Keras"].append(rival(sys.executable, "keras", data))
        speeds["The MLPs alone"].append(rival(sys.executable, "mlps", data))
        for _ in range(ROUNDS):
            if torchrec:
                speeds["TorchRec"].append(rival(torchrec, "torchrec", data))
            for name, settings in SETTINGS.items():
                with tempfile.TemporaryDirectory() as folder:
                    reports = run_ranks(reference_job(Path(folder), rows, **settings))
                speeds[name].append(sum(report.rows_per_second for report in reports))
    base = statistics.median(speeds["TorchRec" if torchrec else "Plain Keras"])
    for name, found in speeds.items():
        speed = statistics.median(found)
        print(f"{name:32}{speed:9,.0f} rows/s {speed / base:6.2f}   ({min(found):,.0f} to {max(found):,.0f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
