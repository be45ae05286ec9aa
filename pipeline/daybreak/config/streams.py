"""The stretch of each log stream that a day needs."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from daybreak.config.root import Config

SOURCE = "source"
"""The name of the impressions' stream."""
IMMATURE = "are not mature:"
"""In each refusal of a day whose events may be still to come. Airflow knows by it that waiting can help."""


class StreamNeed(NamedTuple):
    name: str
    path: str
    """As in the config, with {day} and {hour}."""
    timezone: str
    """The zone in which its folders are named."""
    start: datetime
    end: datetime
    """In UTC, like the start, and not included."""


def streams_needed(config: Config, day: date) -> list[StreamNeed]:
    """The impressions first, then each event stream, which is needed until its window after the day has closed."""
    start, end = day_span(day, config.timezone)
    events = [
        StreamNeed(stream.name, stream.path, stream.timezone or config.timezone, start, end + stream.within)
        for stream in config.source.events
    ]
    return [StreamNeed(SOURCE, config.source.path, config.timezone, start, end), *events]


def day_span(day: date, zone: str) -> tuple[datetime, datetime]:
    """In UTC. A clock change makes it 23 or 25 hours long."""
    start, end = (datetime.combine(each, time(), ZoneInfo(zone)) for each in (day, day + timedelta(1)))
    return start.astimezone(UTC), end.astimezone(UTC)


def days_between(start: datetime, end: datetime, zone: str) -> list[date]:
    """The days in this zone that [start, end) touches."""
    first, last = (moment.astimezone(ZoneInfo(zone)).date() for moment in (start, end - timedelta(microseconds=1)))
    return [first + timedelta(number) for number in range((last - first).days + 1)]
