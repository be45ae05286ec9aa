"""Find the files that a path in the config stands for."""

import re
from datetime import date

from daybreak.config.source import PLACEHOLDER
from daybreak.storage.location import Entry, Location
from daybreak.storage.uris import locate

_NOT_DATA = re.compile(
    r"^(?:\.|_(?!.*=)|~\$)|\.(?:crc|tmp|partial|inprogress|_COPYING_|csv\.metadata)$|\$folder\$$"
    r"|^manifest[-\w]*\.(?:md5|checksum)$"
)
_WILDCARD = re.compile(r"[*?\[]")


def pattern_for(path: str, day: date) -> str:
    """Make the path a glob for one day, with any hour."""

    def fill(match: re.Match[str]) -> str:
        return "[0-9]*" if match[1] == "hour" else day.strftime(match[2] or "%Y-%m-%d")

    return PLACEHOLDER.sub(fill, path)


def find_files(pattern: str, base: Location) -> list[Entry]:
    """List the files that match. Markers, checksums and unfinished files count only where the pattern spells them out.

    A table's folder also holds files that are no longer part of it: `tables.find.find_data` leaves those out.
    """
    (root, rest), spelled = split_pattern(pattern, base), set(pattern.split("/"))
    found = {
        entry.location: entry
        for entry in root.glob(rest)
        if not any(_NOT_DATA.search(part) for part in set(entry.location.relative_to(root).split("/")) - spelled)
    }
    return sorted(found.values())


def split_pattern(pattern: str, base: Location) -> tuple[Location, str]:
    """Split a pattern into the folder above its first wildcard, and the rest."""
    parts = pattern.rstrip("/").split("/")
    first = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
    if first == 2 and parts[1] == "":  # a whole bucket
        parts, first = [*parts, "*"], 3
    return locate("/".join(parts[:first]) + "/" if first else ".", base), "/".join(parts[first:])
