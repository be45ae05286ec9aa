"""A stage's process, seen from the task."""

import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

LAST_LINES = 10
_GUARD = (sys.executable, "-P", "-m", "daybreak_airflow.guard")


class ChildExit(NamedTuple):
    status: int
    stdout: str
    last_lines: str
    """The end of stderr."""


class Child:
    """Runs one command. Nothing that the command starts outlives it, or this process."""

    def __init__(self, environment: dict[str, str], has_one_stream: bool = False) -> None:
        """Prepare the command. spark-submit has one stream: it mixes a program's progress with its result."""
        self.was_stopped = False
        self._environment, self._has_one_stream = environment, has_one_stream
        self._lifeline: IO[bytes] | None = None

    def run(self, command: Sequence[str], log: Callable[[str], None]) -> ChildExit:
        last_lines, result = deque[str](maxlen=LAST_LINES), ""
        with tempfile.TemporaryFile() as stdout:
            # In a session of its own, the guard survives a SIGKILL to the task's process group and can clean up.
            with subprocess.Popen(
                [*_GUARD, *command],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if self._has_one_stream else stdout,
                stderr=subprocess.STDOUT if self._has_one_stream else subprocess.PIPE,
                start_new_session=True,
            ) as guard:
                self._lifeline = guard.stdin
                if self.was_stopped:
                    self.stop()
                for data in guard.stdout or guard.stderr or ():
                    line = data.decode(errors="replace").rstrip()
                    if self._has_one_stream and line.startswith('{"stage"'):
                        result = line
                    else:
                        last_lines.append(line)
                        log(line)
            stdout.seek(0)
            return ChildExit(guard.returncode, result or stdout.read().decode(errors="replace"), "\n".join(last_lines))

    def stop(self) -> None:
        """Ask the command to end, without waiting, so that a signal handler may call it.

        `run` returns when every process has ended.
        """
        self.was_stopped = True
        if self._lifeline:
            self._lifeline.close()
