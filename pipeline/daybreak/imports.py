"""Import large libraries without Python's collector, which would walk their millions of objects again and again."""

import gc
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType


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
    """Import TensorFlow without its notices."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _stderr_discarded(), never_collected():
        import tensorflow

    logging.getLogger("absl").setLevel(logging.ERROR)  # it warns of every input whose name has a hyphen
    module: ModuleType = tensorflow
    return module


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
