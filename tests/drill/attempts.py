"""One try of `daybreak run`, as a scheduler would make it, and the processes that it leaves."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil

DEADLINE_SECONDS, LINGERING_SECONDS = 600, 20
_PR_SET_CHILD_SUBREAPER = 36
_WITH_A_FULL_DISK = [
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs -o size=64k tmpfs "$TMPDIR" && exec "$@"',
    "-",
]


def adopt_orphans():
    """So that whatever a killed run leaves behind is still a descendant of this process."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class Attempt:
    def __init__(self, arguments, environment, has_full_disk=False):
        self._scratch = tempfile.TemporaryDirectory(prefix="drill-")
        self._output, self._errors = tempfile.TemporaryFile("w+"), tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [*_WITH_A_FULL_DISK * has_full_disk, sys.executable, "-m", "daybreak", "run", *arguments, "--json"]
        variables = os.environ | environment | dict.fromkeys(("TMPDIR", "SPARK_LOCAL_DIRS"), self._scratch.name)
        self.process = psutil.Popen(command, env=variables, stdout=self._output, stderr=self._errors)

    def finish(self):
        """Its exit status is None where it hung."""
        self.status = None
        with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            self.status = int(self.process.wait(DEADLINE_SECONDS))
        with self._output, self._errors:
            self._output.seek(0), self._errors.seek(0)
            self.result, self.log = json.loads(self._output.read() or "null"), self._errors.read()
        return self

    @property
    def last_words(self):
        return next((line[:200] for line in self.log.splitlines() if line.startswith("Error: ")), "")


def strays(own):
    """The descendants, other than `own`, that outlive a run. They are ended."""
    others = [each for each in psutil.Process().children(recursive=True) if each not in own]
    found = []
    for each in psutil.wait_procs(others, LINGERING_SECONDS)[1]:
        with suppress(psutil.Error):
            if each.status() != psutil.STATUS_ZOMBIE:
                found.append(" ".join(each.cmdline())[:150])
                each.kill()
    return found
