"""When a day's labels are final, and what changes them."""

import shutil
from datetime import UTC, date, datetime, timedelta

import pytest

from daybreak.checks.day import Checker
from daybreak.config.logs import streams_needed
from daybreak.errors import PermanentError
from daybreak.ingest import convert
from daybreak.ingest.convert import Converter
from daybreak.ingest.events.files import require_reach
from daybreak.ingest.manifest import EventCounts, StreamDay
from daybreak.registry.store import Registry
from daybreak.run.window import check_window
from tests.ingest.converting import DAY, NoCluster, column, put, reasons
from tests.support import converter_for, write_config

SHOWN = "id,ts,user\na,2026-03-01T10:00:00,ann\nb,2026-03-01T23:50:00,bob\nc,2026-03-05T00:00:00,cat\n"


def configured(folder, zone="UTC", **stream):
    stream = {"name": "clicked", "path": "clicks/{day}/*", "key": "id", "within": "1h"} | stream
    source = {"path": "shown/{day}.csv", "timestamp": "ts", "events": [stream]}
    return write_config(folder, timezone=zone, source=source, label="clicked", features={"categorical": ["user"]})


def test_a_day_needs_each_stream_until_its_window_closes(tmp_path):
    config = configured(tmp_path, "Europe/Paris", within="1d 30m")
    start, end = datetime(2026, 3, 28, 23, tzinfo=UTC), datetime(2026, 3, 29, 22, tzinfo=UTC)
    closing = end + timedelta(days=1, minutes=30)

    assert streams_needed(config.logs, date(2026, 3, 29)) == [
        ("source", "shown/{day}.csv", "Europe/Paris", start, end),
        ("clicked", "clicks/{day}/*", "Europe/Paris", start, closing),
    ]
    assert config.logs.last_complete_day(closing) == date(2026, 3, 29)
    assert config.logs.last_complete_day(closing - timedelta(seconds=1)) == date(2026, 3, 28)


def test_a_day_whose_window_is_open_is_refused_whatever_its_files(tmp_path):
    converter = converter_for(
        configured(tmp_path, within="7d"), NoCluster(), now=datetime(2026, 3, 8, 23, 59, tzinfo=UTC)
    )

    with pytest.raises(PermanentError, match=r"closes at 2026-03-09 00:00 UTC.*newest mature day is 2026-02-28"):
        converter.convert(DAY, strict=True)


def test_a_stream_without_files_is_refused_before_spark_starts(tmp_path):
    put(tmp_path / "shown/2026-03-01.csv", SHOWN)

    with pytest.raises(PermanentError, match=r"not mature: no file of clicked matches clicks/2026-03-01/\*"):
        converter_for(configured(tmp_path), NoCluster()).convert(DAY, strict=True)


@pytest.mark.parametrize(
    ("stream", "file", "minutes_short", "is_mature"),
    [
        ({}, "2026-03-02/a", 0, True),
        ({}, "2026-03-02/a", 30, False),
        ({}, "2026-03-02/a", 4, True),
        ({}, "2026-03-01/a", 4, False),
        ({}, "2026-03-02/_SUCCESS", 30, True),
        ({}, "2026-03-01/_SUCCESS", 30, False),
        ({}, "2026-03-04/a", 30, True),
        ({"assume_complete": True}, "2026-03-01/a", 30, True),
        ({"timezone": "America/New_York"}, "2026-03-01/_SUCCESS", 30, True),
        ({"path": "clicks/{day}/{hour}/*"}, "2026-03-02/00/a", 30, True),
        ({"path": "clicks/{day}/{hour}/*"}, "2026-03-02/00/_SUCCESS", 30, True),
        ({"path": "clicks/{day}/{hour}/*", "within": "2h"}, "2026-03-02/00/a", 30, False),
        ({"path": "clicks/{day}.csv"}, "2026-03-02.csv", 30, False),
        ({"path": "clicks/all.csv"}, "all.csv", 4, True),
        ({"path": "clicks/all.csv"}, "all.csv", 30, False),
    ],
)
def test_a_stream_must_show_that_it_has_come_as_far_as_the_window(tmp_path, stream, file, minutes_short, is_mature):
    put(tmp_path / "clicks" / file, "")

    assert has_caught_up(configured(tmp_path, **stream), minutes_short, minutes_since=120) == is_mature


