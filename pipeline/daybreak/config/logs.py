"""The part of a config that turns raw logs into clean rows, and the stretch of each stream that a day needs."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from daybreak.config.features import FeaturesConfig
from daybreak.config.source import SourceConfig
from daybreak.config.tasks import SCORE, TaskConfig
from daybreak.storage.location import Location

SOURCE = "source"
"""The name of the impressions' stream."""


@dataclass(frozen=True)
class LogsConfig:
    """What ingest and the data checks know of a config."""

    source: SourceConfig
    tasks: dict[str, TaskConfig]
    """The main one first. A config's `label` is the one task `score`."""
    weight: str | None
    timezone: str
    features: FeaturesConfig
    folder: Location
    """Where relative paths start."""
    entities: tuple[str, ...] = ()
    """Id columns that the model lists among the features by itself."""
    marker: str | None = None
    """The name of a file that ends each folder of logs."""

    @property
    def labels(self) -> list[str]:
        """Each task's column or SQL."""
        return [task.label for task in self.tasks.values()]

    @property
    def has_tasks(self) -> bool:
        """Whether the config has `tasks`, and not `label`."""
        return SCORE not in self.tasks

    def last_complete_day(self, now: datetime) -> date:
        """Find the newest day that has ended, and whose labels are mature."""
        mature_until = now.astimezone(UTC) - self.source.longest_window
        return mature_until.astimezone(ZoneInfo(self.timezone)).date() - timedelta(days=1)


class StreamNeed(NamedTuple):
    name: str
    path: str
    """As in the config, with {day} and {hour}."""
    timezone: str
    """The zone in which its folders are named."""
    start: datetime
    end: datetime
    """In UTC, like the start, and not included."""


def streams_needed(config: LogsConfig, day: date) -> list[StreamNeed]:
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
