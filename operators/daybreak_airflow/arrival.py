"""Whether a day's logs have arrived. As a program it looks once, so that each look can have its own credentials."""

import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from daybreak.config.load import load_config
from daybreak.config.logs import StreamNeed, day_span, days_between, streams_needed
from daybreak.config.root import Config
from daybreak.config.source import PLACEHOLDER
from daybreak.errors import PermanentError, TransientError
from daybreak.ingest.files import find_files, pattern_for
from daybreak.record import Record, fingerprint
from daybreak.storage.location import Entry

SETTLED = timedelta(days=1)
"""Files of a period that ended so long ago are not watched for changes."""


class Arrival(Record):
    missing: Sequence[str] = ()
    listing: str = ""
    """Changes with the files that are watched."""
    quiet_seconds: float = 0
    """For how long it must stay the same."""
    due: datetime | None = None
    """Before this, the logs are not late."""
    error: str | None = None
    """Waiting cannot cure it."""


class _Period(NamedTuple):
    """The part of a stream that has files of its own: an hour, a day, or all of it."""

    day: date
    hour: int | None
    end: datetime


def look(config: Config, day: date, now: datetime) -> Arrival:
    wait, needs = config.airflow.wait, streams_needed(config.logs.prompt, day)
    if config.source.is_fixed:
        found = find_files(config.source.path, config.folder)
        return Arrival(missing=[] if found else [f"No file matches {config.source.path}."])
    mature = max(need.end for need in needs)
    due = max(period.end for need in needs for period in _periods(need, need.path))
    if now < mature:
        return Arrival(missing=[f"The logs of {day} run until {mature:%Y-%m-%d %H:%M} UTC."], due=due)
    missing, watched = [], list[Entry]()
    for need in needs:
        missing += _missing_markers(config, need, wait.marker) if wait.marker else []
        files = {period: _find(config, need.path, period) for period in _periods(need, need.path)}
        last = max(files, key=lambda period: period.end)
        if wait.marker and not missing and not any(files.values()):
            raise PermanentError(
                f"{pattern_for(need.path, day)} has its {wait.marker} and no data. Deliver it, or correct the path."
            )
        # An hour may have no rows, but without a marker only the last one shows that the others are whole.
        is_vouched_for = wait.marker and (last.end <= need.end or last.hour is not None)
        is_settled = now >= last.end + SETTLED and any(files.values())
        if not (files[last] or is_vouched_for or is_settled):
            missing.append(f"No file matches {_filled(need.path, last)[0]}.")
        if not wait.marker and _has(need.path, "day"):  # other files never stop growing
            watched += [entry for period, found in files.items() if period.end <= now for entry in found]
    tables = [pattern_for(join.path, day) for join in config.source.joins if join.is_daily]
    missing += [f"No file matches {table}." for table in tables if not find_files(table, config.folder)]
    quiet_seconds = 0 if wait.marker or now >= mature + SETTLED else 60 * wait.quiet_minutes
    listing = fingerprint([(entry.location.uri, entry.size, entry.stamp) for entry in watched])
    return Arrival(missing=missing, listing=listing, quiet_seconds=quiet_seconds, due=due)


def _missing_markers(config: Config, need: StreamNeed, marker: str) -> list[str]:
    path = _marker_path(need.path, marker)
    if not _has(path, "day"):
        raise PermanentError(f"The marker {path} is the same for every day. Put {{day}} in airflow.wait.marker.")
    hours: dict[date, list[int | None]] = {}
    for period in _periods(need, path):
        # An hour's window into the next day must not cost the wait for that whole day's marker.
        if (period.hour is not None or period.end <= need.end) and not _find(config, path, period):
            hours.setdefault(period.day, []).append(period.hour)
    return [
        f"{pattern_for(path, day)} is missing."
        if absent == [None]
        else f"{path} is missing for {day}, hours {', '.join(f'{hour:02}' for hour in absent)}."
        for day, absent in hours.items()
    ]


def _marker_path(path: str, marker: str) -> str:
    """Locate a period's marker. It is in the folder that holds the files; `../` leads to the one above."""
    scheme, separator, rest = path.rstrip("/").rpartition("://")
    parts = rest.split("/")
    if not path.endswith("/") and re.search(r"[.*?\[]", PLACEHOLDER.sub("", parts[-1])):
        parts.pop()
    while parts and re.search(r"[*?\[]", parts[-1]) and not PLACEHOLDER.search(parts[-1]):
        parts.pop()
    return scheme + separator + posixpath.normpath("/".join([*parts, marker]))


def _periods(need: StreamNeed, path: str) -> Iterator[_Period]:
    zone = ZoneInfo(need.timezone)
    if not _has(path, "day"):
        yield _Period(need.start.astimezone(zone).date(), None, need.end)
    elif not _has(path, "hour"):
        for day in days_between(need.start, need.end, need.timezone):
            yield _Period(day, None, day_span(day, need.timezone)[1])
    else:  # stepping in UTC passes over an hour that a change of the clocks leaves out
        start = need.start.astimezone(zone).replace(minute=0, second=0).astimezone(UTC)
        ends: dict[tuple[date, int], datetime] = {}
        while start < need.end:
            local, start = start.astimezone(zone), start + timedelta(hours=1)
            ends[local.date(), local.hour] = start
        yield from (_Period(day, hour, end) for (day, hour), end in ends.items())


def _has(path: str, placeholder: str) -> bool:
    return any(match[1] == placeholder for match in PLACEHOLDER.finditer(path))


def _filled(path: str, period: _Period) -> list[str]:
    """Fill a path in for a period. An hour may be written 07 or 7."""
    hours = [""] if period.hour is None else dict.fromkeys([f"{period.hour:02}", str(period.hour)])
    return [pattern_for(re.sub(r"\{hour[^}]*\}", hour, path) if hour else path, period.day) for hour in hours]


def _find(config: Config, path: str, period: _Period) -> list[Entry]:
    return next(filter(None, (find_files(pattern, config.folder) for pattern in _filled(path, period))), [])


def main(config_path: str, day: str) -> Arrival:
    try:
        return look(load_config(config_path), date.fromisoformat(day), datetime.now(UTC))
    except PermanentError as error:
        return Arrival(error=str(error))
    except (TransientError, OSError) as error:
        return Arrival(missing=[str(error)])


if __name__ == "__main__":
    print(main(*sys.argv[1:]).model_dump_json())
