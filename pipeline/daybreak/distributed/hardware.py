"""What a host has to train on, and what a job's ranks turn out to use."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from daybreak.errors import PermanentError
from daybreak.record import Record

Collectives = Literal["none", "gloo", "nccl"]
"""What carries data between ranks. A single rank needs nothing."""
GPU_REMEDY = 'Install "tensorflow[and-cuda]" beside Daybreak, and check that `nvidia-smi` works there'
_GPU_NAME = re.compile(r"\s*(\d|GPU-|MIG-)")
"""CUDA's list of devices ends at any other word, such as -1 or Slurm's NoDevFiles."""


class Device(Record):
    """What one rank computes on."""

    host: str
    gpu: str | None = None
    """Its number and model."""
    has_unusable_gpu: bool = False
    """The rank would have taken the GPU that its host has, but TensorFlow cannot."""
    has_nccl: bool = False

    def __str__(self) -> str:
        return (self.gpu or "CPU") + ("" if self.host == "localhost" else f" on {self.host}")


class Hardware(Record):
    """What a job runs on."""

    devices: tuple[str, ...]
    """By rank."""
    collectives: Collectives
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        counts = {name: self.devices.count(name) for name in self.devices}
        names = (name if count == 1 else f"{name} for {count} ranks" for name, count in counts.items())
        return f"Devices: {', '.join(names)}. Collectives: {self.collectives}."


def hardware_of(devices: Sequence[Device], setting: str) -> Hardware:
    """Sum up the ranks' devices. Refuse those that cannot work together, or that `train.device` rules out."""
    on_gpu, on_cpu = _hosts([each for each in devices if each.gpu]), _hosts([each for each in devices if not each.gpu])
    uses_nccl = any(each.gpu and each.has_nccl for each in devices)
    if on_cpu and uses_nccl:  # Horovod would fail at the first collective
        raise PermanentError(
            f"TensorFlow finds GPUs on {on_gpu}, and none on {on_cpu}. The ranks of a job need one kind of device: "
            "correct train.hosts, or set train.device: cpu."
        )
    warnings = []
    if unusable := _hosts([each for each in devices if each.has_unusable_gpu]):
        warnings.append(
            f"Warning: {unusable} has a GPU that TensorFlow cannot use, so training is on the CPU. {GPU_REMEDY}; "
            "or set train.device: cpu."
        )
    lacking = _hosts([each for each in devices if each.gpu and not each.has_nccl])
    if lacking and len(devices) > 1:
        fault, remedy = f"Horovod on {lacking} was built without NCCL", "Run `daybreak setup --gpu` there."
        if setting == "gpu" or uses_nccl:
            raise PermanentError(f"{fault}, which GPUs need to reach each other. {remedy}")
        warnings.append(f"Warning: {fault}, so all that the GPUs exchange passes slowly through the host. {remedy}")
    collectives: Collectives = "none" if len(devices) == 1 else "nccl" if uses_nccl else "gloo"
    return Hardware(devices=tuple(map(str, devices)), collectives=collectives, warnings=tuple(warnings))


def has_gpu() -> bool:
    """Tell whether this host has an NVIDIA GPU, usable or not, that the user has not hidden."""
    if not _GPU_NAME.match(os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        return False
    with suppress(OSError, subprocess.TimeoutExpired):
        if subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=60, check=False).stdout.startswith(b"GPU"):
            return True
    return any(Path("/dev").glob("nvidia[0-9]*"))  # a container may have the device, and not the driver's programs


def _hosts(devices: Sequence[Device]) -> str:
    return ", ".join(dict.fromkeys("this host" if each.host == "localhost" else each.host for each in devices))
