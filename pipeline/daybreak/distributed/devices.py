"""Each rank of a host takes one of its GPUs."""

import socket

import tensorflow as tf

from daybreak.distributed.hardware import GPU_REMEDY
from daybreak.errors import PermanentError


def gpu_index(setting: str, gpus: int, local_rank: int, local_ranks: int) -> int | None:
    """Choose this rank's GPU, or None for the CPU."""
    if setting == "cpu" or (setting == "auto" and not gpus):
        return None
    if not gpus:
        raise PermanentError(
            f"train.device is gpu, and TensorFlow finds no GPU on {socket.gethostname()}. {GPU_REMEDY}."
        )
    if gpus < local_ranks:
        raise PermanentError(
            f"{socket.gethostname()} runs {local_ranks} ranks, and TensorFlow finds GPUs for only {gpus}. "
            "Set train.workers: auto, or train.device: cpu."
        )
    return local_rank


def pin_device(setting: str, local_rank: int, local_ranks: int) -> str | None:
    """Hide from TensorFlow all GPUs but this rank's, and name that one, if it has any."""
    gpus = tf.config.list_physical_devices("GPU")
    index = gpu_index(setting, len(gpus), local_rank, local_ranks)
    tf.config.set_visible_devices([] if index is None else [gpus[index]], "GPU")
    if index is None:
        return None
    tf.config.experimental.set_memory_growth(gpus[index], True)
    return f"GPU {index} ({tf.config.experimental.get_device_details(gpus[index]).get('device_name', 'unnamed')})"
