"""Initial embeddings. A row's values depend only on the seed, the table and the id, and so on no rank or plan."""

import numpy as np
from numpy.typing import NDArray

from daybreak.hashing import GOLDEN, Hashes, mix, seeded, to_unit

INITIAL_RANGE = 0.01


def initial_rows(table: str, ids: Hashes, columns: range, seed: int) -> NDArray[np.float32]:
    starts, rows = seeded(ids, seed, f"embedding {table}"), np.empty((len(columns), len(ids)), np.float32)
    for index, column in enumerate(columns):
        rows[index] = (2 * to_unit(mix(starts + np.uint64(column * GOLDEN % 2**64))) - 1) * INITIAL_RANGE
    return rows.T
