"""The demo's logs as they arrive before anyone has labelled them: impressions and clicks, in hourly files.

`python -m daybreak.cli.demo.streams DIR` writes those that examples/events.yaml reads.
"""

import argparse
from collections.abc import Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from daybreak.cli.demo.logs import LoggedDay, generate_days

FIRST_DAY = date(2026, 3, 1)
CLICKS_ZONE = "America/Los_Angeles"
"""Names the clicks' folders. Those of the impressions are in UTC."""
WINDOW_MILLISECONDS = 3_600_000
FAULT_SHARE = 0.03
"""Of each kind: redelivered impressions, and clicks that are repeated, too early, too late or orphans."""
_INSTANT = pa.timestamp("ms", "UTC")


class StreamedDay(NamedTuple):
    labelled: pa.Table
    """Each impression once, with its id and its true label."""
    impressions: pa.Table
    clicks: pa.Table
    duplicates: int
    orphans: int


def as_streams(logged: LoggedDay) -> StreamedDay:
    """Split a day into impressions and clicks.

    Only clicks within an hour of their impression count, and they give exactly the log's labels.
    """
    random, size = np.random.default_rng(logged.day.toordinal()), len(logged.rows)
    ids = np.char.add(f"{logged.day:%m%d}-", np.arange(size).astype(str))
    labelled = logged.rows.add_column(0, "impression", pa.array(ids))
    times, is_click = np.asarray(labelled["ts"].cast(_INSTANT).cast(pa.int64())), np.asarray(labelled["click"]) == 1
    again, repeated, early, late, orphans = (random.random(size) < FAULT_SHARE for _ in range(5))
    delays = np.minimum(random.exponential(WINDOW_MILLISECONDS / 6, size), WINDOW_MILLISECONDS).astype(np.int64)
    kinds = [
        (ids, times + delays, is_click),
        (ids, times + delays // 2, is_click & repeated),
        (ids, times - 1 - delays // 100, early),
        (ids, times + WINDOW_MILLISECONDS + 1 + delays, late),
        (np.char.add("lost-", ids), times, orphans),
    ]
    clicks = pa.concat_tables(
        pa.table({"impression": keys[chosen], "ts": np.datetime_as_string(at[chosen].view("M8[ms]"), timezone="UTC")})
        for keys, at, chosen in kinds
    )
    shown = labelled.drop_columns("click")
    return StreamedDay(
        labelled, pa.concat_tables([shown, shown.filter(again)]), clicks, int(again.sum()), int(orphans.sum())
    )


def write_streams(folder: Path, days: Sequence[StreamedDay]) -> None:
    _write_hourly(folder / "impressions", pa.concat_tables(day.impressions for day in days), "UTC")
    _write_hourly(folder / "clicks", pa.concat_tables(day.clicks for day in days), CLICKS_ZONE)


def _write_hourly(folder: Path, rows: pa.Table, zone: str) -> None:
    local = pc.local_timestamp(rows["ts"].cast(_INSTANT).cast(pa.timestamp("ms", zone)))
    hours = np.asarray(local).astype("M8[h]")
    for hour in np.unique(hours):
        file = folder / f"{str(hour).replace('T', '/')}.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        csv.write_csv(rows.filter(hours == hour), file)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the impressions and clicks that examples/events.yaml reads.")
    parser.add_argument("folder", type=Path, help="where impressions/ and clicks/ are made")
    parser.add_argument("--days", type=int, default=3, help=f"mature days from {FIRST_DAY}; one more is written")
    parser.add_argument("--rows", type=int, default=30_000, help="impressions a day")
    options = parser.parse_args()
    if min(options.days, options.rows) < 1:
        parser.error("--days and --rows must be at least 1")
    logged = list(islice(generate_days(FIRST_DAY, options.rows), options.days + 1))
    write_streams(options.folder, [as_streams(day) for day in logged])
    print(f"Wrote to {options.folder}. The labels of {FIRST_DAY} to {logged[-2].day} are mature.")


if __name__ == "__main__":
    main()
