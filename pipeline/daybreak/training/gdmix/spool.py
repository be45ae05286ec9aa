"""Rows that a rank reads again and again: in memory up to a limit, and beyond it streamed from a local folder."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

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
