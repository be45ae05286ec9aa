"""Days of plausible logs, and a workdir to check them in."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv

from daybreak.ingest.convert import Converter
from daybreak.spark import InlineCluster
from tests.support import checked_window, write_config

MONDAY = date(2026, 3, 2)
FEATURES = {
    "numeric": ["price", "discount", "change"],
    "categorical": ["user", "item", "device", "session", "weekday", "coupon"],
    "multi_hot": [{"name": "tags", "separator": "|"}],
}


def day_number(number):
    return MONDAY + timedelta(number)


def ordinary_day(number, rows=2000, rate=0.1, seed=0):
    """Columns by name. Users are many, items turn over, sessions are all new and the weekday is constant."""
    random, day = np.random.default_rng([seed, number + 100]), day_number(number)
    midnight = int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())
    device = random.integers(2, size=rows)
    return {
        "ts": midnight + np.sort(random.triangular(0, 60_000, 86_399, rows)).astype(int),
        "click": (random.random(rows) < rate * (0.5 + device)).astype(int),
        "price": random.lognormal(3, 1, rows).round(2),
        "discount": np.where(random.random(rows) < 0.8, 0, random.uniform(0.05, 0.5, rows).round(2)),
        "change": random.normal(size=rows).round(3),
        "user": random.zipf(1.1, rows) % 1_000_000,
        "item": random.integers(300, size=rows) + 60 * number,
        "device": device,
        "session": random.integers(2**60, size=rows),
        "weekday": np.full(rows, day.weekday()),
        "coupon": np.where(random.random(rows) < 0.9, "", random.choice(["a", "b"], rows)),
        "tags": np.array([f"t{first}|t{second}" for first, second in random.integers(30, size=(rows, 2))]),
    }


def take(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


class Project:
    def __init__(self, folder):
        self.folder, self.keys = folder, {"source": {"path": "{day}.csv", "timestamp": "ts"}, "label": "click"}
        self.configure(features=FEATURES)

    def configure(self, **keys):
        self.keys |= keys
        self.config = write_config(self.folder, **self.keys)

    def add(self, number, columns=None, **overrides):
        """Write a day's logs, and check it."""
        pyarrow.csv.write_csv(pa.table(columns or ordinary_day(number)), self.folder / f"{day_number(number)}.csv")
        return self.check(number, **overrides)

    def check(self, number, **overrides):
        return self.window(number, **overrides).check

    def window(self, number, excluded=(), accepted=()):
        clean = Converter(self.config.logs, self.config.work_location, InlineCluster()).convert(
            day_number(number), strict=False
        )
        return checked_window(self.config, clean, [*map(day_number, excluded)], [*map(day_number, accepted)])


def failed(result):
    return {finding.check for finding in result.findings if not finding.passed}
