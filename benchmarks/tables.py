"""What a day costs that touches few ids, with tables inside and beside: python -m benchmarks.tables

With --capped, the commands take a model from logs to scores while no process may allocate half of its tables.
That needs 8 GB of memory and 15 GB of disk.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pyarrow as pa
import yaml
from pyarrow import csv

from daybreak import progress
from daybreak.config.load import load_config
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster

IDS = [f"id{number}" for number in range(5)]
TOUCHED, ROUNDS = 0.02, 3
CAP_BYTES, CAPPED_IDS, CAPPED_WIDTH = 1_500_000_000, 3_000_000, 256
CAPPED = {
    "model": {"embedding_dim": CAPPED_WIDTH, "linear": False, "top_mlp": [32, 1]},
    "train": {"workers": 8, "optimizer": "rowwise_adagrad", "epochs": 1, "batch_size": 4096},
    "spark": {"master": "local[2]", "conf": {"spark.driver.memory": "600m"}},
}
PLAIN_ALLOCATORS = {"ARROW_DEFAULT_MEMORY_POOL": "system", "TF_ENABLE_ONEDNN_OPTS": "0"}
"""Arrow's own allocator and oneDNN's each reserve up to a gigabyte that they do not use, which the cap would count."""
CONSUME = """
import json, sys
from daybreak.consumer import load_champion
print(load_champion(sys.argv[1]).score(json.loads(sys.argv[2])))
"""


def day(number: int) -> date:
    return date(2026, 3, 1) + timedelta(number - 1)


def write_project(folder: Path, ids: int, touched: int, days: int, settings: dict[str, object]) -> Path:
    """Write logs and a config. The first day has each of `ids` once; all other rows have one of the same `touched`."""
    random, each, active = np.random.default_rng(0), ids // len(IDS), touched // len(IDS)
    for number in range(1, days + 1):
        everyone = np.arange(each if number == 1 else 0)
        regulars = np.arange(max(3 * active, each // 10 if number == 1 else 0, 8000)) % active * (each // active)
        numbers = np.concatenate([everyone, regulars])
        price = random.lognormal(size=len(numbers)).round(2)
        columns = {"click": np.int8(random.random(len(numbers)) < 0.6 / (1 + price**2)), "price": price}
        columns |= {name: (numbers * 2654435761 + at) % 2**32 for at, name in enumerate(IDS)}
        columns["ts"] = np.where(
            np.arange(len(numbers)) < len(everyone), *(f"{day(number)} 12:0{at}:00" for at in "01")
        )
        (file := folder / f"logs/{day(number)}.csv").parent.mkdir(parents=True, exist_ok=True)
        csv.write_csv(pa.table(columns), file)
    config = {
        "name": "tables",
        "source": {"path": "logs/{day}.csv", "timestamp": "ts"},
        "label": "click",
        "features": {"numeric": ["price"], "categorical": [{"name": name, "min_count": 1} for name in IDS]},
        "holdout": {"fraction": 0.05},
        "train": {"epochs": 1},
        # The first day is unlike the others on purpose, and the ids say nothing about clicks.
        "check": {"min_volume_ratio": "off", "ignore_features": "id*"},
        "gate": {"max_auc_loss": 0.2, "max_ne_loss": 0.2, "max_ne": "off", "max_calibration_ratio": "off"},
    }
    (folder / "daybreak.yaml").write_text(yaml.safe_dump(config | settings))
    return folder / "daybreak.yaml"


def stored_bytes(config: Path) -> np.ndarray:
    """Measure the registry and the workdir."""
    folders = (config.parent / "models", config.parent / "work")
    return np.array([sum(file.stat().st_size for file in each.rglob("*") if file.is_file()) for each in folders])


def describe_bytes(first: np.ndarray, later: np.ndarray) -> str:
    return "; ".join(
        f"{name} {before / 1e6:,.1f} MB, then {after / 1e6:,.1f} MB ({after / before:.1%})"
        for name, before, after in zip(("registry", "workdir"), first, later, strict=True)
    )


def compare(scratch: Path, ids: int) -> None:
    """Run the default model in this process: the same days on `ids` and on ten times as many, there in both forms."""
    projects = {
        (size, place): write_project(
            scratch / f"{place}-{size}", size, int(TOUCHED * ids), 1 + ROUNDS, {"export": {"tables": place}}
        )
        for size, place in ((ids, "beside"), (10 * ids, "beside"), (10 * ids, "inside"))
    }
    seconds, added = defaultdict(list), defaultdict(list)
    for number in range(1, 2 + ROUNDS):
        for key, config in projects.items():
            before, started, cpu = stored_bytes(config), time.monotonic(), time.process_time()
            with ranks_in_this_process():
                result = run_day(load_config(config), InlineCluster(), day(number))
            assert result.status == "promoted", result.reasons
            seconds[key].append((time.monotonic() - started, time.process_time() - cpu))
            added[key].append(stored_bytes(config) - before)
    print(f"Later days touch {int(TOUCHED * ids):,} ids.")
    for (size, place), ((first, _), *later) in seconds.items():
        wall, cpu = map(median, zip(*later, strict=True))
        print(
            f"{size:,} ids, {place}: {first:.1f} s, then {wall:.1f} s ({cpu:.1f} s of processor); "
            f"{describe_bytes(added[size, place][0], np.max(added[size, place][1:], 0))}"
        )


def under_cap(title: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Run Python with a limit on what it and each process below it may allocate, and report the most that any did."""
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=output,
            stderr=errors,
            env=os.environ | PLAIN_ALLOCATORS,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().data for each in (process, *process.children(recursive=True))))
            time.sleep(0.5)
        print(f"{title}: {time.monotonic() - started:.0f} s; the largest process had {peak / 1e6:,.0f} MB", flush=True)
        output.seek(0), errors.seek(0)
        return subprocess.CompletedProcess(arguments, process.returncode, output.read(), errors.read())


def succeeded(finished: subprocess.CompletedProcess[str]) -> str:
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def show_capped(scratch: Path) -> None:
    config = write_project(scratch, CAPPED_IDS, int(TOUCHED * CAPPED_IDS), 2, CAPPED | {"export": {"tables": "beside"}})
    print(f"Tables: {CAPPED_IDS * CAPPED_WIDTH * 4 / 1e6:,.0f} MB. A process may allocate {CAP_BYTES / 1e6:,.0f} MB.")
    added = []
    for number in (1, 2):
        before = stored_bytes(config)
        run = under_cap(f"Day {number}", "-m", "daybreak", "run", config, f"--day={day(number)}", "--json")
        assert json.loads(succeeded(run))["status"] == "promoted", run.stdout
        added.append(stored_bytes(config) - before)
    print(describe_bytes(*added))
    log = scratch / f"logs/{day(2)}.csv"
    print(len(succeeded(under_cap("predict", "-m", "daybreak", "predict", config, log)).splitlines()), "lines")
    rows = [{"price": 1.0} | {name: at for at, name in enumerate(IDS)}]
    print(succeeded(under_cap("The consumer", "-c", CONSUME, scratch / "models/tables", json.dumps(rows))))
    inside = ("-m", "daybreak", "train", config, f"--day={day(2)}", "--set", "export.tables=inside")
    refused = under_cap("With tables inside", *inside)
    assert refused.returncode, refused.stdout
    print(refused.stderr.strip().splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capped", action="store_true")
    parser.add_argument("--ids", type=int, default=100_000, help="in the smaller model")
    options, progress.console.quiet = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        show_capped(Path(scratch)) if options.capped else compare(Path(scratch), options.ids)


if __name__ == "__main__":
    main()
