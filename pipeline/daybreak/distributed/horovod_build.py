"""Build Horovod for this environment. Its last release predates current TensorFlow, so it needs a few edits."""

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
from daybreak.cores import cores
from daybreak.errors import PermanentError, TransientError

VERSION = "0.28.1"
SOURCE_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"


class Edit(NamedTuple):
    path: str
    old: str
    new: str


class BuildRecipe(NamedTuple):
    edits: tuple[Edit, ...]
    flags: dict[str, str]


WAKING = (
    # Horovod's thread asks all ranks for work each millisecond, which takes a tenth of a core, and a collective waits
    # for the next round. With these it starts as soon as the waiting tensors change, and rests while there are none.
    Edit("horovod/common/tensor_queue.h", "#include <mutex>", "#include <condition_variable>\n#include <mutex>"),
    Edit(
        "horovod/common/tensor_queue.h",
        "protected:",
        """void AwaitChange() {
          std::unique_lock<std::mutex> lock(mutex_);
          const std::chrono::milliseconds most(tensor_table_.empty() ? 50 : 1);
          added_.wait_for(lock, most, [this] { return has_changed_ && !tensor_table_.empty(); });
          has_changed_ = false;
        }
        protected:
        std::condition_variable added_;
        bool has_changed_ = false;""",
    ),
    Edit("horovod/common/tensor_queue.cc", "tensor_table_.erase(", "has_changed_ = true; tensor_table_.erase("),
    Edit(
        "horovod/common/tensor_queue.cc",
        "tensor_table_.emplace(",
        "has_changed_ = true; added_.notify_one(); tensor_table_.emplace(",
    ),
    Edit(  # a program that sets a cycle time, or has process sets, keeps Horovod's own timing
        "horovod/common/operations.cc",
        "if (sleep_duration > ",
        """static const bool is_timed = std::getenv(HOROVOD_CYCLE_TIME);
        if (!is_timed && !state.dynamic_process_sets && state.process_set_table.Ids().size() == 1) {
          state.process_set_table.Get(0).tensor_queue.AwaitChange();
        } else if (sleep_duration > """,
    ),
    # Gloo's thread spins while a sender holds a connection's lock. On a busy host it has often just displaced that
    # sender from its core, so both lose a whole time slice. A short sleep lets the sender finish.
    Edit("third_party/gloo/gloo/transport/tcp/pair.cc", "if (!lock) {", "if (!lock) { usleep(10);"),
)
"""Edits that make collectives quicker."""
CPU = BuildRecipe(
    edits=(
        # The XLA ops need headers that TensorFlow no longer ships.
        Edit(
            "horovod/tensorflow/CMakeLists.txt",
            'list(APPEND TF_SOURCES "${PROJECT_SOURCE_DIR}/horovod/tensorflow/xla_mpi_ops.cc")',
            "",
        ),
        # This build always has Gloo. Asking costs every launch an import of TensorFlow.
        Edit("horovod/runner/launch.py", "if not gloo_built(verbose=verbose):", "if False:"),
        # The rendezvous server has no authentication, so it is kept to one address where that is known.
        Edit(
            "horovod/runner/util/network.py",
            "addr = ('', port)",
            "import os; addr = (os.environ.get('HOROVOD_RENDEZVOUS_BIND', ''), port)",
        ),
        # A process set has no interface of its own, and would listen wherever the host's name resolves.
        Edit(
            "horovod/common/gloo/gloo_context.cc",
            "assert(global_context.IsEnabled());",
            "assert(global_context.IsEnabled()); gloo_iface_ = global_context.gloo_iface_;",
        ),
        *WAKING,
    ),
    flags={
        "HOROVOD_WITH_TENSORFLOW": "1",
        "HOROVOD_WITHOUT_PYTORCH": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
        "HOROVOD_WITH_GLOO": "1",
        "HOROVOD_WITHOUT_MPI": "1",
    },
)
GPU = BuildRecipe(
    edits=(
        *CPU.edits,
        # The stream's header has moved, and TensorFlow no longer has this function.
        Edit(
            "horovod/tensorflow/mpi_ops.cc",
            "GpuStreamHandle AsGpuStreamValue(Stream* stream);",
            "inline GpuStreamHandle AsGpuStreamValue(Stream* stream) {"
            " return static_cast<GpuStreamHandle>(stream->platform_specific_handle().stream); }",
        ),
        Edit("horovod/tensorflow/mpi_ops.cc", '#include "tensorflow/compiler/xla/stream_executor/stream.h"', ""),
        Edit(
            "horovod/tensorflow/mpi_ops.cc",
            "// Forward declaration of AsGpuStreamValue",
            '#include "xla/stream_executor/stream.h"',
        ),
    ),
    flags=CPU.flags | {"HOROVOD_GPU_OPERATIONS": "NCCL", "HOROVOD_NCCL_LINK": "SHARED"},
)

SHORTCUTS = (
    # No debug information.
    Edit("CMakeLists.txt", 'REPLACE "-O2" "-O3"', 'REPLACE "-O2 -g" "-O3"'),
    # TensorFlow's library is linked to a copy of Gloo that is built as C++17, so the original is not needed.
    Edit("CMakeLists.txt", "add_subdirectory(third_party/gloo)", "add_subdirectory(third_party/gloo EXCLUDE_FROM_ALL)"),
)
"""Edits that shorten the build and leave the library's behaviour alone, so they do not outdate a cached wheel."""
UNITY_BUILD = (
    # Most of the time goes on headers, which files that are compiled together read once.
    Edit(
        "CMakeLists.txt",
        "project(horovod CXX)",
        "project(horovod CXX)\nset(CMAKE_UNITY_BUILD ON)\nset(CMAKE_UNITY_BUILD_BATCH_SIZE 0)",
    ),
    # These two define names that other files do too.
    *(
        Edit(path, line, f"set_source_files_properties({file} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)\n{line}")
        for path, line, file in (
            ("third_party/gloo/gloo/CMakeLists.txt", "add_library(gloo ${GLOO_STATIC_OR_SHARED}", "allreduce.cc"),
            ("horovod/tensorflow/CMakeLists.txt", "add_library(${TF_TARGET_LIB}", "mpi_ops.cc"),
        )
    ),
)
"""Further shortcuts, for the CPU's build alone."""


