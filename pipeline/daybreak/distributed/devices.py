"""Each rank of a host takes one of its GPUs, and sends its batches there ahead of their steps."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.distributed.hardware import GPU_REMEDY
from daybreak.errors import PermanentError
from daybreak.loading.batch import Batch

GPU = "/GPU:0"
"""A rank sees only its own."""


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


def on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def device_type(array: NDArray[Any]) -> tf.DType:
    """Give the type that an array has on this rank's device. TensorFlow would keep int32 in the host's memory."""
    return tf.int64 if array.dtype == np.int32 and on_gpu() else tf.as_dtype(array.dtype)


def on_device(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Put each batch together as tensors, on the GPU if there is one, while the step before it runs."""
    copies = map(_copied if on_gpu() else partial(tf.nest.map_structure, tf.constant), batches)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, copies, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, copies, None)
            yield batch


def _copied(batch: Batch) -> Batch:
    with tf.device(GPU):
        copy: Batch = tf.nest.map_structure(lambda array: tf.cast(tf.identity(array), device_type(array)), batch)
    return copy
