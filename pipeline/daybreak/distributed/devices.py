"""Each rank of a host takes one of its GPUs."""

import socket

import tensorflow as tf

from daybreak.errors import PermanentError


def gpu_index(setting: str, gpus: int, local_rank: int, local_ranks: int) -> int | None:
    """Choose this rank's GPU, or None for the CPU."""
    if setting == "cpu" or (setting == "auto" and not gpus):
        return None
    if gpus < local_ranks:
        raise PermanentError(
            f"{socket.gethostname()} runs {local_ranks} ranks, and TensorFlow finds {gpus} GPUs there. Lower "
            "train.workers, or set train.device: cpu. GPUs need tensorflow[and-cuda] and `daybreak setup --gpu`."
        )
    return local_rank


def pin_device(setting: str, local_rank: int, local_ranks: int) -> None:
    gpus = tf.config.list_physical_devices("GPU")
    index = gpu_index(setting, len(gpus), local_rank, local_ranks)
    chosen = [] if index is None else [gpus[index]]
    tf.config.set_visible_devices(chosen, "GPU")
    for gpu in chosen:
        tf.config.experimental.set_memory_growth(gpu, True)
