"""How publishing to each target last went, so that the health can be told without asking the target.

The record is kept in the workdir, since no decision depends on it.
"""

from contextlib import suppress

from daybreak.errors import DaybreakError
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_if_whole
from daybreak.storage.outages import without_waiting


class LastPublication(Manifest):
    champion: str | None = None
    error: str | None = None


def record_publication(work: Location, target: str, publication: LastPublication) -> None:
    """Store how publishing went, unless that is known already. A store that fails must not hide the result."""
    with suppress(DaybreakError, OSError), without_waiting():
        if last_publication(work, target) != publication:
            _location(work, target).write(publication.to_bytes())


def last_publication(work: Location, target: str) -> LastPublication:
    return read_if_whole(_location(work, target), LastPublication) or LastPublication()


def _location(work: Location, target: str) -> Location:
    return work / f"published/{target}.json"
