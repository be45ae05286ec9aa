"""Build Horovod for this environment. Its last release predates current TensorFlow, so pip alone cannot."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from daybreak import prerequisites, progress
from daybreak.errors import PermanentError, TransientError

VERSION = "0.28.1"
SOURCE_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
BUILD_TIMEOUT_SECONDS = 3600
CACHE_PREFIX = "daybreak-horovod-"
FLAGS = {
    "HOROVOD_WITH_TENSORFLOW": "1",
    "HOROVOD_WITHOUT_PYTORCH": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    "HOROVOD_WITH_GLOO": "1",
    "HOROVOD_WITHOUT_MPI": "1",
}


class Edit(NamedTuple):
    path: str
    old: str
    new: str


EDITS = (
    # The XLA ops need headers that TensorFlow no longer ships.
    Edit(
        "horovod/tensorflow/CMakeLists.txt",
        'list(APPEND TF_SOURCES "${PROJECT_SOURCE_DIR}/horovod/tensorflow/xla_mpi_ops.cc")',
        "",
    ),
    # This build always has Gloo. Asking costs every launch an import of TensorFlow.
    Edit("horovod/runner/launch.py", "if not gloo_built(verbose=verbose):", "if False:"),
    # The rendezvous server has no authentication, so a job on one host keeps it on loopback.
    Edit(
        "horovod/runner/util/network.py",
        "addr = ('', port)",
        "import os; addr = (os.environ.get('HOROVOD_RENDEZVOUS_BIND', ''), port)",
    ),
)


def ensure_horovod() -> Path:
    """The path of `horovodrun`, after building and installing Horovod if this environment lacks it."""
    if not _is_installed():
        folder = _cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock", timeout=BUILD_TIMEOUT_SECONDS):
            if not _is_installed():
                wheel = next(folder.glob("*.whl"), None) or _build(folder)
                _pip(["install", "--no-deps", "--force-reinstall", str(wheel)], folder / "install.log")
    return Path(shutil.which("horovodrun", path=_search_path()) or "horovodrun")


def _is_installed() -> bool:
    """A Horovod that the user installed is theirs to keep; one of ours must match this environment."""
    try:
        origin = metadata.distribution("horovod").read_text("direct_url.json") or ""
    except metadata.PackageNotFoundError:
        return False
    return CACHE_PREFIX not in origin or _cache_folder().name in origin


def _cache_folder() -> Path:
    recipe = (sys.implementation.cache_tag, platform.machine(), metadata.version("tensorflow"), VERSION, EDITS, FLAGS)
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "daybreak", CACHE_PREFIX + key)


def _build(folder: Path) -> Path:
    prerequisites.require(prerequisites.COMPILER)
    log = folder / "build.log"
    with progress.timed("Building Horovod, once (about 4 minutes)"), tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = _fetch_source(Path(scratch), log)
        for edit in EDITS:
            file = source / edit.path
            file.write_text(file.read_text().replace(edit.old, edit.new))
        _pip(["wheel", "--verbose", "--no-deps", "--no-build-isolation", "--wheel-dir", scratch, str(source)], log)
        (wheel,) = Path(scratch).glob("*.whl")
        return wheel.rename(folder / wheel.name)


def _fetch_source(folder: Path, log: Path) -> Path:
    options = ["--no-deps", "--no-binary", "horovod", "--no-build-isolation", "--dest", str(folder)]
    _pip(["download", *options, f"horovod=={VERSION}"], log)
    archive = folder / f"horovod-{VERSION}.tar.gz"
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != SOURCE_SHA256:
        raise PermanentError(f"{archive.name} has SHA-256 {found}, not {SOURCE_SHA256}. Check pip's index settings.")
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # added in Python 3.11.4
        files.extractall(folder)
    return folder / f"horovod-{VERSION}"


def _search_path() -> str:
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def _pip(arguments: list[str], log: Path) -> None:
    environment = {"MAKEFLAGS": f"-j{os.cpu_count() or 1}", **FLAGS, "PATH": _search_path()}
    with log.open("w") as output:
        finished = subprocess.run(
            [sys.executable, "-m", "pip", *arguments],
            env=os.environ | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            timeout=BUILD_TIMEOUT_SECONDS,
            check=False,
        )
    if finished.returncode:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
        raise TransientError(f"`pip {arguments[0]}` failed for Horovod. The whole log is {log}; it ends:\n{tail}")
