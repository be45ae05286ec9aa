"""Compile this folder's C++ for this host, once. It takes some seconds, and imports no TensorFlow."""

import hashlib
import os
import platform
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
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


def has_bfloat16() -> bool:
    return not cpu_features().isdisjoint({"avx512_bf16", "amx_bf16", "bf16"})


def ensure_operations() -> Path:
    """Build the library of operations unless the cache has it whole, and return its path."""
    options = [*_OPTIONS, *(f"-m{name}" for name in _INSTRUCTIONS if name in cpu_features())]
    library = _cache_folder(options) / "operations.so"
    if not _is_whole(library):
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_name("lock"), timeout=2 * BUILD_TIMEOUT_SECONDS):
            if not _is_whole(library):
                _build(options, library)
    return library


def _is_whole(library: Path) -> bool:
    """Compare a library with its checksum. Loading a damaged one could crash the process."""
    with suppress(FileNotFoundError):
        return library.with_suffix(".sha256").read_bytes() == _checksum(library)
    return False


def _checksum(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()


def _cache_folder(options: list[str]) -> Path:
    sources = [file.read_bytes() for pattern in ("*.cc", "*.h") for file in sorted(SOURCE.glob(pattern))]
    inputs = (sources, options, metadata.version("tensorflow"), platform.machine(), platform.libc_ver())
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "daybreak", f"operations-{key}")


def _build(options: list[str], library: Path) -> None:
    """Write the library under another name first, so that no process loads a part of it."""
    prerequisites.require(prerequisites.COMPILER)
    headers = metadata.distribution("tensorflow").locate_file("tensorflow/include")
    unfinished, stub = library.with_suffix(".part"), library.with_name("stub.so")
    with progress.timed("Building the native operations, once"):
        if sys.platform == "darwin":
            linked = ["-undefined", "dynamic_lookup"]
        else:  # TensorFlow is loaded first, so an empty library of its name will do, and links far sooner than its own
            _compile("-shared", "-Wl,-soname,libtensorflow_framework.so.2", "-xc++", os.devnull, "-o", stub)
            linked = ["-Wl,--no-as-needed", str(stub)]
        _compile(*options, "-isystem", headers, SOURCE / "operations.cc", *linked, "-o", unfinished)
    library.with_suffix(".sha256").write_bytes(_checksum(unfinished))
    unfinished.rename(library)


def _compile(*arguments: object) -> None:
    command = [os.environ.get("CXX", "c++"), *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, errors="replace", timeout=BUILD_TIMEOUT_SECONDS, check=False)
    if ran.returncode:
        raise PermanentError(
            f"{command[0]} could not compile {SOURCE}. Set CXX to a recent GCC or Clang. It said:\n{ran.stderr[-2000:]}"
        )
