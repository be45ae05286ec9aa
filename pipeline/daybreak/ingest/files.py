"""Find the files that a path in the config stands for."""

import re
from datetime import date

from daybreak.config.source import PLACEHOLDER
from daybreak.storage.location import Entry, Location
from daybreak.storage.uris import locate

_NOT_DATA = re.compile(r"^(?:[._]|~\$)|\.(?:crc|tmp|partial|inprogress|_COPYING_)$|\$folder\$$")
_WILDCARD = re.compile(r"[*?\[]")


def pattern_for(path: str, day: date) -> str:
    """The path as a glob for one day, with any hour."""

    def fill(match: re.Match[str]) -> str:
        return "[0-9]*" if match[1] == "hour" else day.strftime(match[2] or "%Y-%m-%d")

    return PLACEHOLDER.sub(fill, path)


def find_files(pattern: str, base: Location) -> list[Entry]:
    """Markers, checksums and unfinished files are passed over, unless the pattern spells them out."""
    parts = pattern.rstrip("/").split("/")
    first = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
    if first == 2 and parts[1] == "":  # a whole bucket
        parts, first = [*parts, "*"], 3
    root = locate("/".join(parts[:first]) + "/" if first else ".", base)
    spelled = set(parts)
    found = {
        entry.location: entry
        for entry in root.glob("/".join(parts[first:]))
        if not any(_NOT_DATA.search(part) for part in set(entry.location.relative_to(root).split("/")) - spelled)
    }
    return sorted(found.values())
