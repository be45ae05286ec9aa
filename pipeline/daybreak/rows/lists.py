"""Arrow's list arrays, as lengths and items."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_lengths(lists: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    """Count each list's items. A null list counts as empty."""
    return np.asarray(pc.list_value_length(lists).fill_null(0), dtype=np.int64)


def from_lengths(lengths: NDArray[np.int64], items: pa.Array, missing: pa.Array | None = None) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=missing)


def count_by_row(lengths: NDArray[np.int64], flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """How many of each list's items are flagged."""
    running = np.concatenate([[0], np.cumsum(flags)])
    ends = np.cumsum(lengths)
    return np.asarray(running[ends] - running[ends - lengths], dtype=np.int64)
