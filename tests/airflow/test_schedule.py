from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from daybreak.errors import PermanentError
from daybreak_airflow.schedule import next_start, scheduled_day, start_time
from tests.airflow.configs import clicks_within, config_in


@pytest.mark.parametrize(
    ("within", "start_at", "start", "day"),
    [
        (None, None, time(0), 10),
        (None, "03:30", time(3, 30), 10),
        ("90m", None, time(1, 30), 10),
        ("90m", "01:00", time(1), 9),
        ("1d", None, time(0), 9),
        ("50h", None, time(2), 8),
    ],
)
def test_a_run_takes_the_newest_day_whose_labels_are_mature(tmp_path, within, start_at, start, day):
    config = config_in(tmp_path, timezone="Asia/Tokyo", airflow={"start_at": start_at}, **clicks_within(within))
    interval_start = datetime.combine(date(2026, 3, 10), start, ZoneInfo("Asia/Tokyo")).astimezone(UTC)

    assert start_time(config) == start
    assert scheduled_day(config, interval_start) == date(2026, 3, day)
    assert config.logs.last_complete_day(interval_start + timedelta(1)) == date(2026, 3, day)


@pytest.mark.parametrize("within", [None, "150m", "3h", "27h"])
def test_changes_of_the_clocks_neither_repeat_a_day_nor_leave_one_out(tmp_path, within):
    config = config_in(tmp_path, timezone="Europe/Paris", **clicks_within(within))
    start, days = datetime(2026, 1, 1, tzinfo=UTC), []

    for _ in range(365):
        start = next_start(config, start)
        days.append(scheduled_day(config, start))

    assert days == [days[0] + timedelta(number) for number in range(365)]


def test_a_time_that_is_not_of_the_day_is_refused(tmp_path):
    with pytest.raises(PermanentError, match=r"airflow.start_at: '24:00' is not a time of day"):
        config_in(tmp_path, airflow={"start_at": "24:00"})
