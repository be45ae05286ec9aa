"""While a stage runs, a small file in the workdir says so, and `gc` leaves its work alone."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta

from daybreak.errors import DaybreakError
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_manifest

LEASES = "running"
LEASE_TIME = timedelta(days=3)
"""After this long, a lease is taken to be that of a killed process."""


class Lease(Manifest):
    day: date
    expires: datetime


@contextmanager
def running(work: Location, day: date) -> Iterator[None]:
    file = work / f"{LEASES}/{unique_name('.json')}"
    file.write(Lease(day=day, expires=datetime.now(UTC) + LEASE_TIME).to_bytes())
    try:
        yield
    finally:
        with suppress(DaybreakError):  # it expires, and must not hide the run's result
            file.delete()


def read_leases(work: Location) -> dict[Location, Lease]:
    files = (entry.location for entry in (work / LEASES).glob("*.json"))
    return {file: lease for file in files if (lease := read_manifest(file, Lease))}