def test_an_hour_that_has_just_ended_may_still_be_filling(tmp_path):
    config = configured(tmp_path, path="clicks/{day}/{hour}/*")
    put(tmp_path / "clicks/2026-03-02/00/a", "")

    assert [has_caught_up(config, minutes_short, minutes_since=10) for minutes_short in (30, 4)] == [False, True]
    put(tmp_path / "clicks/2026-03-02/00/_SUCCESS", "")
    assert has_caught_up(config, minutes_short=30, minutes_since=10)


def has_caught_up(config, minutes_short, minutes_since):
    end = streams_needed(config.logs, DAY)[1].end
    found = StreamDay(
        counts=EventCounts(events=1, orphans=0, matched=1, read=1, rejected=0),
        rejected_example=None,
        by_hour=[],
        hours_before=[],
        latest=end - timedelta(minutes=minutes_short),
        usual_silence=timedelta(minutes=5),
    )

    try:
        refusal = require_reach(config.logs, DAY, {"clicked": found}, end + timedelta(minutes=minutes_since))
    except PermanentError as error:
        refusal = str(error)

    assert refusal is None or "not mature: the files of clicked end at" in refusal
    return refusal is None


@pytest.mark.slow
def test_a_day_waits_for_its_stream_and_follows_late_files_until_they_expire(tmp_path, cluster):
    config = configured(tmp_path)
    put(tmp_path / "shown/2026-03-01.csv", SHOWN)
    put(tmp_path / "clicks/2026-03-01/a.csv", "id,ts\na,2026-03-01T10:05:00\n")
    with pytest.raises(
        PermanentError, match="clicked end at 2026-03-01 10:05 UTC, and its window closes at 2026-03-02"
    ):
        Converter(config.logs, config.work_location, cluster).convert(DAY, strict=True)

    put(tmp_path / "clicks/2026-03-02/_SUCCESS", "")
    first = Converter(config.logs, config.work_location, NoCluster()).convert(DAY, strict=True)
    put(tmp_path / "clicks/2026-03-02/late.csv", "ts;id\n2026-03-02T00:10:00;b\nnever;a\n")
    second = Converter(config.logs, config.work_location, cluster).convert(DAY, strict=True)
    shutil.rmtree(tmp_path / "clicks/2026-03-01")

    assert (column(first, "clicked"), column(second, "clicked")) == ([1, 0], [1, 1])
    assert "too far outside the day for clicked" in reasons(second)[4]
    assert "late.csv, line 3: ts is 'never'" in second.manifest.streams["clicked"].rejected_example
    assert first.manifest.data_id != second.manifest.data_id
    assert first.manifest.sources[0].digest == second.manifest.sources[0].digest
    assert Converter(config.logs, config.work_location, NoCluster()).convert(DAY, strict=True) == second

    put(tmp_path / "shown/2026-02-27.csv", SHOWN)
    pointer = Registry(config.registry_location).pointer()
    converter, checker = (
        Converter(config.logs, config.work_location, NoCluster()),
        Checker(config.check, config.logs, config.work_location),
    )
    window, _ = check_window(converter, checker, [date(2026, 2, 27)], second, pointer)

    assert [clean.day for clean in window.days] == [DAY]
    assert any("2026-02-27 is passed over: The labels of 2026-02-27 are not mature" in note for note in window.notes)


@pytest.mark.slow
def test_a_stream_that_is_completed_during_the_conversion_does_not_vouch_for_it(tmp_path, cluster, monkeypatch):
    put(tmp_path / "shown/2026-03-01.csv", SHOWN)
    put(tmp_path / "clicks/2026-03-01/a.csv", "id,ts\na,2026-03-01T10:05:00\n")
    run_plan = convert.run_plan

    def while_the_rest_arrives(*arguments):
        if not (tmp_path / "clicks/2026-03-02").exists():
            put(tmp_path / "clicks/2026-03-02/a.csv", "id,ts\nb,2026-03-02T00:10:00\n")
            put(tmp_path / "clicks/2026-03-02/_SUCCESS", "")
        return run_plan(*arguments)

    monkeypatch.setattr(convert, "run_plan", while_the_rest_arrives)

    clean = converter_for(configured(tmp_path, count_orphans=False), cluster).convert(DAY, strict=True)

    assert column(clean, "clicked") == [1, 1]
