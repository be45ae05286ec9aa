"""Every value of a history against a slow and obvious computation, as logs come late, change or are excluded."""

import csv
import random
import shutil
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from daybreak.evaluation.scoring import StoredModel
from daybreak.features.history import state
from daybreak.features.history.carried import read_carried
from daybreak.ingest.convert import Converter
from daybreak.models.kinds import kind_of
from daybreak.registry import decisions
from daybreak.run.history import Historian
from daybreak.run.resources import Resources
from daybreak.run.stages import run_day
from daybreak.spark import InlineCluster
from daybreak.split.reading import read_range
from daybreak.split.row_ranges import row_ranges_of
from daybreak.storage.uris import locate
from tests.runs import QUICK, Project

DAYS = [date(2026, 10, 21) + timedelta(number) for number in range(8)]
"""The 25th has 25 hours in Paris."""
TICK, LAG, WITHIN, WINDOW_DAYS = timedelta(microseconds=1), timedelta(minutes=10), timedelta(hours=5), 3
USERS = ["busy"] * 6 + ["7", "007", str(2**53), str(2**53 + 1), "é", "rare", ""]
HISTORY = [
    {"name": "clicked", "by": "user", "of": "item", "where": "click", "last": 4},
    {"name": "recent", "by": "user", "of": "item", "last": 30, "days": 2},
    {"name": "session", "by": "user", "of": "item", "where": "click", "last": 3, "lag": "10m"},
    {"name": "liking", "by": ["user", "site"], "mean": "click", "days": 3},
    {"name": "spend", "by": "user", "mean": "amount", "where": "click", "days": 5, "lag": "10m"},
    {"name": "shown", "by": "item", "days": 2},
    {"name": "shown_today", "by": ["site", "item"], "days": 1, "lag": "10m"},
]


def midnight(day, zone):
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


def random_rows(draw, day, zone, count):
    """Times gather at the day's edges, at one instant, and a lag or a window away from those."""
    start, end = midnight(day, zone), midnight(day + timedelta(1), zone)
    noon = start + timedelta(hours=12)
    edges = [start, end - TICK, noon, noon, noon + LAG, noon + LAG - TICK, end - WITHIN, end - WITHIN - TICK]
    edges += [noon + LAG + WITHIN, noon + LAG + WITHIN - TICK]
    return [
        {
            "id": f"r{draw.getrandbits(60)}",
            "ts": draw.choice([draw.choice(edges), start + draw.random() * (end - start)]),
            "day": day,
            "user": draw.choice(USERS),
            "site": draw.choice(["a", "b", "b", ""]),
            "item": (item := draw.choice(["1", "2", "10", "x", ""])),
            "amount": draw.choice(["", 0, 1.5, 20, 1e15 * (draw.random() < 0.1)]),
            "click": int(draw.random() < (0.8 if item in ("1", "2") else 0.2)),
        }
        for _ in range(count)
    ]


def slow_value(feature, row, rows, zone, wait):
    """Compute a row's value straight from its definition. Labels are known `wait` after their rows."""
    by = [feature["by"]] if isinstance(feature["by"], str) else feature["by"]
    wait = wait if "click" in (feature.get("where"), feature.get("mean")) else timedelta(0)
    start, column = midnight(row["day"], zone), feature.get("of") or feature.get("mean")
    until = row["ts"] - LAG if "lag" in feature else start - TICK
    oldest = midnight(row["day"] - timedelta(feature.get("days", 90)), zone)
    usable = [
        each
        for each in rows
        if all(each[name] != "" for name in (*by, column or "id")) and each[feature.get("where", "id")]
        if oldest <= each["ts"] + wait <= max(until, start - TICK)
    ]
    own = [each for each in usable if all(each[name] == row[name] for name in by)]
    if "of" in feature:
        return [item for _, item in sorted(((each["ts"], each[column]) for each in own), reverse=True)][
            : feature["last"]
        ]
    if "mean" not in feature:
        return len(own)
    if not (overall := [each[column] for each in usable if each["ts"] + wait < start]):
        return None
    return pytest.approx((sum(each[column] for each in own) + 5 * sum(overall) / len(overall)) / (len(own) + 5))


