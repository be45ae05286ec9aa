"""The part of a config that turns raw logs into clean rows, and the stretch of each stream that a day needs."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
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
    waiting: tuple[str, ...] = ()
    """The tasks that `after` has left out, as their labels are not yet known."""

    @property
    def labels(self) -> list[str]:
        """Each task's column or SQL."""
        return [task.label for task in self.tasks.values()]

    @property
    def has_tasks(self) -> bool:
        """Whether the config has `tasks`, and not `label`."""
        return SCORE not in self.tasks

    @cached_property
    def delays(self) -> dict[str, int]:
        """By task, how many days after a day's own run its labels are mature. A task with a delay is *slow*."""
        delays = self._stream_delays
        return {name: max((delays[each] for each in self.streams_of(name)), default=0) for name in self.tasks}

    @property
    def prompt(self) -> "LogsConfig":
        """The part that a day's own run needs: all but the slow tasks."""
        return self.after(0)

    def after(self, days: int) -> "LogsConfig":
        """Leave out the streams, `derive` steps and tasks that are not mature so many days after a day's own run."""
        if not (unknown := {name for name, delay in self._stream_delays.items() if delay > days}):
            return self
        events = tuple(stream for stream in self.source.events if stream.name not in unknown)
        derive = {name: sql for name, sql in self.source.derive.items() if not self._streams_by_column[name] & unknown}
        return replace(
            self,
            source=self.source.model_copy(update={"events": events, "derive": derive}),
            tasks={name: task for name, task in self.tasks.items() if self.delays[name] <= days},
            waiting=tuple(name for name in self.tasks if self.delays[name] > days),
        )

    def streams_of(self, name: str) -> set[str]:
        """Name the event streams that a task's label waits for."""
        task = self.tasks[name]
        return _streams_in([task.label], self._streams_by_column) | (
            self.streams_of(task.given) if task.given else set()
        )

    def last_complete_day(self, now: datetime) -> date:
        """Find the newest day that has ended, and whose main label is mature."""
        mature_until = now.astimezone(UTC) - self.prompt.source.longest_window
        return mature_until.astimezone(ZoneInfo(self.timezone)).date() - timedelta(days=1)

    @cached_property
    def _stream_delays(self) -> dict[str, int]:
        """Find how many days later than the others each stream closes that only side tasks read."""
        main, *sides = (self.streams_of(name) for name in self.tasks)
        others = [self.source.filter, self.weight, *(feature.name for feature in self.features.entries)]
        may_lag = set[str]().union(*sides) - main - _streams_in(others, self._streams_by_column)
        waited = max((each.within for each in self.source.events if each.name not in may_lag), default=timedelta(0))
        return {each.name: max(0, math.ceil((each.within - waited) / timedelta(days=1))) for each in self.source.events}

    @cached_property
    def _streams_by_column(self) -> dict[str, set[str]]:
        found = {stream.name: {stream.name} for stream in self.source.events}
        for name, sql in self.source.derive.items():
            found[name] = _streams_in([sql], found)
        return found


def _streams_in(texts: Collection[str | None], by_column: dict[str, set[str]]) -> set[str]:
    """Find the streams behind the columns that SQL names. It goes by words, as a DAG loads no SQL parser."""
    sql = re.sub(r"'[^']*'", " ", ",".join(filter(None, texts)))
    spellings = {name: r"[\s_]+".join(map(re.escape, re.split(r"[\s_]+", name))) for name in by_column}
    named = (name for name, words in spellings.items() if re.search(rf"(?i)(?<![\w.]){words}(?!\w)", sql))
    return {stream for name in named for stream in by_column[name]}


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
