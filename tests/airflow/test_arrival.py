from datetime import UTC, date, datetime, timedelta

import pytest

from daybreak.errors import PermanentError
from daybreak_airflow.arrival import look
from tests.airflow.configs import clicks_within, config_in, touch

DAY, NIGHT = date(2026, 3, 1), datetime(2026, 3, 2, 3, tzinfo=UTC)
MARKER = {"wait": {"marker": "_SUCCESS"}}
HOURLY = {"path": "logs/{day}/{hour}/*.csv"}


@pytest.mark.parametrize(
    ("path", "marker", "data", "marker_file"),
    [
        ("logs/{day}/*.csv", "_SUCCESS", "logs/2026-03-01/a.csv", "logs/2026-03-01/_SUCCESS"),
        ("logs/{day:%Y.%m.%d}", "_SUCCESS", "logs/2026.03.01/a.csv", "logs/2026.03.01/_SUCCESS"),
        ("logs/{day}/**/*", "_SUCCESS", "logs/2026-03-01/eu/a.csv", "logs/2026-03-01/_SUCCESS"),
        ("logs/{day}.csv", "{day}.done", "logs/2026-03-01.csv", "logs/2026-03-01.done"),
        ("logs/{day}-*", "_{day}.done", "logs/2026-03-01-a", "logs/_2026-03-01.done"),
        ("logs/{day}/{hour}/*.csv", "../_SUCCESS", "logs/2026-03-01/07/a.csv", "logs/2026-03-01/_SUCCESS"),
    ],
)
def test_data_without_its_marker_waits(tmp_path, path, marker, data, marker_file):
    config = config_in(tmp_path, source={"path": path}, airflow={"wait": {"marker": marker}})

    touch(tmp_path, data)
    assert look(config, DAY, NIGHT).missing == [f"{marker_file} is missing."]
    touch(tmp_path, marker_file)
    seen = look(config, DAY, NIGHT)
    assert (seen.missing, seen.quiet_seconds) == ([], 0)


def test_a_marker_without_data_fails(bucket, tmp_path):
    config = config_in(tmp_path, source={"path": f"{bucket}/{{day}}/*"}, airflow=MARKER)
    (bucket / "2026-03-01/_SUCCESS").write(b"")

    with pytest.raises(PermanentError, match=r"2026-03-01/\* has its _SUCCESS and no data"):
        look(config, DAY, NIGHT)


def test_a_marker_that_every_day_would_share_is_refused(tmp_path):
    with pytest.raises(PermanentError, match="logs/_SUCCESS is the same for every day"):
        look(config_in(tmp_path, source={"path": "logs/{day}.csv"}, airflow=MARKER), DAY, NIGHT)


def test_missing_hours_are_named_however_hours_are_written(tmp_path):
    config = config_in(tmp_path, source=HOURLY, airflow=MARKER)
    touch(tmp_path, *(f"logs/{DAY}/{hour}/_SUCCESS" for hour in ["00", "1", "02", *range(4, 23)]))

    assert look(config, DAY, NIGHT).missing == ["logs/{day}/{hour}/_SUCCESS is missing for 2026-03-01, hours 03, 23."]


def test_an_hour_that_the_clocks_leave_out_is_not_waited_for(tmp_path):
    config = config_in(tmp_path, timezone="Europe/Paris", source=HOURLY, airflow=MARKER)
    touch(tmp_path, "logs/2026-03-29/00/a.csv", *(f"logs/2026-03-29/{hour:02}/_SUCCESS" for hour in {*range(24)} - {2}))

    assert look(config, date(2026, 3, 29), datetime(2026, 3, 29, 22, tzinfo=UTC)).missing == []


def test_an_event_stream_is_needed_in_its_own_zone_until_its_window_closes(tmp_path):
    stream = clicks_within("90m", "clicks/{day}/{hour}/*.csv", timezone="Asia/Tokyo")
    config = config_in(tmp_path, airflow=MARKER, **stream)
    touch(tmp_path, f"logs/{DAY}/a.csv", f"logs/{DAY}/_SUCCESS")
    touch(tmp_path, *(f"clicks/{DAY}/{hour:02}/_SUCCESS" for hour in range(9, 24)))
    touch(tmp_path, *(f"clicks/2026-03-02/{hour:02}/_SUCCESS" for hour in range(9)))

    early, later = look(config, DAY, NIGHT - timedelta(hours=2)), look(config, DAY, NIGHT)

    assert early.missing == ["The logs of 2026-03-01 run until 2026-03-02 01:30 UTC."]
    assert later.missing == ["clicks/{day}/{hour}/_SUCCESS is missing for 2026-03-02, hours 09, 10."]
    assert later.due == datetime(2026, 3, 2, 2, tzinfo=UTC)


def test_a_folder_that_is_still_filling_must_have_begun_and_need_not_be_quiet(tmp_path):
    config = config_in(tmp_path, **clicks_within("1h"))
    touch(tmp_path, f"logs/{DAY}/a.csv", f"clicks/{DAY}/a.csv")
    before = look(config, DAY, NIGHT)

    touch(tmp_path, "clicks/2026-03-02/a.csv")
    after = look(config, DAY, NIGHT)

    assert (before.missing, after.missing) == (["No file matches clicks/2026-03-02/*.csv."], [])
    assert after.listing == before.listing


def test_without_a_marker_a_recent_days_files_are_watched_for_changes(tmp_path):
    config = config_in(tmp_path, source=HOURLY)
    touch(tmp_path, f"logs/{DAY}/22/a.csv")
    assert look(config, DAY, NIGHT).missing == [f"No file matches logs/{DAY}/23/*.csv."]

    touch(tmp_path, f"logs/{DAY}/23/a.csv")
    first = look(config, DAY, NIGHT)
    touch(tmp_path, f"logs/{DAY}/05/late.csv")

    assert (first.missing, first.quiet_seconds) == ([], 300)
    assert look(config, DAY, NIGHT).listing != first.listing
    assert look(config, DAY, NIGHT + timedelta(1)).quiet_seconds == 0


def test_a_daily_side_table_is_waited_for(tmp_path):
    config = config_in(tmp_path, source={"path": "{day}.csv", "joins": [{"path": "users/{day}.csv", "key": "user"}]})
    touch(tmp_path, f"{DAY}.csv")

    assert look(config, DAY, NIGHT).missing == [f"No file matches users/{DAY}.csv."]
