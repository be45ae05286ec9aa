"""What a day costs when it is tiny, when it is the thirtieth, and with no warm start: python -m benchmarks.month

Timed days are run by the command, from a cold start. The days between run in this process.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from itertools import islice
from pathlib import Path

from pyarrow import csv

from daybreak import progress
from daybreak.cli.demo.logs import generate_days
from daybreak.config.load import load_config
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster

ROWS, TINY_ROWS, DAYS = 100_000, 6000, 30
FIRST = date(2026, 3, 1)
CONFIG = """
name: month
source: {path: "logs/{day}/*.csv", timestamp: ts}
label: click
features:
  numeric: [price]
  categorical: [user, item]
  multi_hot: [{name: tags, separator: "|"}]
"""


def day(number: int) -> date:
    return FIRST + timedelta(number - 1)


def timed(*arguments: object) -> tuple[float, str]:
    started = time.monotonic()
    finished = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)
    return time.monotonic() - started, finished.stdout


def run(title: str, config: Path, number: int, *options: str) -> float:
    seconds, output = timed("-m", "daybreak", "run", config, f"--day={day(number)}", "--json", *options)
    result = json.loads(output)
    rows, auc = result["rows"]["trained"], result["metrics"]["auc"]
    print(f"{title}: {seconds:.1f} s, {rows:,} rows learnt, AUC {auc:.4f}", flush=True)
    return seconds


def run_untimed(config: Path, number: int) -> None:
    with ranks_in_this_process():
        run_day(load_config(config), InlineCluster(), day(number))


def write_project(folder: Path, days: int, rows: int) -> Path:
    """Write the logs and a config, and return the config's path."""
    for number, logged in enumerate(islice(generate_days(FIRST, rows), days), 1):
        (logs := folder / f"logs/{day(number)}").mkdir(parents=True)
        csv.write_csv(logged.rows, logs / "part.csv")
    (config := folder / "daybreak.yaml").write_text(CONFIG)
    return config


def main() -> None:
    progress.console.quiet = True
    with tempfile.TemporaryDirectory() as scratch:
        tiny = write_project(Path(scratch, "tiny"), 2, TINY_ROWS)
        month = write_project(Path(scratch, "month"), DAYS, ROWS)
        for config in (tiny, month):
            run_untimed(config, 1)
        print(f"import tensorflow: {timed('-c', 'import tensorflow')[0]:.1f} s")
        run("A tiny day", tiny, 2)
        second = run("Day 2", month, 2)
        for number in range(3, DAYS):
            run_untimed(month, number)
        rival = shutil.copytree(month.parent, Path(scratch, "rival"), ignore=shutil.ignore_patterns("logs"))
        shutil.copytree(month.parent / f"logs/{day(DAYS)}", rival / f"logs/{day(DAYS)}")
        print(f"Day 30 takes {run('Day 30', month, DAYS) / second:.2f} times as long as day 2")
        run("Day 30, afresh on its window of 14 days", rival / month.name, DAYS, "--set=train.warm_start=false")
        for command in (["--help"], ["models", month]):
            print(f"daybreak {command[0]}: {timed('-m', 'daybreak', *command)[0]:.2f} s")


if __name__ == "__main__":
    main()
