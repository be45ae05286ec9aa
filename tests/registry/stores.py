"""Small versions, a real MinIO, and a store whose calls can be made to fail."""

import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from unittest import mock

import pytest

from daybreak.cli.demo.server import loopback_environment
from daybreak.config.models import DlrmSettings
from daybreak.errors import TransientError
from daybreak.evaluation.metrics import Evaluation, Metrics
from daybreak.registry import decisions
from daybreak.registry.versions import Version
from daybreak.rows.meaning import Meaning
from daybreak.split.lineage import Learnt
from daybreak.storage.artifacts import checksums
from daybreak.storage.location import ConflictError
from daybreak.storage.s3 import S3Location
from daybreak.storage.uris import locate
from tests.runs import day

CALLS = ("exists", "open", "create", "read_tagged", "write_if", "glob", "walk", "delete")
WRITES = ("create", "write_if", "delete")


def trained(folder, number, content=b"weights"):
    """A version of this day, and the folder with its files."""
    name = f"{day(number)}-abc"
    source = locate(folder / name)
    for path in ("saved_model/saved_model.pb", "checkpoint/state"):
        (source / path).write(content + name.encode())
    version = Version(
        version=name,
        day=day(number),
        created=datetime.now(UTC),
        package_version="0",
        parent=None,
        config={},
        model=DlrmSettings(),
        optimizer="adam",
        meaning=Meaning(label="click", weight=None, filter=None, derive={}, inputs={}),
        lineage=[Learnt(day=day(each), sources=("a",)) for each in range(1, number + 1)],
        logs=[],
        evaluation=Evaluation(rows=0, positives=0, candidate=Metrics()),
        files=checksums(source),
    )
    return version, source


def promoted(registry, folder, *numbers):
    versions = []
    for number in numbers:
        version, source = trained(folder, number)
        registry.store(version, source)
        assert decisions.promote(registry, version.version, registry.pointer())
        versions.append(version.version)
    return versions


@contextmanager
def minio_bucket(folder):
    if not (binary := os.environ.get("DAYBREAK_MINIO") or shutil.which("minio")):
        pytest.skip("there is no minio on PATH, and DAYBREAK_MINIO does not name one")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = loopback_environment(f"http://{address}")
    settings = {"ROOT_USER": environment["AWS_ACCESS_KEY_ID"], "ROOT_PASSWORD": environment["AWS_SECRET_ACCESS_KEY"]}
    settings |= dict.fromkeys(("UPDATE", "CALLHOME_ENABLE", "BROWSER"), "off")
    command = [binary, "server", "--quiet", "--address", address, "--certs-dir", folder / "certs", folder / "minio"]
    with subprocess.Popen(
        command, env={f"MINIO_{key}": value for key, value in settings.items()} | environment
    ) as server:
        try:
            _wait_for(f"http://{address}/minio/health/cluster")
            with mock.patch.dict(os.environ, environment, clear=True):
                bucket = S3Location("s3://models")
                bucket.create_bucket()
                yield bucket
        finally:
            server.kill()


def _wait_for(url):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return
        time.sleep(0.1)
    pytest.fail("MinIO did not start")


class Killed(BaseException):
    """Stands for SIGKILL: no later call of the process reaches the store, clean-up included."""


def meets(fault, call):
    """Only a write can conflict, and a read whose reply is lost is simply an error."""
    return fault in ("error", "kill") or call in WRITES


class Faulty:
    """Passes calls below `root` to the real store, except for number `at` of those that can meet the fault.

    `after_write` sees the store after each change, which is all that a polling reader could ever see.
    Other threads wait meanwhile, so it must start none.
    """

    def __init__(self, root, fault=None, at=None, after_write=lambda _: None):
        self._root, self._fault, self._at, self._after_write = root, fault, at, after_write
        self._inside, self._lock, self._is_dead, self.calls = threading.local(), threading.RLock(), False, []

    @contextmanager
    def installed(self):
        kind = type(self._root)
        with ExitStack() as stack:
            for name in CALLS:
                stack.enter_context(mock.patch.object(kind, name, self._wrapped(name, getattr(kind, name))))
            yield self

    def _wrapped(self, name, real):
        def call(location, *arguments):
            with self._call(name, location):
                return real(location, *arguments)

        @contextmanager
        def create(location):
            with self._call(name, location), real(location) as file:
                yield file

        return create if name == "create" else call

    @contextmanager
    def _call(self, name, location):
        if not location.uri.startswith(self._root.uri) or getattr(self._inside, "call", False):
            yield
            return
        with self._lock:
            place = sum(meets(self._fault, call) for call, _ in self.calls)
            fault = self._fault if meets(self._fault, name) and place == self._at else None
            self.calls.append((name, location.name))
            self._is_dead |= fault == "kill"
            if self._is_dead:
                raise Killed
            if fault in ("error", "409"):
                raise (TransientError if fault == "error" else ConflictError)(f"Injected: {fault}.")
            self._inside.call = True
            try:
                yield
                if name in WRITES:
                    self._after_write(location)
            finally:
                self._inside.call = False
            if fault == "lost reply":
                raise TransientError("Injected: the reply was lost.")
            if fault == "lost reply, then 412":
                raise ConflictError("Injected: the client's own retry was refused.")
