"""Import large libraries without Python's collector, which would walk their millions of objects again and again."""

import gc
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import ModuleType

from daybreak.cores import cores


@contextmanager
def never_collected() -> Iterator[None]:
    """Import without the collector.

    No cycle that exists at the block's end is ever freed, so use it only once for each library.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


@cache
def import_tensorflow() -> ModuleType:
    """Import TensorFlow to score with: without its notices, and without GPUs unless DAYBREAK_SCORE_ON_GPU is 1.

    Many scoring processes share a host, often with training. A program that has imported it already keeps its devices.
    """
    is_ours = "tensorflow" not in sys.modules
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    share_gpu_memory()
    with _stderr_discarded(), never_collected():
        import tensorflow

        if is_ours and os.environ.get("DAYBREAK_SCORE_ON_GPU") != "1":
            hide_gpus()
        if is_ours and "TF_NUM_INTRAOP_THREADS" not in os.environ:  # by itself it ignores a container's limit
            tensorflow.config.threading.set_intra_op_parallelism_threads(cores())
    logging.getLogger("absl").setLevel(logging.ERROR)  # it warns of every input whose name has a hyphen
    module: ModuleType = tensorflow
    return module


def share_gpu_memory() -> None:
    """Have TensorFlow take a GPU's memory as it needs it. By default its first operation there takes all of it."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def hide_gpus() -> None:
    """Keep this process's TensorFlow from opening any GPU, unless it has started already."""
    import tensorflow

    with suppress(RuntimeError):
        tensorflow.config.set_visible_devices([], "GPU")


@contextmanager
def _stderr_discarded() -> Iterator[None]:
    """TensorFlow's start-up notices come from C++, before any setting applies."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
