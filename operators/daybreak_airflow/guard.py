"""Run a command, and end everything that it started when it exits or when this program's stdin closes.

The task holds the other end of stdin, so the command dies with the task even on SIGKILL, which runs no handler.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

GRACE_SECONDS = 3
"""Between SIGTERM and SIGKILL. Airflow itself waits five."""
_PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> int:
    if sys.platform == "linux":  # orphans, such as ranks in sessions of their own, then stay our descendants
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(
            f"Cannot start {command[0]}: {error.strerror}. Set DAYBREAK_PYTHON to Daybreak's Python.", file=sys.stderr
        )
        return 2
    try:
        _set_after(child.wait, is_over)
        _set_after(lambda: os.read(0, 1), is_over)
        is_over.wait()
        status = -signal.SIGTERM if child.returncode is None else child.returncode
        return status if status >= 0 else 128 - status
    finally:
        _end_descendants()


def _set_after(wait: Callable[[], object], event: threading.Event) -> None:
    def wait_and_set() -> None:
        wait()
        event.set()

    threading.Thread(target=wait_and_set, daemon=True).start()


def _end_descendants() -> None:
    """End every process below this one.

    SIGKILL goes twice, for a process that was started while the others were being ended.
    """
    for sign in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(sign)
        psutil.wait_procs(processes, timeout=GRACE_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
