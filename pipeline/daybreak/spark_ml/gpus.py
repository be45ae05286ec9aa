"""Give the ranks the GPUs that a script hides from its own TensorFlow."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_NO_GPUS = ("", "-1")


def without_hiding(variables: Mapping[str, str]) -> dict[str, str]:
    """Copy environment variables, but for one that hides all GPUs."""
    return {name: value for name, value in variables.items() if name != _VISIBLE or value not in _NO_GPUS}


@contextmanager
def gpus_shown() -> Iterator[None]:
    """Undo a hiding of all GPUs, for the processes that the block starts. A choice of some GPUs stands.

    Horovod's examples hide them so that the driver takes no memory there, and count on its estimator to undo that.
    """
    hiding = {_VISIBLE: os.environ.pop(_VISIBLE)} if os.environ.get(_VISIBLE) in _NO_GPUS else {}
    try:
        yield
    finally:
        os.environ.update(hiding)
