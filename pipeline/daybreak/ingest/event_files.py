"""The files of the event streams that a day's labels come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from daybreak.config.root import Config
from daybreak.config.source import EventConfig
from daybreak.config.streams import StreamNeed, days_between, streams_needed
from daybreak.ingest.files import find_files, pattern_for
from daybreak.ingest.reuse import inputs_id
from daybreak.storage.location import Entry, Location

_EARLY = timedelta(hours=1)
"""Logs are often filed by arrival, so a day's first impressions, and their events, may be from the day before."""


@dataclass(frozen=True)
class EventFiles:
    config: EventConfig
    need: StreamNeed
    days: list[date]
    """Those whose folders are read. All their hours are, as a late event is filed under a later hour."""
    by_pattern: dict[str, list[Entry]]

    @property
    def files(self) -> list[Entry]:
        return sorted({file for files in self.by_pattern.values() for file in files})


def find_event_files(config: Config, day: date) -> list[EventFiles]:
    found = []
    for stream, need in zip(config.source.events, streams_needed(config, day)[1:], strict=True):
        days = days_between(need.start - _EARLY, need.end, need.timezone)
        patterns = dict.fromkeys(pattern_for(stream.path, each) for each in days)
        found.append(EventFiles(stream, need, days, {each: find_files(each, config.folder) for each in patterns}))
    return found


def event_inputs(streams: Sequence[EventFiles], base: Location) -> list[str]:
    """A fingerprint for each folder that has files. One that has expired as a whole leaves the others as they were."""
    return sorted({inputs_id(files, base) for stream in streams for files in stream.by_pattern.values() if files})
