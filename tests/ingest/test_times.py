"""Timestamps, and the days that they assign."""

import time
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.ingest.errors import NoRowsError
from tests.ingest.converting import NoCluster, column, convert, parquet, put, reasons

TIMED = {"timestamp": "ts"}
INSTANT = datetime(2026, 3, 1, 9, 30, tzinfo=UTC)


def log(*times):
    return "ts,user,price,click\n" + "".join(f'"{value}",a,1,1\n' for value in times)


def rows_by_day(clean):
    return {day: manifest.rows.read for day, manifest in clean.conversion.days.items()}


@pytest.mark.parametrize(
    ("value", "time_format"),
    [
        *((value, None) for value in ("2026-03-01T09:30:00Z", "2026-03-01 10:30", "2026-03-01T04:30:00.000-05:00")),
        *((value, None) for value in ("2026/03/01 9:30:00 UTC", "2026-03-01 09:30:00.000000000 +0000")),
        *((value, None) for value in ("2026-03-01 09:30:00.000 Z", "2026-03-01T10:30+01:00[Europe/Paris]")),
        *((1772357400 * 1000**power, None) for power in range(4)),
        ("01/03/2026 10:30", "%d/%m/%Y %H:%M"),
        ("3/1/2026 10:30:00.0 AM", "%m/%d/%Y %I:%M:%S.%f %p"),
        ("1 Mar 2026 11:30 +0200", "%d %b %Y %H:%M %z"),
        ("202603011030", "%Y%m%d%H%M"),
        ("46082.4375", "excel"),
        ("1772357400", "epoch"),
    ],
)
def test_each_spelling_gives_the_same_instant(tmp_path, value, time_format):
    clean = convert(tmp_path, log(value), source=TIMED | {"timestamp_format": time_format}, timezone="Europe/Paris")

    assert column(clean, "ts") == [INSTANT]


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (INSTANT, {}),
        (INSTANT.replace(hour=10, tzinfo=None), {}),
        (INSTANT, {"use_deprecated_int96_timestamps": True, "store_schema": False}),
    ],
    ids=["instant", "clock time", "as Spark writes it"],
)
def test_parquet_timestamps_give_the_same_instant(tmp_path, value, options):
    content = parquet(pa.table({"ts": [value], "user": ["a"], "price": [1], "click": [1]}), **options)

    assert column(convert(tmp_path, content, source=TIMED, timezone="Europe/Paris"), "ts") == [INSTANT]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("01/03/2026", "'01/03/2026'.*source.timestamp_format"),
        ("20260301", 'source.timestamp_format to "%Y%m%d"'),
        ("46082.4375", 'source.timestamp_format to "excel"'),
    ],
)
def test_a_time_that_needs_a_format_is_refused(tmp_path, value, message):
    with pytest.raises(PermanentError, match=message):
        convert(tmp_path, log(value), source=TIMED, cluster=NoCluster())


@pytest.fixture(params=["America/Los_Angeles", "Asia/Tokyo"])
def host_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("host_zone")
@pytest.mark.parametrize(
    ("zone", "days"), [("UTC", {"2026-03-01": 2, "2026-03-02": 1}), ("America/New_York", {"2026-03-01": 3})]
)
def test_the_configured_zone_alone_decides_the_day(tmp_path, zone, days):
    content = log("2026-03-01T23:30:00Z", "2026-03-02T00:30:00Z", "2026-03-01 23:30:00")

    assert rows_by_day(convert(tmp_path, content, source=TIMED, timezone=zone)) == days


def test_a_day_on_which_clocks_go_back_has_25_hours(tmp_path):
    hours = [datetime(2026, 10, 23, 22, tzinfo=UTC) + timedelta(hours=hour) for hour in range(73)]

    clean = convert(tmp_path, log(*hours), source=TIMED, timezone="Europe/Paris", day=date(2026, 10, 25))

    assert list(rows_by_day(clean).values()) == [24, 25, 24]


@pytest.mark.full
@pytest.mark.slow
@pytest.mark.skipif(time.timezone != 0, reason="ORC stores the clock of the host that writes it")
def test_orc_timestamps_that_spark_wrote_are_instants(tmp_path, cluster):
    rows = cluster.session.sql("select timestamp'2026-03-01 09:30:00Z' ts, 'a' user, 1 price, 1 click")
    rows.write.orc(str(tmp_path / "log"))

    assert column(convert(tmp_path, source=TIMED, timezone="Europe/Paris"), "ts") == [INSTANT]


def test_a_row_with_an_impossible_time_is_rejected_on_its_neighbours_day(tmp_path):
    clean = convert(tmp_path, log("2026-03-01", "2026-02-29", "2026-04-31", "", "2026-03-02"), source=TIMED)

    assert rows_by_day(clean) == {"2026-03-01": 4, "2026-03-02": 1}
    assert set(reasons(clean)) == {3, 4, 5}


def test_every_day_of_a_leap_year_is_read(tmp_path):
    days = [date(2028, 1, 1) + timedelta(days=number) for number in range(366)]

    clean = convert(tmp_path, log(*days), source={"path": "log", "types": {"ts": "timestamp"}})

    assert [instant.date() for instant in column(clean, "ts")] == days


def test_a_file_with_no_readable_time_is_reported(tmp_path, capsys):
    put(tmp_path / "logs/a.csv", log("2026-03-01"))
    put(tmp_path / "logs/b.csv", log("02/03/2026", "02/03/2026"))

    convert(tmp_path, source=TIMED | {"path": "logs"})

    assert f"2 rows have no readable time and belong to no day. {tmp_path}/logs/b.csv" in capsys.readouterr().err


def test_a_day_without_rows_names_the_days_that_have_some(tmp_path):
    with pytest.raises(NoRowsError, match="from 2026-01-05 to 2026-01-09"):
        convert(tmp_path, log("2026-01-05", "2026-01-09"), source=TIMED)
