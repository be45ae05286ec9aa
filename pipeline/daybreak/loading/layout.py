"""What the loader needs to know of the rows that it deals out."""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Rows(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def rows(self, start: int, stop: int) -> Self: ...

    def reordered(self, order: NDArray[np.int64]) -> Self: ...


B = TypeVar("B", bound=Rows)


class Layout(Protocol[B]):
    def of(self, table: pa.Table) -> B: ...

    def empty(self) -> B: ...

    def joined(self, batches: Sequence[B]) -> B: ...
