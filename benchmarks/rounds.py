"""Time cold commands of Daybreak's and of the stock recipe in alternating rounds, stage by stage, with their memory.

A stage ends when the file appears that it writes last, so each command runs whole, as a user's would.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.workloads import write_configs, write_criteo_shaped

LAST_FILES = {
    "convert": "clean/all/latest.json",
    "encode": "runs/*/encoding.json",
    "train": "runs/*/training.json",
    "validate": "runs/*/validation/*/scoring.json",
}


@dataclass(frozen=True)
class Side:
    title: str
    stages: tuple[str, ...]
    config: str | None = None
    """Daybreak's, or None for the stock recipe."""
    is_tenth: bool = False
    goes_on: bool = False
    """It uses the workdir that the side before it has left."""


@dataclass(frozen=True)
class Ratio:
    """How many times as long one side takes as another: over these stages, or else in all."""

    title: str
    slow: Side
    fast: Side
    stages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timing:
    seconds: dict[str, float]
    peak_gb: dict[str, float]

    def total(self, stages: Sequence[str] = ()) -> float:
        return sum(self.seconds[stage] for stage in stages or self.seconds)

    def __str__(self) -> str:
        stages = (f"{name} {self.seconds[name]:.1f} s ({self.peak_gb[name]:.1f} GB)" for name in self.seconds)
        return f"{self.total():6.1f} s: {', '.join(stages)}"


SQL = Side("Daybreak, joins and SQL", ("convert",), "sql")
CHANGED = Side("Daybreak, a changed derive", ("convert",), "changed", goes_on=True)
STOCK_SQL, STOCK_CHANGED = Side("Stock, joins and SQL", ("sql",)), Side("Stock, a changed derive", ("changed",))
SQL_RATIOS = [
    Ratio("Joins and SQL, stock to Daybreak", STOCK_SQL, SQL),
    Ratio("A changed derive, stock to Daybreak", STOCK_CHANGED, CHANGED),
]


def run(side: Side, folder: Path, rows: int) -> Timing:
    if side.config:
        work, config = folder / "work/bench", folder / f"{side.config}.yaml"
        command, files = ["daybreak", side.stages[-1], config, "--day=2026-03-01"], LAST_FILES
        if not side.goes_on:
            shutil.rmtree(work, ignore_errors=True)
    else:
        work, files = folder / "stock", {stage: f"{stage}.done" for stage in side.stages}
        command = ["benchmarks.stock", folder, rows, *side.stages]
    start, memory = time.time(), _memory_while_running(command)
    ends = [next(work.glob(files[stage])).stat().st_mtime for stage in side.stages[:-1]] + [time.time()]
    seconds, peak_gb = {}, {}
    for stage, end in zip(side.stages, ends, strict=True):
        untimed = 0.0 if side.config else float((work / files[stage]).read_text())
        seconds[stage] = end - start + untimed
        peak_gb[stage] = max((size for when, size in memory if start <= when <= end), default=0) / 2**30
        start = end
    return Timing(seconds, peak_gb)


def _memory_while_running(arguments: Sequence[object]) -> list[tuple[float, int]]:
    """Run a module, and sample the resident memory of all its processes together."""
    samples, command = [], [sys.executable, "-m", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output, stderr=output, env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"})
        while process.poll() is None:
            with suppress(psutil.Error):  # one has just ended
                members = (process, *process.children(recursive=True))
                samples.append((time.time(), sum(member.memory_info().rss for member in members)))
            time.sleep(0.2)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{subprocess.list2cmdline(command)} failed:\n{output.read()[-4000:]}")
    return samples


def spread(values: Sequence[float], form: str = ".1f") -> str:
    """Give the median, with the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main(description: str | None, cases: dict[str, tuple[list[Side], list[Side]]], ratios: Sequence[Ratio]) -> None:
    """Run the chosen cases. Each has Daybreak's sides and the stock recipe's, and they take turns to go first."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", type=int, nargs="?", default=4_000_000, help="at least 100000")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    arguments, timings = parser.parse_args(), defaultdict[Side, list[Timing]](list)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {False: Path(scratch, "whole"), True: Path(scratch, "tenth")}
        for folder, rows in zip(folders.values(), (arguments.rows, arguments.rows // 10), strict=True):
            write_criteo_shaped(folder, rows)
            write_configs(folder)
        for number in range(1, arguments.rounds + 1):
            print(f"Round {number}, {arguments.rows:,} rows", flush=True)
            for ours, theirs in map(cases.get, arguments.cases):
                for side in ours + theirs if number % 2 else theirs + ours:
                    timings[side].append(run(side, folders[side.is_tenth], arguments.rows))
                    print(f"  {side.title:30}{timings[side][-1]}", flush=True)
            _summarise(timings, ratios)


def _summarise(timings: dict[Side, list[Timing]], ratios: Sequence[Ratio]) -> None:
    print("So far: the median, with the least and the most")
    for side, rounds in timings.items():
        stages = ", ".join(f"{stage} {spread([each.seconds[stage] for each in rounds])}" for stage in side.stages)
        peak = max(size for each in rounds for size in each.peak_gb.values())
        print(f"  {side.title:30}{spread([each.total() for each in rounds])} s, {peak:.1f} GB at most: {stages}")
    for ratio in (each for each in ratios if each.slow in timings and each.fast in timings):
        pairs = zip(timings[ratio.slow], timings[ratio.fast], strict=True)
        times = [slow.total(ratio.stages) / fast.total(ratio.stages) for slow, fast in pairs]
        print(f"  {ratio.title}: {spread(times)} times as long")
    sys.stdout.flush()
