"""Vectorised 64-bit hashes that are the same in every process.

Holdouts, lineage and hashed features are stored in terms of these values: they must never change.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

GOLDEN = 0x9E3779B97F4A7C15
MIX_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
MIX_LAST_SHIFT = 31
_PADDINGS = pa.array([bytes(size) for size in range(8)], pa.large_binary())
_BYTES_AT_ONCE = 1 << 18
"""Keeps the intermediate arrays in the processor's cache."""


def mix(values: Hashes) -> Hashes:
    """Scramble the bits with SplitMix64's finaliser, a bijection in which every input bit moves every output bit."""
    for shift, factor in MIX_STEPS:
        values = values ^ (values >> np.uint64(shift))
        values *= np.uint64(factor)
    return values ^ (values >> np.uint64(MIX_LAST_SHIFT))


def seeded(values: Hashes, seed: int, purpose: str) -> Hashes:
    """Hash the keys again, independently for each seed and each purpose."""
    return mix(values ^ hash_text(pa.array([f"{purpose}:{seed}"]))[0])


def to_unit(hashes: Hashes) -> NDArray[np.float64]:
    """Turn hashes into uniform numbers in [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def hash_text(values: pa.Array | pa.ChunkedArray) -> Hashes:
    """Hash each string or byte string; null counts as empty.

    With w_k the k-th little-endian 8-byte word, zero-padded: mix(length + sum_k mix(w_k + (k + 1) * GOLDEN)).
    """
    array = values.cast(pa.large_binary()).fill_null(b"")
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if not len(array):
        return np.zeros(0, np.uint64)
    step = max(1, len(array) * _BYTES_AT_ONCE // array.nbytes)
    return np.concatenate([_hash_words(array[at : at + step]) for at in range(0, len(array), step)])


def sum_by_row(values: Hashes, counts: NDArray[np.int64]) -> Hashes:
    """Sum consecutive runs of the given lengths, modulo 2^64."""
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])
    ends = np.cumsum(counts)
    return np.asarray(running[ends] - running[ends - counts])


def positions_in_row(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count 0, 1, ... within each of consecutive runs of the given lengths."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _hash_words(array: pa.Array) -> Hashes:
    lengths = np.asarray(pc.binary_length(array))
    padded = pc.binary_join_element_wise(array, _PADDINGS.take(-lengths % 8), _PADDINGS[0])
    counts = (lengths + 7) // 8
    terms = (positions_in_row(counts) + 1).view(np.uint64)
    terms *= np.uint64(GOLDEN)
    terms += np.frombuffer(padded.buffers()[2], "<u8", len(terms))
    return mix(sum_by_row(mix(terms), counts) + lengths.astype(np.uint64))
