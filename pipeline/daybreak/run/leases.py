"""While a stage runs, a small file in the workdir says so, and `gc` leaves its work alone. So does a second `gc`."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, date, datetime, timedelta

import psutil

from daybreak import progress
from daybreak.errors import DaybreakError, TransientError
from daybreak.storage.artifacts import unique_name
from daybreak.storage.folder import LocalLocation
from daybreak.storage.location import ConflictError, DamagedError, Location
from daybreak.storage.manifests import Manifest, parse_manifest, read_if_whole
from daybreak.storage.scratch import held

LEASES = "running"
LEASE_TIME = timedelta(days=3)
"""After this long, a lease is taken to be that of a killed process."""
LOCK_TIME, LOCK_WAIT_SECONDS = timedelta(hours=6), 600
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Lease(Manifest):
    day: date
    expires: datetime
    host: str = ""
    process: int = 0

    def is_live(self) -> bool:
        return _is_live(self.host, self.process, self.expires)


@contextmanager
def running(work: Location, day: date) -> Iterator[None]:
    file = work / f"{LEASES}/{unique_name('.json')}"
    lease = Lease(day=day, expires=datetime.now(UTC) + LEASE_TIME, host=socket.gethostname(), process=os.getpid())
    file.write(lease.to_bytes())
    try:
        yield
    finally:
        with suppress(DaybreakError):  # it expires, and must not hide the run's result
            file.delete()


def read_leases(work: Location) -> dict[Location, Lease]:
    """Read every lease. A damaged one is what a crash leaves, so it has expired."""
    files = (entry.location for entry in (work / LEASES).glob("*.json"))
    return {file: read_if_whole(file, Lease) or Lease(day=date.min, expires=_LONG_AGO) for file in files}


class CollectorLock(Manifest):
    """Says which process is collecting garbage in an object store, which has no locks of its own."""

    host: str
    process: int
    expires: datetime

    def is_live(self) -> bool:
        return _is_live(self.host, self.process, self.expires)


def _is_live(host: str, process: int, expires: datetime) -> bool:
    has_died = host == socket.gethostname() and not psutil.pid_exists(process)
    return not has_died and expires > datetime.now(UTC)


@contextmanager
def collecting(work: Location) -> Iterator[None]:
    """Be the workdir's only `gc`, after waiting for any other to end."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    with ExitStack() as stack:
        while True:
            with suppress(BlockingIOError, ConflictError):
                if not isinstance(work, LocalLocation):
                    stack.enter_context(_locked(work / "gc.lock"))
                elif work.path.is_dir():
                    stack.enter_context(held(work.path))
                break
            if time.monotonic() > deadline:
                raise TransientError(f"Another `daybreak gc` is still at work in {work}. Try again when it has ended.")
            time.sleep(0.5)
        yield


@contextmanager
def _locked(file: Location) -> Iterator[None]:
    tag = None
    with suppress(FileNotFoundError, DamagedError):
        data, tag = file.read_tagged()
        if parse_manifest(data, CollectorLock, file).is_live():
            raise BlockingIOError
    ours = CollectorLock(host=socket.gethostname(), process=os.getpid(), expires=datetime.now(UTC) + LOCK_TIME)
    try:
        file.write_if(ours.to_bytes(), tag)
    except ConflictError:
        if read_if_whole(file, CollectorLock) != ours:  # the write may have landed, and its reply been lost
            raise
    except TransientError as error:
        progress.say(f"Going on without a lock, in case the store is full: {error}")
    try:
        yield
    finally:
        file.delete()
