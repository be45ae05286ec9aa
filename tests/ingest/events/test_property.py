"""Random streams against a plain, slow implementation. Each seed is hundreds of small cases, one for each key."""

import json
import random
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.ingest.converting import convert, put, stored

pytestmark = pytest.mark.slow

DAY = date(2026, 10, 25)
"""25 hours long in Paris."""
TICK, EPOCH = timedelta(microseconds=1), datetime(1970, 1, 1, tzinfo=UTC)
ZONES = [("Europe/Paris", "Asia/Kolkata"), ("Pacific/Auckland", "America/Los_Angeles"), ("UTC", "UTC")]
WINDOWS = [{"clicked": 3600, "bought": 2 * 86_400}, {"clicked": 7, "bought": 86_400}, {"clicked": 5000, "bought": 90}]


def midnight(day, zone):
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


def random_streams(seed, zone, windows):
    """Times gather at the edges of days and windows. One key in the end has half of all rows."""
    draw, start, end = random.Random(seed), midnight(DAY, zone), midnight(DAY + timedelta(1), zone)
    shown, events = [], defaultdict(list)
    for case in [*range(400), *["busy"] * 400]:
        key = {"user": draw.choice([f"{case}", f"0{case}"] * 5 + [None]), "site": draw.choice("ab")}
        for _ in range(draw.randrange(3)):
            at = draw.choice([start, end - TICK, start - TICK, *(start + draw.random() * (end - start) for _ in "123")])
            items = draw.sample("pqrs", draw.randrange(4))
            row = key | {"id": draw.choice([str(len(shown))] * 9 + [None]), "ts": at, "items": items}
            shown.append(row)
            if draw.random() < 0.2:
                shown.append(row | {"ts": at + draw.choice([-1, 0, 1]) * timedelta(seconds=1), "items": ["z"]})
            for name, seconds in windows.items():
                window = timedelta(seconds=seconds)
                for _ in range(draw.choice([0, 0, 1, 3])):
                    delay = draw.choice([-TICK, 0 * TICK, window, window + TICK, draw.uniform(-1, 2) * window])
                    other = draw.choice([{}, {}, {}, {"site": "c"}])
                    events[name].append(key | other | {"ts": at + delay, "amount": draw.choice([0, 9, 10, 10, 200])})
    draw.shuffle(shown)
    return shown, events


def write_by_day(folder, rows, zone, renamed=()):
    days = defaultdict(list)
    for row in rows:
        line = {dict(renamed).get(name, name): value for name, value in row.items()} | {"ts": row["ts"].isoformat()}
        days[row["ts"].astimezone(ZoneInfo(zone)).date()].append(json.dumps(line) + "\n")
    for day, lines in days.items():
        half = len(lines) // 2
        put(folder / f"{day}/a.jsonl", "".join(lines[:half]))
        put(folder / f"{day}/b.jsonl", "".join(lines[half:]))


def same_key(first, second):
    return first["user"] is not None and (first["user"], first["site"]) == (second["user"], second["site"])


def slowly(shown, events, zone, windows):
    start, end = midnight(DAY, zone), midnight(DAY + timedelta(1), zone)
    own, firsts = [row for row in shown if start <= row["ts"] < end], []
    for row in sorted(own, key=lambda row: row["ts"]):
        if row["id"] is None or all(row["id"] != earlier["id"] for earlier in firsts):
            firsts.append(row)
    rows, orphans = Counter(), {}
    counted = {name: [event for event in events[name] if event["amount"] > 9] for name in windows}
    for row in firsts:
        flags = [
            any(
                same_key(row, event) and 0 <= (event["ts"] - row["ts"]).total_seconds() <= seconds
                for event in counted[name]
            )
            for name, seconds in windows.items()
        ]
        rows.update((row["id"], (row["ts"] - EPOCH) // TICK, item, *flags, int(all(flags))) for item in row["items"])
    for name, seconds in windows.items():
        opening = midnight((start - timedelta(seconds=seconds)).astimezone(ZoneInfo(zone)).date(), zone)
        known = [row for row in shown if opening <= row["ts"] < end]
        today = [event for event in counted[name] if start <= event["ts"] < end]
        orphans[name] = sum(not any(same_key(row, event) for row in known) for event in today)
    return rows, len(own) - len(firsts), sum(not row["items"] for row in firsts), orphans


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 9))])
def test_rows_labels_and_counts_are_those_of_a_plain_implementation(tmp_path, cluster, seed):
    (zone, other_zone), windows = ZONES[seed % 3], WINDOWS[(seed + seed // 3) % 3]
    shown, events = random_streams(seed, zone, windows)
    write_by_day(tmp_path / "shown", shown, zone)
    streams = []
    for name, seconds in windows.items():
        last = {"user": "x", "site": "a", "ts": midnight(DAY + timedelta(5), zone), "amount": 0}
        write_by_day(tmp_path / name, [*events[name], last], other_zone, {"user": "who"})
        reading = {"path": name + "/{day}/*", "timezone": other_zone, "key": {"user": "who", "site": "site"}}
        streams.append({"name": name, "within": f"{seconds}s", "filter": "amount > 9"} | reading)
    source = {
        "path": "shown/{day}/*",
        "timestamp": "ts",
        "dedupe": "id",
        "events": streams,
        "explode": {"item": "items"},
    }

    clean = convert(
        tmp_path,
        cluster=cluster,
        day=DAY,
        timezone=zone,
        source=source,
        label="clicked and bought",
        features={"categorical": ["item"]},
    )

    rows, duplicates, empty_lists, orphans = slowly(shown, events, zone, windows)
    columns, manifest = ("id", "__time", "item", "clicked", "bought", "__label"), clean.manifest
    assert Counter(tuple(row[name] for name in columns) for row in stored(clean)) == rows
    assert len({row[3:5] for row in rows}) == 4
    assert (manifest.shaping.duplicates, manifest.shaping.empty_lists) == (duplicates, empty_lists)
    assert (manifest.rows.filtered, manifest.rows.rejected) == (duplicates + empty_lists, 0)
    assert {name: stream.counts.orphans for name, stream in manifest.streams.items()} == orphans
