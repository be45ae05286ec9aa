"""NumPy files, of which checkpoints are made."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daybreak.errors import PermanentError
from daybreak.storage.location import Location


def write_array(location: Location, array: NDArray[Any]) -> None:
    if not np.isfinite(array).all():
        raise PermanentError("The weights are not finite. Lower the learning rate, or clip the gradients' norm.")
    with location.create() as file:
        np.save(file, array, allow_pickle=False)


def read_array(location: Location) -> NDArray[Any]:
    """Read an array in one request, where NumPy would read a stream in many small pieces."""
    try:
        with location.open() as file:
            return np.asarray(np.load(io.BytesIO(file.read()), allow_pickle=False))
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise PermanentError(
            f"{location} is missing or damaged. To train anew, delete the run's folder `checkpoints`."
        ) from error
