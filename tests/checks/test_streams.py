"""Stalled and unreadable event streams."""

from datetime import date

import numpy as np
import pytest

from daybreak.checks.samples import DaySample
from daybreak.checks.streams import check_streams
from daybreak.ingest.manifest import EventCounts, StreamDay
from tests.support import write_config

TRAFFIC = np.array([2, 1, 1, 1, 1, 2, 4, 6, 8, 9, 9, 9, 9, 9, 9, 9, 9, 9, 10, 10, 10, 8, 6, 4]) * 100
NIGHT_OFF = np.where(np.arange(24) < 8, 0, TRAFFIC)


def failures(folder, by_hour, within="1h", traffic=TRAFFIC, before=(), rejected=0, **limits):
    stream = {"name": "clicked", "path": "clicks", "key": "id", "within": within}
    source = {"path": "log", "timestamp": "ts", "events": [stream]}
    config = write_config(folder, source=source, label="clicked", features={"numeric": ["x"]}, check=limits)
    counts = EventCounts(events=1, orphans=0, matched=1, read=100, rejected=rejected)
    hours = {"by_hour": list(map(int, by_hour)), "hours_before": list(map(int, before))}
    found = StreamDay(counts=counts, rejected_example="clicks, line 2", latest=None, usual_silence=0, **hours)
    sample = DaySample(date(2026, 3, 1), np.zeros(traffic.sum()), traffic, {})
    return [
        each.reason for each in check_streams(config.logs, config.check, {"clicked": found}, sample) if not each.passed
    ]


def silenced(counts, first, end):
    return [0 if first <= hour < end else count for hour, count in enumerate(counts)]


def test_hours_without_events_fail_the_day_where_there_were_impressions(tmp_path):
    clicks = silenced(np.resize(TRAFFIC, 25) // 10, 14, 16)

    assert failures(tmp_path, clicks) == [
        "clicked has no events from 2026-03-01 14:00 to 2026-03-01 16:00, which should hold about 11% of them "
        "(check.max_stalled_share is 0.05)."
    ]
    assert not failures(tmp_path, clicks, traffic=np.array(silenced(TRAFFIC, 14, 16)))
    assert not failures(tmp_path, clicks, max_stalled_share=False)


@pytest.mark.parametrize("events_a_day", [3, 30, 300])
def test_a_sparse_stream_is_not_taken_for_a_stalled_one(tmp_path, events_a_day):
    days = np.random.default_rng(0).poisson(np.resize(TRAFFIC, 25) / TRAFFIC.sum() * events_a_day, (30, 25))

    assert not [reason for counts in days for reason in failures(tmp_path, counts)]


def test_conversions_may_keep_their_own_hours_but_not_miss_a_day(tmp_path):
    purchases = np.resize(NIGHT_OFF, 72) // 10

    assert not failures(tmp_path, purchases, "2d", before=purchases[:24])
    assert failures(tmp_path, silenced(purchases, 24, 48), "2d", before=purchases[:24])


def test_a_stream_with_many_unreadable_rows_fails_the_day(tmp_path):
    (reason,) = failures(tmp_path, np.resize(TRAFFIC, 25), rejected=6)

    assert "6 of 100 rows of clicked (6.0%) could not be read, such as clicks, line 2" in reason
