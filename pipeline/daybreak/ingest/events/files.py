"""The files of a day's event streams, and whether they are mature: until then, a late event would be a negative."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from daybreak.config.logs import LogsConfig, StreamNeed, days_between, streams_needed
from daybreak.config.source import PLACEHOLDER, EventConfig
from daybreak.ingest.errors import ImmatureError
from daybreak.ingest.files import find_files, pattern_for
from daybreak.ingest.manifest import StreamDay
from daybreak.ingest.reuse import inputs_id
from daybreak.ingest.tables.find import find_data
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


def find_event_files(config: LogsConfig, day: date) -> list[EventFiles]:
    found = []
    for stream, need in zip(config.source.events, streams_needed(config, day)[1:], strict=True):
        days = days_between(need.start - _EARLY, need.end, need.timezone)
        patterns = dict.fromkeys(pattern_for(stream.path, each) for each in days)
        found.append(EventFiles(stream, need, days, {each: find_data(each, config.folder) for each in patterns}))
    return found


def event_inputs(streams: Sequence[EventFiles], base: Location) -> list[str]:
    """Fingerprint each folder that has files. One that has expired as a whole leaves the others as they were."""
    return sorted({inputs_id(files, base) for stream in streams for files in stream.by_pattern.values() if files})


MARKER = "_SUCCESS"
LATER_DAYS = 7
"""How far ahead a folder is looked for, as proof that a quiet stream has moved on."""
FILLING = timedelta(hours=2)
"""For so long after a window's end, the files of its last hour may still be arriving."""
_HOUR = re.compile(r"\{hour(?::[^{}]*)?\}")


def require_closed_windows(config: LogsConfig, day: date, now: datetime) -> None:
    need = max(streams_needed(config, day), key=lambda need: need.end)
    if config.source.events and now < need.end:
        raise ImmatureError(
            f"The labels of {day} are not mature: the window of {need.name} closes at {_shown(need.end, need)}. "
            f"Run it after that. The newest mature day is {config.last_complete_day(now)}."
        )


def require_files(stream: EventFiles, day: date) -> None:
    if not stream.files:
        raise ImmatureError(
            f"The labels of {day} are not mature: no file of {stream.config.name} matches "
            f"{pattern_for(stream.config.path, day)}. Check its path under source.events, and that it has arrived."
        )


def require_reach(config: LogsConfig, day: date, streams: dict[str, StreamDay], now: datetime) -> None:
    """Require that each stream has been delivered up to the end of its window."""
    for need in short_of_window(config, day, streams):
        if not _reaches(config, need, found := streams[need.name], now):
            reach = f"end at {_shown(found.latest, need)}" if found.latest else "hold no events"
            raise ImmatureError(
                f"The labels of {day} are not mature: the files of {need.name} {reach}, and its window closes at "
                f"{_shown(need.end, need)}. Run it when {need.path} has caught up. If no more is to come, set "
                "assume_complete: true on that stream under source.events."
            )


def short_of_window(config: LogsConfig, day: date, streams: dict[str, StreamDay]) -> list[StreamNeed]:
    """The streams whose rows do not themselves show that they are complete."""
    return [
        need
        for stream, need in zip(config.source.events, streams_needed(config, day)[1:], strict=True)
        if (found := streams.get(stream.name))
        and not stream.assume_complete
        and not (found.latest and found.latest >= need.end)
    ]


def _reaches(config: LogsConfig, need: StreamNeed, found: StreamDay, now: datetime) -> bool:
    is_merely_quiet = found.latest is not None and found.latest + found.usual_silence >= need.end
    if not any(match[1] == "day" for match in PLACEHOLDER.finditer(need.path)):
        return is_merely_quiet
    last = (need.end - timedelta(microseconds=1)).astimezone(ZoneInfo(need.timezone))
    own = pattern_for(need.path, last.date())
    later = (pattern_for(need.path, last.date() + timedelta(ahead + 1)) for ahead in range(LATER_DAYS))
    folder_end = need.path.find("/", need.path.rindex("}"))
    folder = need.path[:folder_end] if folder_end > 0 else need.path
    markers = [f"{folder}/{name}" for name in (MARKER, config.marker) if name and "/" not in name]
    # The presence of a past hour's files says enough. A day's may stop at any time.
    is_hour_past = _HOUR.search(need.path) and now >= need.end + FILLING
    paths = [*markers, need.path] if is_merely_quiet or is_hour_past else markers
    proofs = [
        pattern_for(_HOUR.sub(hour, path), last.date()) for path in paths for hour in (f"{last:%H}", str(last.hour))
    ]
    return any(
        find_files(pattern, config.folder)
        for pattern in dict.fromkeys((*proofs, *(each for each in later if each != own)))
    )


def _shown(moment: datetime, need: StreamNeed) -> str:
    return f"{moment.astimezone(ZoneInfo(need.timezone)):%Y-%m-%d %H:%M} {need.timezone}"
