"""The edits and flags with which Horovod's last release builds against current TensorFlow."""

import os
import shutil
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from daybreak.errors import PermanentError

VERSION = "0.28.1"
SOURCE_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"


class Edit(NamedTuple):
    path: str
    old: str
    new: str


class Recipe(NamedTuple):
    edits: tuple[Edit, ...]
    flags: dict[str, str]


CPU = Recipe(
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
    ),
    flags={
        "HOROVOD_WITH_TENSORFLOW": "1",
        "HOROVOD_WITHOUT_PYTORCH": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
        "HOROVOD_WITH_GLOO": "1",
        "HOROVOD_WITHOUT_MPI": "1",
    },
)
GPU = Recipe(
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


def gpu_toolchain(scratch: Path) -> dict[str, str]:
    """The variables that lead the build to nvcc and NCCL."""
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
