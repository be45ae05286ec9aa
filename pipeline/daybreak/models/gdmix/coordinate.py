"""What coordinate descent asks of each coordinate, and the spool in which one keeps its rows between passes."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from daybreak.loading.batch import Batch
from daybreak.models.gdmix.coefficients import Coefficients
from daybreak.models.gdmix.design import Floats, Numbers


class RowBlock(NamedTuple):
    """Some of a rank's rows."""

    batch: Batch
    weights: Floats
    """0 for rows of the holdout, which are only scored."""
    places: Numbers
    """In the shuffled order of all rows, whatever the number of ranks."""


class Coordinate(Protocol):
    def add(self, block: RowBlock) -> None: ...

    def begin(self, start: Coefficients) -> None:
        """Prepare for fitting, after the last block."""

    def fit(self, offsets: Floats) -> None:
        """Fit this coordinate.

        `offsets` has the other coordinates' logits, for this rank's rows in the order of their blocks.
        """

    def scores(self) -> Floats:
        """Compute this coordinate's logits, for the same rows."""

    def coefficients(self) -> Coefficients:
        """Give this rank's share of the coefficients."""


Contents = tuple[sparse.csr_array, list[NDArray[Any]]]


@dataclass(frozen=True)
class Kept:
    """A matrix, and any arrays that go with it."""

    arrays: list[NDArray[Any]] | Path
    shape: tuple[int, int]

    def load(self) -> Contents:
        if isinstance(arrays := self.arrays, Path):
            with np.load(arrays, allow_pickle=False) as file:
                arrays = list(file.values())
        return sparse.csr_array(tuple(arrays[:3]), self.shape), arrays[3:]


class Spool:
    def __init__(self, folder: Path, memory_bytes: int) -> None:
        self._folder, self._free_bytes, self._numbers = folder, memory_bytes, count()

    def keep(self, matrix: sparse.csr_array, *others: NDArray[Any]) -> Kept:
        arrays = [matrix.data, matrix.indices, matrix.indptr, *others]
        if (size := sum(array.nbytes for array in arrays)) <= self._free_bytes:
            self._free_bytes -= size
            return Kept([array if array.base is None else array.copy() for array in arrays], matrix.shape)
        self._folder.mkdir(parents=True, exist_ok=True)
        np.savez(file := self._folder / f"{next(self._numbers)}.npz", *arrays)
        return Kept(file, matrix.shape)

    def take(self, kept: Kept) -> Contents:
        """Load it for the last time."""
        contents = kept.load()
        if isinstance(kept.arrays, Path):
            kept.arrays.unlink()
        else:
            self._free_bytes += sum(array.nbytes for array in kept.arrays)
        return contents