def gpu_toolchain(scratch: Path) -> dict[str, str]:
    """Give the variables that lead the build to nvcc and NCCL."""
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    search = os.pathsep.join([*(f"{home}/bin" for home in homes if home), os.environ.get("PATH", "")])
    if not (nvcc := shutil.which(os.environ.get("CUDACXX", "nvcc"), path=search)):
        raise PermanentError("The GPU build needs nvcc. Install the CUDA 12 toolkit, and set CUDA_HOME or CUDACXX.")
    compiler = Path(nvcc).resolve()  # it finds its headers by its own path
    nccl = Path(os.environ.get("HOROVOD_NCCL_HOME") or _nccl_wheel())
    (scratch / "libnccl.so").symlink_to(nccl / "lib/libnccl.so.2")  # the wheel lacks the name that linkers look for
    return {
        "CUDACXX": str(compiler),
        "PATH": str(compiler.parent),
        "CMAKE_PREFIX_PATH": os.pathsep.join(
            map(str, compiler.parent.parent.glob("targets/*"))
        ),  # as conda lays it out
        "HOROVOD_NCCL_INCLUDE": str(nccl / "include"),
        "HOROVOD_NCCL_LIB": str(scratch),
        "LDFLAGS": f"-Wl,-rpath,{nccl / 'lib'} {os.environ.get('LDFLAGS', '')}",
    }


def _nccl_wheel() -> str:
    try:
        return str(metadata.distribution("nvidia-nccl-cu12").locate_file("nvidia/nccl"))
    except metadata.PackageNotFoundError:
        raise PermanentError(
            "The GPU build needs NCCL. Install tensorflow[and-cuda], which brings it, or set HOROVOD_NCCL_HOME."
        ) from None


BUILD_TIMEOUT_SECONDS = 3600
CACHE_PREFIX = "daybreak-horovod-"


def ensure_horovod(gpu: bool = False) -> Path:
    """Build and install Horovod if this environment lacks it, and return the path of `horovodrun`."""
    recipe, acceptable = (GPU, [GPU]) if gpu else (CPU, [CPU, GPU])
    if not _is_installed(acceptable):
        folder = _cache_folder(recipe)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock", timeout=BUILD_TIMEOUT_SECONDS):
            if not _is_installed(acceptable):
                wheel = next(folder.glob("*.whl"), None) or _build(recipe, folder)
                _pip(["install", "--no-deps", "--force-reinstall", str(wheel)], folder / "install.log")
    return Path(shutil.which("horovodrun", path=_search_path()) or "horovodrun")


def _is_installed(acceptable: list[BuildRecipe]) -> bool:
    """Tell whether a usable Horovod is there.

    A Horovod that the user installed is theirs to keep; one of ours must match this environment.
    """
    try:
        origin = metadata.distribution("horovod").read_text("direct_url.json") or ""
    except metadata.PackageNotFoundError:
        return False
    return CACHE_PREFIX not in origin or any(_cache_folder(recipe).name in origin for recipe in acceptable)


def _cache_folder(recipe: BuildRecipe) -> Path:
    """Name the folder for this build's wheel. A GPU build finds NCCL by its path, and so belongs to one environment."""
    inputs = (sys.implementation.cache_tag, platform.machine(), metadata.version("tensorflow"), VERSION, *recipe)
    key = hashlib.sha256((repr(inputs) + sys.prefix * (recipe is GPU)).encode()).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "daybreak", CACHE_PREFIX + key)


def _build(recipe: BuildRecipe, folder: Path) -> Path:
    prerequisites.require(prerequisites.COMPILER)
    log = folder / "build.log"
    with progress.timed("Building Horovod, once (about 2 minutes)"), tempfile.TemporaryDirectory(dir=folder) as scratch:
        flags = recipe.flags | (gpu_toolchain(Path(scratch)) if recipe is GPU else {})
        source = _fetch_source(Path(scratch), log)
        for edit in (*recipe.edits, *SHORTCUTS, *(UNITY_BUILD if recipe is CPU else ())):
            file = source / edit.path
            file.write_text(file.read_text().replace(edit.old, edit.new))
        options = ["--verbose", "--no-deps", "--no-build-isolation", "--wheel-dir", scratch]
        _pip(["wheel", *options, str(source)], log, flags)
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
    """Say where to look for horovodrun. An environment that shares another's packages does not have their scripts."""
    scripts = (Path(file.locate()) for file in metadata.files("horovod") or () if file.name == "horovodrun")
    recorded = (str(script.parent) for script in scripts)
    return os.pathsep.join([sysconfig.get_path("scripts"), *recorded, os.environ.get("PATH", os.defpath)])


def _pip(arguments: list[str], log: Path, flags: dict[str, str] = CPU.flags) -> None:
    path = os.pathsep.join(filter(None, [sysconfig.get_path("scripts"), flags.get("PATH"), os.environ.get("PATH")]))
    environment = {"MAKEFLAGS": f"-j{cores()}", **flags, "PATH": path}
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
