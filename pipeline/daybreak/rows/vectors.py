"""Vectors: lists of numbers of one length, such as a text model's output."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.rows.lists import from_lengths, list_lengths
from daybreak.rows.literals import HIVE_ITEMS

_CALL = r"(?s)^[\w.]+\((\[.*\])(,[^\[\]]*)?\)$"
"""Such as NumPy's array([0.1, 0.2], dtype=float32)."""
_BRACKETS = r"(?s)^(?:\[\s*\[(.*)\]\s*\]|\[(.*)\]|\{(.*)\}|\w*\((.*)\))$"
"""Two pairs are a batch of one vector."""
_TYPED_NUMBER = r"np\.\w+\(([^()]*)\)"
_OTHER_SEPARATOR = r"^[^.]*\d(\s*[;|]\s*|,?\s+)[-+]?\d[^.]*$"
"""Where something else than a bare comma separates numbers without points, a comma between digits is a decimal one."""


def split_vectors(text: pa.Array) -> pa.Array:
    """Split each text into its numbers' texts, whatever brackets and separators it has.

    Whatever does not belong, such as a lone bracket or NumPy's `...`, stays among the items, and is then no number.
    """
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), _CALL, r"\1")
    text = pc.replace_substring_regex(text, _BRACKETS, r"\1\2\3\4")
    text = pc.replace_substring_regex(text, _TYPED_NUMBER, r"\1")
    if (has_decimal_commas := pc.match_substring_regex(text, _OTHER_SEPARATOR)).true_count:
        text = pc.if_else(has_decimal_commas, pc.replace_substring_regex(text, r"(\d),(\d)", r"\1.\2"), text)
    for mark in f",;|\"'{HIVE_ITEMS}":
        text = pc.replace_substring(text, mark, " ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))


def of_length(vectors: pa.Array, length: int) -> pa.Array:
    """Make the vectors of any other length missing."""
    fits = list_lengths(vectors) == length
    return vectors if fits.sum() == len(vectors) - vectors.null_count else pc.if_else(fits, vectors, None)


def count_lengths(vectors: pa.Array | pa.ChunkedArray) -> dict[int, int]:
    """Count the vectors of each length."""
    return {length: int(count) for length, count in enumerate(np.bincount(list_lengths(vectors))) if length and count}


def commonest_length(counts: Mapping[int, int]) -> int:
    """Pick the length that most vectors have. Of two that tie it is the longer, as the other may be cut short."""
    return max(counts, key=lambda length: (counts[length], length))


def as_matrix(vectors: pa.Array | pa.ChunkedArray, length: int) -> NDArray[np.float32]:
    """Turn vectors of this length into [rows, length], with NaN throughout a missing one."""
    matrix = np.full((len(vectors), length), np.nan, np.float32)
    matrix[list_lengths(vectors) > 0] = np.asarray(pc.list_flatten(vectors)).reshape(-1, length)
    return matrix


def from_matrix(matrix: NDArray[np.float32]) -> pa.Array:
    return from_lengths(np.full(len(matrix), matrix.shape[1]), pa.array(matrix.ravel()))
