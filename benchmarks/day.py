"""A whole day, from raw file to validated model, beside the stock recipe: python -m benchmarks.day [ROWS]"""

import sys
import tempfile
from datetime import date
from pathlib import Path

from benchmarks import stock
from benchmarks.workloads import HOLDOUT, Measure, measured, write_criteo_shaped
from daybreak import progress
from daybreak.config.operations import SparkConfig
from daybreak.config.root import Config
from daybreak.run.stages import run_day
from daybreak.spark import Cluster

STAGES = ("convert", "encode", "train", "validate")
SPARK = SparkConfig(master="local[2]", conf={"spark.driver.memory": "4g"})


def ours(config: Config, cluster: Cluster) -> list[Measure]:
    """Convert includes the day's statistics, encode the data check and a shuffle, and train the export."""
    measures = []
    for stage in STAGES:
        with measured() as measure:
            run_day(config, cluster, date(2026, 3, 1), stage)
        measures.append(measure)
    return measures


def theirs(folder: Path, cluster: Cluster, rows: int) -> list[Measure]:
    model, measures = stock.Model(folder), []
    for stage in (
        lambda: stock.convert(cluster.session, folder),
        lambda: stock.encode(cluster.session, folder),
        lambda: model.train(round(rows * (1 - HOLDOUT))),
        lambda: model.validate(round(rows * HOLDOUT)),
    ):
        with measured() as measure:
            untimed = stage()
        measure.seconds += untimed or 0
        measures.append(measure)
    return measures


def show(title: str, measures: list[Measure]) -> float:
    stages = (f"{each.seconds:6.1f} s {each.memory_mb:6,} MB" for each in measures)
    print(f"{title:34}", *stages, f"{(total := sum(each.seconds for each in measures)):6.1f} s", sep=" | ", flush=True)
    return total


def main(rows: int = 4_000_000) -> None:
    """Daybreak comes first, as the JVM does not give back the memory that the stock recipe makes it take."""
    progress.console.quiet, tenth = True, rows // 10
    cases = {"warm-up": (40_000, None), "tenth": (tenth, None), "whole": (rows, None)}
    cases |= {f"{size:,} ids a column": (tenth, size) for size in (tenth // 100, tenth // 10)}
    print(f"{'':34}", *(f"{stage:18}" for stage in STAGES), "all", sep=" | ")
    with tempfile.TemporaryDirectory() as scratch, Cluster(SPARK) as cluster:
        configs = {name: write_criteo_shaped(Path(scratch, name), *case) for name, case in cases.items()}
        seconds = {name: show(f"Daybreak, {name}", ours(config, cluster)) for name, config in configs.items()}
        for stage in (stock.convert, stock.encode):
            stage(cluster.session, Path(scratch, "warm-up"))
        for name in ("tenth", "whole"):
            slow = show(f"Stock, {name}", theirs(Path(scratch, name), cluster, cases[name][0]))
            print(f"Daybreak is {slow / seconds[name]:.1f} times as fast")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
