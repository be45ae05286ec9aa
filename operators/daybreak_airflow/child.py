"""A stage's process, seen from the task."""

import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

LAST_LINES = 10
_GUARD = (sys.executable, "-P", str(Path(__file__).with_name("guard.py")))
"""By path, as importing this package would import Airflow."""


class Outcome(NamedTuple):
    status: int
    stdout: str
    last_lines: str
    """The end of stderr."""


class Child:
    """Runs one command. Nothing that the command starts outlives it, or this process."""

    def __init__(self) -> None:
        self.was_stopped = False
        self._lifeline: IO[bytes] | None = None

    def run(self, command: Sequence[str], log: Callable[[str], None]) -> Outcome:
        last_lines = deque[str](maxlen=LAST_LINES)
        with tempfile.TemporaryFile() as stdout:
            # In a session of its own, the guard survives a SIGKILL to the task's process group and can clean up.
            with subprocess.Popen(
                [*_GUARD, *command],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as guard:
                self._lifeline = guard.stdin
                if self.was_stopped:
                    self.stop()
                for line in guard.stderr or ():
                    last_lines.append(line.decode(errors="replace").rstrip())
                    log(last_lines[-1])
            stdout.seek(0)
            return Outcome(guard.returncode, stdout.read().decode(errors="replace"), "\n".join(last_lines))

    def stop(self) -> None:
        """Safe in a signal handler: it does not wait. `run` returns when every process has ended."""
        self.was_stopped = True
        if self._lifeline:
            self._lifeline.close()
