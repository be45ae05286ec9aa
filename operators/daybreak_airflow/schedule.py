"""When the daily run starts, and which day's data it is about."""

import math
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from daybreak.config.root import Config

_DAY_MINUTES = 24 * 60


def start_time(config: Config) -> time:
    if config.airflow.start_at:
        hour, minute = config.airflow.start_at.split(":")
        return time(int(hour), int(minute))
    return time(*divmod(_window_minutes(config) % _DAY_MINUTES, 60))


def scheduled_day(config: Config, interval_start: datetime) -> date:
    """Find the newest day whose labels are mature when the interval ends.

    It counts by the wall clock, so that a change of the clocks neither repeats a day nor leaves one out.
    """
    start = start_time(config)
    lag_days = math.ceil((_window_minutes(config) - 60 * start.hour - start.minute) / _DAY_MINUTES)
    return interval_start.astimezone(ZoneInfo(config.timezone)).date() - timedelta(lag_days)


def next_start(config: Config, now: datetime) -> datetime:
    zone = ZoneInfo(config.timezone)
    today = now.astimezone(zone).date()
    starts = (datetime.combine(today + timedelta(days), start_time(config), zone).astimezone(UTC) for days in range(3))
    return next(start for start in starts if start > now)


def _window_minutes(config: Config) -> int:
    return math.ceil(config.logs.prompt.source.longest_window / timedelta(minutes=1))
