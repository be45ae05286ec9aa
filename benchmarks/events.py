"""How convert's time grows with the rows of two event streams. Run as `python -m benchmarks.events`.

The config is examples/events.yaml: dedupe, a click stream in another zone, and orphans counted. Spark is warmed up
first, so that its start does not flatter the ratio. In the last case half of all impressions and clicks share one key.
"""

import argparse
import shutil
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from daybreak.cli.demo.logs import generate_days
from daybreak.cli.demo.streams import FIRST_DAY, as_streams, write_streams
from daybreak.config.load import load_config
from daybreak.config.operations import SparkConfig
from daybreak.cores import cores
from daybreak.ingest.convert import Converter
from daybreak.spark import Cluster

EXAMPLE = Path(__file__).parents[1] / "examples/events.yaml"
MOST_RATIO = 12


def with_one_busy_key(rows):
    keys = pc.if_else(np.arange(len(rows)) % 2 == 0, "busy", rows["impression"])
    return rows.set_column(0, "impression", keys)


def seconds_to_convert(cluster, rows, is_skewed=False):
    own = as_streams(next(generate_days(FIRST_DAY, rows)))
    following = as_streams(next(islice(generate_days(FIRST_DAY, 1000), 1, None)))
    if is_skewed:
        own = own._replace(impressions=with_one_busy_key(own.impressions), clicks=with_one_busy_key(own.clicks))
    with tempfile.TemporaryDirectory(prefix="daybreak-events-") as folder:
        write_streams(Path(folder, "data/events"), [own, following])
        config = load_config(shutil.copy(EXAMPLE, folder), ["source.dedupe=[impression, ts]"] if is_skewed else [])
        started = time.monotonic()
        manifest = Converter(config.logs, config.work_location, cluster).convert(FIRST_DAY, strict=True).manifest
        seconds = time.monotonic() - started
    assert is_skewed or (manifest.rows.kept, manifest.positives) == (rows, pc.sum(own.labelled["click"]).as_py())
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000, help="impressions in the smaller day")
    rows = parser.parse_args().rows
    with Cluster(SparkConfig(master=f"local[{cores()}]")) as cluster:  # or the driver would do the small day itself
        seconds_to_convert(cluster, 10_000)
        small, large = seconds_to_convert(cluster, rows), seconds_to_convert(cluster, 10 * rows)
        skewed = seconds_to_convert(cluster, 10 * rows, is_skewed=True)
    print(f"{rows:,} impressions: {small:.1f} s")
    print(f"{10 * rows:,} impressions: {large:.1f} s, {large / small:.1f} times as long (at most {MOST_RATIO})")
    print(f"{10 * rows:,} impressions, half with one key: {skewed:.1f} s")
    raise SystemExit(large / small > MOST_RATIO)


if __name__ == "__main__":
    main()
