"""Compile this folder's C++ for this host, once. It takes some seconds, and imports no TensorFlow."""

import hashlib
import os
import platform
import subprocess
import sys
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path

from filelock import FileLock

from daybreak import prerequisites, progress
from daybreak.errors import PermanentError

SOURCE = Path(__file__).parent
BUILD_TIMEOUT_SECONDS = 600
_OPTIONS = (
    *("-std=c++17", "-O2", "-fpeel-loops", "-DNDEBUG", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"),
    *("-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"),  # these let loops be vectorised, and change no result
)
_INSTRUCTIONS = ("avx2", "fma")
"""Used where the CPU has them. With so few, one build serves nearly all hosts that share an image or a home folder."""


def cpu_features() -> set[str]:
    """Name the instructions that this CPU has, as Linux does. Elsewhere none are known."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return set(next((line for line in lines if line.startswith(("flags", "Features"))), "").split())
    return set()


def ensure_operations() -> Path:
    """Build the library of operations unless it is in the cache, and return its path."""
    options = [*_OPTIONS, *(f"-m{name}" for name in _INSTRUCTIONS if name in cpu_features())]
    library = _cache_folder(options) / "operations.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_name("lock"), timeout=2 * BUILD_TIMEOUT_SECONDS):
            if not library.exists():
                _compile(options, library)
    return library


def _cache_folder(options: list[str]) -> Path:
    sources = [file.read_bytes() for pattern in ("*.cc", "*.h") for file in sorted(SOURCE.glob(pattern))]
    inputs = (sources, options, metadata.version("tensorflow"), platform.machine(), platform.libc_ver())
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "daybreak", f"operations-{key}")


def _compile(options: list[str], library: Path) -> None:
    """Write the library under another name first, so that no process loads a part of it."""
    prerequisites.require(prerequisites.COMPILER)
    found = util.find_spec("tensorflow")
    assert found and found.origin  # noqa: PT018
    tensorflow, unfinished = Path(found.origin).parent, library.with_suffix(".part")
    framework = "libtensorflow_framework.2.dylib" if sys.platform == "darwin" else "libtensorflow_framework.so.2"
    files = ["-isystem", tensorflow / "include", SOURCE / "operations.cc", tensorflow / framework, "-o", unfinished]
    with progress.timed("Building the native operations, once"):
        finished = subprocess.run(
            [os.environ.get("CXX", "c++"), *options, *map(str, files)],
            capture_output=True,
            errors="replace",
            timeout=BUILD_TIMEOUT_SECONDS,
            check=False,
        )
    if finished.returncode:
        raise PermanentError(
            f"{finished.args[0]} could not compile {SOURCE}. Set CXX to GCC 9 or later, or to Clang. It said:\n"
            f"{finished.stderr[-2000:]}"
        )
    with unfinished.open("rb") as written:
        os.fsync(written.fileno())
    unfinished.rename(library)
