"""Faults of processes and storage. Each spoils one try of a day's run, and notes when it has struck."""

import random
import re
import signal
import threading
import time
from contextlib import suppress

import psutil

from tests.drill.proxy import DROP, LOSE_REPLY, PASS, refusal

OUTAGE_SECONDS = 40
SHORT_DEADLINES = ("train.timeout_seconds=20", "train.save_timeout_seconds=20")


class Fault:
    overrides = ()
    has_full_disk = is_ridden_out = False

    def __init__(self, seed):
        self.process, self.strikes, self._random, self._lock = None, 0, random.Random(seed), threading.Lock()

    def decide(self, method, path):
        with self._lock:
            fate = self.fate(f"{method} {path}")
            self.strikes += fate != PASS
            return fate

    def fate(self, _request):
        return PASS


class Signal(Fault):
    """At the first request that matches, to the run's own process or to a rank. The request itself goes through."""

    def __init__(self, seed, request, rank=None, number=signal.SIGKILL):
        super().__init__(seed)
        self._request, self._rank, self._number = re.compile(request), rank, number
        self.overrides = SHORT_DEADLINES if number == signal.SIGSTOP else ()

    def fate(self, request):
        if not self.strikes and self._request.match(request):
            for victim in self._ranks() if self._rank else [self.process]:
                victim.send_signal(self._number)
                self.strikes += 1
        return PASS

    def _ranks(self):
        for child in self.process.children(recursive=True):
            with suppress(psutil.Error):
                if (
                    child.cmdline()[1:3] == ["-m", "daybreak.distributed.rank"]
                    and child.environ()["HOROVOD_RANK"] == self._rank
                ):
                    yield child


class Errors(Fault):
    is_ridden_out = True

    def fate(self, _request):
        spoilt = [refusal(500, "InternalError"), refusal(503, "SlowDown"), DROP, LOSE_REPLY]
        return self._random.choice(spoilt) if self._random.random() < 0.05 else PASS


class Outage(Fault):
    is_ridden_out, _ends = True, None

    def fate(self, request):
        if self._ends is None and re.match(r"PUT .*/checkpoints/", request):
            self._ends = time.monotonic() + OUTAGE_SECONDS
        return DROP if self._ends and time.monotonic() < self._ends else PASS


class FullStore(Fault):
    def fate(self, request):
        is_full = request.startswith("PUT") and (self.strikes or re.match(r"PUT .*/versions/.*/saved_model/", request))
        return refusal(507, "XMinioStorageFull") if is_full else PASS


class FullDisk(Fault):
    """The folder for temporary files has almost no room."""

    has_full_disk = True


KILLED_AT = {
    "convert": r"PUT .*/clean/.*\.parquet",
    "check": r"PUT .*/checks/",
    "encode": r"PUT .*/encoded/.*/examples/",
    "shard": r"PUT .*/encoding\.json",
    "train": r"PUT .*/checkpoints/latest\.json",
    "export": r"PUT .*/models/.*/saved_model/",
    "validate": r"PUT .*/validation/.*/scores/",
    "promote": r"PUT .*/versions/.*/saved_model/",
    "the pointer's move": r"PUT .*/champion\.json",
}


def process_faults(seed):
    return {f"SIGKILL in {stage}": Signal(seed, request) for stage, request in KILLED_AT.items()} | {
        "dead rank": Signal(seed, KILLED_AT["train"], "1"),
        "stalled rank": Signal(seed, KILLED_AT["train"], "1", signal.SIGSTOP),
        "S3 errors": Errors(seed),
        "S3 outage": Outage(seed),
        "full store": FullStore(seed),
        "full disk": FullDisk(seed),
    }
