"""What a day costs when it is tiny, when it is the thirtieth, and with no warm start: python -m benchmarks.month

Timed days are run by the command, from a cold start. The days between run in this process.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from daybreak import progress
from daybreak.cli.demo.logs import generate_days
from tests.runs import FIRST, Project, day

ROWS, TINY_ROWS, DAYS = 100_000, 6000, 30
DEFAULTS = {"model": {}, "train": {}, "gate": {}}


def timed(*arguments: object) -> tuple[float, str]:
    started = time.monotonic()
    finished = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)
    return time.monotonic() - started, finished.stdout


def run(title: str, project: Project, number: int, *options: str) -> float:
    seconds, output = timed("-m", "daybreak", "run", project.path, f"--day={day(number)}", "--json", *options)
    result = json.loads(output)
    rows, auc = result["rows"]["trained"], result["metrics"]["auc"]
    print(f"{title}: {seconds:.1f} s, {rows:,} rows learnt, AUC {auc:.4f}", flush=True)
    return seconds


def project_with(folder: Path, days: int, rows: int) -> Project:
    project = Project(folder, **DEFAULTS)
    for number, logged in enumerate(islice(generate_days(FIRST, rows), days), 1):
        project.write(number, logged.rows)
    return project


def main() -> None:
    progress.console.quiet = True
    with tempfile.TemporaryDirectory() as scratch:
        tiny, month = (
            project_with(Path(scratch, "tiny"), 2, TINY_ROWS),
            project_with(Path(scratch, "month"), DAYS, ROWS),
        )
        for project in (tiny, month):
            project.run(1)
        print(f"import tensorflow: {timed('-c', 'import tensorflow')[0]:.1f} s")
        run("A tiny day", tiny, 2)
        second = run("Day 2", month, 2)
        for number in range(3, DAYS):
            month.run(number)
        rival = Project(shutil.copytree(month.folder, Path(scratch, "rival"), ignore=shutil.ignore_patterns("logs")))
        shutil.copytree(month.folder / f"logs/{day(DAYS)}", rival.folder / f"logs/{day(DAYS)}")
        print(f"Day 30 takes {run('Day 30', month, DAYS) / second:.2f} times as long as day 2")
        run("Day 30, afresh on its window of 14 days", rival, DAYS, "--set=train.warm_start=false")
        for command in (["--help"], ["models", month.path]):
            print(f"daybreak {command[0]}: {timed('-m', 'daybreak', *command)[0]:.2f} s")


if __name__ == "__main__":
    main()
