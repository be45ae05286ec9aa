"""Vectorised 64-bit hashes that are the same in every process.

Holdouts, lineage and hashed features are stored in terms of these values: they must never change.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

GOLDEN = 0x9E3779B97F4A7C15
MIX_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
MIX_LAST_SHIFT = 31
_WORD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_ROWS_AT_ONCE = 4096
"""Keeps the intermediate arrays in the processor's cache."""


def mix(values: Hashes) -> Hashes:
    """Scramble the bits with SplitMix64's finaliser, a bijection in which every input bit moves every output bit."""
    for shift, factor in MIX_STEPS:
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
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
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[array.offset : array.offset + len(array) + 1]
    starts = range(0, len(array), _ROWS_AT_ONCE)
    return np.concatenate([_hash_ranges(data, offsets[at : at + _ROWS_AT_ONCE + 1]) for at in starts])


def sum_by_row(values: Hashes, counts: NDArray[np.int64]) -> Hashes:
    """Sum consecutive runs of the given lengths, modulo 2^64."""
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])
    ends = np.cumsum(counts)
    return np.asarray(running[ends] - running[ends - counts])


def positions_in_row(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count 0, 1, ... within each of consecutive runs of the given lengths."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _hash_ranges(data: pa.Buffer, offsets: NDArray[np.int64]) -> Hashes:
    padded = data[int(offsets[0]) : int(offsets[-1])].to_pybytes() + bytes(8)
    word_at = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))
    lengths = np.diff(offsets)
    counts = (lengths + 7) // 8
    index = positions_in_row(counts)
    left = np.repeat(lengths, counts) - 8 * index
    words = word_at[np.repeat(offsets[:-1] - offsets[0], counts) + 8 * index] & _WORD_MASKS[np.minimum(left, 8)]
    terms = mix(words + (index + 1).astype(np.uint64) * np.uint64(GOLDEN))
    return mix(sum_by_row(terms, counts) + lengths.astype(np.uint64))
