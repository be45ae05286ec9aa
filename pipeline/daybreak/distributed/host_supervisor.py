"""Runs on each host for as long as the launcher lives, and then ends that host's ranks.

`horovodrun` puts its environment on command lines, and its ranks are out of reach of the launcher's signals. So the job
and any secrets come on this program's stdin, and wait in a private folder; ranks sign in there. After them the
launcher sends a line every second. When those stop, it has died or been cut off.
"""

import fcntl
import json
import os
import select
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

ORDERS_FILE = "orders.json"
READY = "daybreak-keeper: ready"


def folder_for(name: str, host: str) -> Path:
    """Name a job's private folder on a host.

    It ignores TMPDIR, which ssh may give the supervisor and the ranks differently. Two hosts may share /tmp.
    """
    return Path("/tmp", f"daybreak-job-{name}-{host}")


def sign_in(folder: Path) -> None:
    (folder / f"{os.getpid()}.process").write_text(str(psutil.Process().create_time()))


def end_with_supervisor(folder: Path) -> None:
    """Wait in a rank for its supervisor's lock. It comes free if the supervisor is killed before it ends the rank."""
    with suppress(FileNotFoundError), (folder / ORDERS_FILE).open() as orders:
        fcntl.flock(orders, fcntl.LOCK_SH)
        if cache := json.load(orders).get("cache"):
            shutil.rmtree(cache, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def supervise(folder: Path, silence_seconds: float) -> None:
    orders = sys.stdin.readline()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(1))
    folder.mkdir(mode=0o700)
    try:
        (folder / ORDERS_FILE).write_text(orders)
        fcntl.flock(os.open(folder / ORDERS_FILE, os.O_WRONLY), fcntl.LOCK_EX)  # held until this process ends
        print(READY, flush=True)
        while select.select([0], [], [], silence_seconds)[0] and os.read(0, 4096):
            pass
    finally:
        _clear(folder, json.loads(orders or "{}").get("cache"))


def _clear(folder: Path, cache: str | None) -> None:
    closed = folder.rename(f"{folder}.closed")  # a rank that starts after this cannot sign in
    for file in closed.glob("*.process"):
        with suppress(psutil.NoSuchProcess, ValueError):
            process = psutil.Process(int(file.stem))
            if abs(process.create_time() - float(file.read_text())) < 2:
                process.kill()
    shutil.rmtree(closed)
    if cache:
        shutil.rmtree(cache, ignore_errors=True)


if __name__ == "__main__":
    supervise(folder_for(*sys.argv[1:3]), float(sys.argv[3]))
