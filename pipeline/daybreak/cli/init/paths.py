"""From the file that was given to a `source.path` that also finds other days' files."""

import glob
import re
from dataclasses import dataclass
from datetime import date, timedelta

from daybreak.cli.init.clocks import Clock
from daybreak.errors import PermanentError
from daybreak.ingest.tables.find import find_data
from daybreak.storage.location import Entry, Location
from daybreak.storage.uris import locate

_DATE = re.compile(r"(?<![0-9])((?:19|20)\d\d)([-_./]?|/month=)(\d\d)([-_./]?|/day=)(\d\d)(?![0-9])")


@dataclass(frozen=True)
class SourcePath:
    pattern: str
    entries: list[Entry]
    day: date | None = None
    """The day that {day} replaced."""

    @property
    def files(self) -> list[Location]:
        return [entry.location for entry in self.entries]


def find_path(uri: str) -> SourcePath:
    """A file or folder is taken by its exact name, if there is one, and otherwise as a glob."""
    address = locate(uri).uri
    exact = re.sub(r"[{}]", "?", glob.escape(address))  # braces would be read as placeholders
    for pattern in (exact, re.sub(r"[{}]", "?", address)):
        if found := find_data(pattern, locate(".")):
            if not (files := [entry for entry in found if entry.size]):
                raise PermanentError(f"{address} is empty. Give a log file that has rows.")
            return SourcePath(pattern, files)
    raise PermanentError(f"There is no file at {address}. Give the path or s3:// address of a log file.")


def with_day(path: SourcePath, clock: Clock | None) -> SourcePath:
    """Replace the path's last date, unless it may be that of an export, a backup or a range of days."""
    start = path.pattern.find("/", len("s3://")) if "://" in path.pattern else 0  # a bucket's name stays
    dates = [(match, day) for match in _DATE.finditer(path.pattern, max(start, 0)) if (day := _date_of(match))]
    if not dates or start < 0:
        return path
    last, day = dates[-1]
    in_name = "/" not in path.pattern[last.end() :]
    if any(other != day and "/" not in path.pattern[match.end() : last.start()] for match, other in dates):
        return path
    if not (_holds_only(clock, day) if clock else _names_a_partition(path.pattern, last)):
        return path
    pattern = _DATE.sub(
        lambda match: _placeholder(match) if match.start() >= start and _date_of(match) == day else match[0],
        path.pattern,
    )
    pattern = re.sub(r"(?<=/hour=)\d\d?(?=/)", "{hour}", pattern)
    folder, _, name = pattern.rpartition("/")
    if not in_name and path.files[0].name == name and (part := re.fullmatch(r"([^.\d]*)\d[^.]*(\..*)?", name)):
        pattern = f"{folder}/{part[1]}*{part[2] or ''}"  # one numbered part stands for all of its day's
    return SourcePath(pattern, path.entries, day)


def _date_of(match: re.Match[str]) -> date | None:
    try:
        return date(int(match[1]), int(match[3]), int(match[5]))
    except ValueError:
        return None


def _placeholder(match: re.Match[str]) -> str:
    return "{day}" if match[2] == match[4] == "-" else f"{{day:%Y{match[2]}%m{match[4]}%d}}"


def _holds_only(clock: Clock, day: date) -> bool:
    """The day may be that of another zone, and so spill into one neighbour in UTC."""
    rows = clock.rows_by_day
    neighbour = max(rows[day - timedelta(days=1)], rows[day + timedelta(days=1)])
    return rows[day] > 0 and rows[day] + neighbour >= 0.95 * rows.total()


def _names_a_partition(pattern: str, match: re.Match[str]) -> bool:
    """With no times to go by: the date is in the file's name, or is a whole folder's name just above it."""
    before, after = pattern[: match.start()], pattern[match.end() :]
    return "/" not in after or (before.endswith(("/", "=")) and after.startswith("/") and after.count("/") <= 2)