class Logs:
    """A project whose files are kept in step with a plain list of their rows."""

    def __init__(self, folder, zone, path, has_events, cluster):
        events = [{"name": "click", "path": "clicks/*.csv", "key": "id", "within": "5h", "assume_complete": True}]
        self.project = Project(
            folder,
            timezone=zone,
            source={"path": path, "timestamp": "ts", "events": events * has_events},
            features={"categorical": ["item"], "history": HISTORY},
            model=QUICK,
            train={"window_days": WINDOW_DAYS},
            check={"max_champion_loss": None},
            gate={"min_positives": 2, "min_auc": None, "max_ne": None, "collapse_share": None},
        )
        self.zone, self.wait, self.cluster = zone, WITHIN * has_events, cluster
        self.files, self.excluded = defaultdict(list), set()

    @property
    def rows(self):
        return [row for (day, _), rows in self.files.items() if day not in self.excluded for row in rows]

    def put(self, day, name, rows):
        self.files[day, name] = rows
        self._write(f"logs/{day}/{name}.csv", rows, {"day", *(["click"] if self.wait else [])})
        self._write(f"clicks/{day}-{name}.csv", [row for row in rows if row["click"]], {"day", "click"})

    def _write(self, path, rows, hidden):
        (file := self.project.folder / path).parent.mkdir(parents=True, exist_ok=True)
        with file.open("w") as stream:
            writer = csv.DictWriter(stream, [name for name in rows[0] if name not in hidden], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(row | {"ts": row["ts"].isoformat()} for row in rows)

    def check_run(self, today):
        """Run a day, and compare what its version has for the rows of its window, and for its callers."""
        config, registry, known = self.project.config(), self.project.registry, self.rows
        folder = registry.folder(run_day(config, self.cluster, today).version)
        resources, by_id = Resources(InlineCluster(), config.work_location, registry), {row["id"]: row for row in known}
        days = {row["day"] for row in known if (today - row["day"]).days <= WINDOW_DAYS}
        converter = Converter(config.logs, resources.work, self.cluster)
        ranges = [each for day in days for each in row_ranges_of(converter.convert(day, True), resources.work, False)]
        historian = Historian(resources, config.logs, locate(self.project.folder / f"checked/{today}"))
        model, compared = historian.prepare(StoredModel(folder, kind_of(config.model)), ranges), 0
        for row_range in ranges:
            for row in model.inputs(row_range, read_range(resources.work, row_range, ["id"])).to_pylist():
                self._compare(HISTORY, row, by_id[row["id"]], known)
                compared += 1
        assert compared == sum(row["day"] in days for row in known)
        asked = [*known[-40:], {"user": "new", "site": "new", "item": "new"}]
        keys = pa.table({name: [row[name] for row in asked] for name in ("user", "site", "item")})
        for row in read_carried(folder / "features").filled(keys).to_pylist():
            self._compare(
                [each for each in HISTORY if "lag" not in each], row, row | {"day": today + timedelta(1)}, known
            )

    def _compare(self, features, found, row, known):
        expected = {each["name"]: slow_value(each, row, known, self.zone, self.wait) for each in features}
        assert {name: found[name] for name in expected} == expected, row


def play(logs, seed, days):
    draw, zone = random.Random(seed), logs.zone
    for number, today in enumerate(days):
        logs.put(today, "a", random_rows(draw, today, zone, 50))
        logs.put(today, "b", random_rows(draw, today, zone, 20))
        earlier = draw.choice(days[max(0, number - WINDOW_DAYS) : number] or [today])
        if number % 4 == 1:
            logs.put(earlier, f"late-{number}", random_rows(draw, earlier, zone, 10))
        elif number % 4 == 2:
            logs.put(earlier, "b", random_rows(draw, earlier, zone, 15))
        elif number == 3:
            decisions.exclude(logs.project.registry, earlier, "")
            logs.excluded.add(earlier)
        elif number == 4:
            shutil.rmtree(logs.project.folder / "work")
        logs.check_run(today)


@pytest.mark.parametrize(
    ("seed", "zone", "path"),
    [
        (0, "Europe/Paris", "logs/*/*.csv"),
        pytest.param(1, "Pacific/Auckland", "logs/{day}/*.csv", marks=pytest.mark.full),
        *(pytest.param(seed, "America/St_Johns", "logs/*/*.csv", marks=pytest.mark.full) for seed in (2, 3)),
    ],
)
def test_each_value_is_that_of_a_slow_computation(seed, zone, path, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MOST_PART_ENTRIES", 100)  # so that states have several parts, and ever more

    play(Logs(tmp_path, zone, path, False, InlineCluster()), seed, DAYS)


@pytest.mark.slow
@pytest.mark.full
def test_on_spark_a_label_from_events_counts_once_its_window_has_closed(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MOST_PART_ENTRIES", 100)

    play(Logs(tmp_path, "Europe/Paris", "logs/{day}/*.csv", True, cluster), 5, DAYS[3:6])
