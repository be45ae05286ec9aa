"""What history gains, and how its cost grows: python -m benchmarks.history --help

Gains come from replays, which score each day with the champion of the day before. The last two days are reported.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import roc_auc_score

from daybreak import progress
from daybreak.config.load import load_config
from daybreak.config.operations import SparkConfig
from daybreak.config.root import Config
from daybreak.cores import cores
from daybreak.features.history.carried import write_carried
from daybreak.ingest.convert import Converter
from daybreak.registry.store import Registry
from daybreak.run.history import Historian
from daybreak.run.replay import Replayer
from daybreak.run.resources import Resources
from daybreak.spark import Cluster, InlineCluster
from daybreak.split.row_ranges import row_ranges_of

FIRST_DAY, TOPICS, ITEMS, ROWS_PER_FILE = date(2026, 3, 1), 20, 400, 500_000
SEQUENCE = {"name": "clicked", "by": "user", "of": "topic", "where": "click", "last": 50}
LIKING = {"name": "liking", "by": ["user", "topic"], "mean": "click", "days": 14}
SHOWN = {"name": "shown", "by": "item", "days": 7}


def config_in(folder: Path, document: dict[str, Any]) -> Config:
    (folder / "daybreak.yaml").write_text(yaml.safe_dump(document))
    return load_config(folder / "daybreak.yaml")


def generated_config(folder: Path, **features: object) -> Config:
    source = {"path": "{day}/*.parquet", "timestamp": "ts"}
    features = {"categorical": ["item", "topic"]} | features
    return config_in(folder, {"name": "bench", "source": source, "label": "click", "features": features})


def tastes(seed: int, users: int, rows: int) -> Iterator[pd.DataFrame]:
    """Generate days on which each user has two favourite topics, which no column shows.

    `by_hand` counts the user's clicks on the row's topic on earlier days.
    """
    random = np.random.default_rng(seed)
    favourites, appeal = random.integers(TOPICS, size=(users, 2)), random.normal(0, 0.3, ITEMS)
    clicks, start = np.zeros((users, TOPICS)), np.datetime64(FIRST_DAY, "ms")
    while True:
        user, item = random.integers(users, size=rows), random.integers(ITEMS, size=rows)
        topic, times = item % TOPICS, start + np.sort(random.integers(86_400_000, size=rows))
        logits = -2.5 + appeal[item] + 3 * (favourites[user] == topic[:, None]).any(axis=1)
        click = (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(np.int8)
        columns = {"ts": times, "user": user, "item": item, "topic": topic, "by_hand": clicks[user, topic]}
        yield pd.DataFrame(columns | {"click": click})
        np.add.at(clicks, (user, topic), click)
        start += np.timedelta64(1, "D")


def write_day(folder: Path, day: date, rows: pd.DataFrame) -> None:
    (folder / str(day)).mkdir()
    for start in range(0, len(rows), ROWS_PER_FILE):
        rows[start : start + ROWS_PER_FILE].to_parquet(folder / f"{day}/{start}.parquet", index=False)


def print_gains(configs: dict[str, Config], first: date, last: date) -> None:
    """Print each config's AUC on the last two days, and its paired gain over the first."""
    base, *others = configs
    with InlineCluster() as cluster, Replayer(configs[base], cluster, first, last) as replayer, progress.silenced():
        replays = [replayer.replay(config, name) for name, config in configs.items()]
        found = replayer.pair(replays, replayer.days[-2:]).against_first
    print(f"{base}: AUC {found[0].champion.auc:.4f}")
    for name, each in zip(others, found, strict=True):
        gain = each.gain()
        print(f"{name}: AUC {each.candidate.auc:.4f}, {gain.value:+.4f} ({gain.low:+.4f} to {gain.high:+.4f})")


