"""Text to Parquet, beside stock Spark: python -m benchmarks.convert [ROWS]"""

import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path

import psutil

from benchmarks import stock
from benchmarks.workloads import write_criteo_shaped
from daybreak import progress
from daybreak.config.operations import SparkConfig
from daybreak.ingest.convert import Converter
from daybreak.spark import Cluster

ROUNDS = 3


def cpu_seconds() -> float:
    """Add up the time of this process, the JVM and its workers."""
    return sum(sum(each.cpu_times()[:4]) for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


def timed(work: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.monotonic(), cpu_seconds()
    work()
    return time.monotonic() - wall, cpu_seconds() - cpu


def compare(cluster: Cluster, folder: Path, rows: int) -> str:
    config = write_criteo_shaped(folder, rows)
    ours = timed(partial(Converter(config.logs, config.work_location, cluster).convert, date(2026, 3, 1), strict=True))
    theirs = timed(partial(stock.convert, cluster.session, folder))
    return "\n".join(
        f"{clock}: Daybreak {fast:.1f} s, stock Spark {slow:.1f} s; {slow / fast:.1f} times as fast"
        for clock, fast, slow in zip(("Wall clock", "CPU"), ours, theirs, strict=True)
    )


def main(rows: int = 4_000_000) -> None:
    progress.console.quiet = True
    spark = SparkConfig(master="local[2]", conf={"spark.driver.memory": "4g"})
    with tempfile.TemporaryDirectory() as scratch, Cluster(spark) as cluster:
        compare(cluster, Path(scratch, "warm-up"), 100_000)
        for number in range(ROUNDS):
            print(compare(cluster, Path(scratch, f"round-{number}"), rows), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