def on_tastes(folder: Path, seed: int, rows: int, days: int) -> None:
    logged = dict(zip(days_from_first(days), tastes(seed, rows // 20, rows), strict=False))
    for day, each in logged.items():
        write_day(folder, day, each)
    scored = pd.concat(list(logged.values())[-2:])
    print(f"the count by hand, as the score: AUC {roc_auc_score(scored['click'], scored['by_hand']):.4f}")
    configs = {
        "the count by hand, as a feature": generated_config(folder, numeric=["by_hand"]),
        "no history": generated_config(folder),
        "a sequence": generated_config(folder, history=[SEQUENCE]),
        "a sequence and a mean": generated_config(folder, history=[SEQUENCE, LIKING]),
    }
    print_gains(configs, FIRST_DAY, max(logged))


def on_kuairand(folder: Path, data: Path, last: date) -> None:
    text = (Path(__file__).parents[1] / "examples/kuairand.yaml").read_text()
    document = yaml.safe_load(text.replace("data/kuairand", str(data.resolve())))
    without = document | {"features": document["features"] | {"history": []}}
    configs = {"KuaiRand without history": config_in(folder, without), "with it": config_in(folder, document)}
    print_gains(configs, date(2022, 4, 25), last)


def seconds_for_a_day(folder: Path, cluster: Cluster, rows: int, users: int) -> float:
    """Time the third day's states, its rows' values and the carried tables. A fifth of all rows are one user's."""
    folder.mkdir()
    config, days = generated_config(folder, history=[SEQUENCE, LIKING, SHOWN]), days_from_first(3)
    resources = Resources(cluster, work := config.work_location, Registry(config.registry_location))
    for day, logged in zip(days, tastes(0, users, rows), strict=False):
        write_day(folder, day, logged.assign(user=logged["user"].where(logged.index % 5 > 0, 0)))
    *earlier, today = (Converter(config.logs, work, cluster).convert(day, strict=True) for day in days)
    before = Historian(resources, config.logs, work / "before", earlier).write_states(config.features.history)
    historian, started = Historian(resources, config.logs, work / "today", [*earlier, today]), time.monotonic()
    histories = [historian.current(each.state.definition, each) for each in before]
    historian.columns(histories, row_ranges_of(today, work, is_fixed=False))
    write_carried(cluster, histories, today.day, work / "features")
    return time.monotonic() - started


def on_scale(folder: Path, rows: int) -> None:
    users = rows // 20
    sizes = {"warming up": (rows, users), "base": (rows, users), "rows": (10 * rows, users), "keys": (rows, 10 * users)}
    spark = SparkConfig(master=f"local[{cores()}]")  # left to itself, the driver would do the smaller sizes
    with Cluster(spark) as cluster, progress.silenced():
        seconds = {name: seconds_for_a_day(folder / name, cluster, *size) for name, size in sizes.items()}
    print(f"{rows:,} rows a day of {users:,} users: {seconds['base']:.1f} s")
    for name in ("rows", "keys"):
        print(f"ten times the {name}: {seconds[name]:.1f} s, {seconds[name] / seconds['base']:.1f} times as long")


def days_from_first(count: int) -> Sequence[date]:
    return [FIRST_DAY + timedelta(number) for number in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["tastes", "scale"], help="tastes, scale; by default both.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=60_000, help="Of a day of tastes; a day of scale has ten times.")
    parser.add_argument("--days", type=int, default=8)
    parser.add_argument("--kuairand", type=Path, help="The folder that examples/kuairand.yaml calls data/kuairand.")
    parser.add_argument("--last", type=date.fromisoformat, default="2022-05-05", help="KuaiRand's last day.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(tempfile.mkdtemp(dir=scratch)) for name in ("tastes", "scale", "kuairand")}
        if "tastes" in options.parts:
            on_tastes(folders["tastes"], options.seed, options.rows, options.days)
        if "scale" in options.parts:
            on_scale(folders["scale"], 10 * options.rows)
        if options.kuairand:
            on_kuairand(folders["kuairand"], options.kuairand, options.last)


if __name__ == "__main__":
    main()
