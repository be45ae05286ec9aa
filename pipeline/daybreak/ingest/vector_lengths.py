"""Hold each day's vectors to the length that most of them have.

No task sees the whole day, so each block of rows goes by its own majority. Where one proves to have erred, the files
are converted again, with the day's lengths known.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from daybreak.record import Record
from daybreak.rows.lists import list_lengths
from daybreak.rows.metadata import KEEP, REASON, reject, to_mask
from daybreak.rows.vectors import commonest_length, count_lengths


class LengthCounts(Record):
    """The lengths of one column's vectors, in a block of rows."""

    counts: dict[int, int]
    kept: int


def with_one_length(
    rows: pa.Table, names: Iterable[str], known: Mapping[str, int]
) -> tuple[pa.Table, dict[str, LengthCounts]]:
    """Reject the rows whose vectors have another length than the known one, or else than the commonest."""
    is_live, found = to_mask(rows[REASON].is_null()) & to_mask(rows[KEEP]), {}
    for name in names:
        if counts := count_lengths(rows[name].filter(is_live)):
            found[name] = LengthCounts(counts=counts, kept=(kept := known.get(name) or commonest_length(counts)))
            lengths = list_lengths(rows[name])
            rows = reject(rows, is_live & (lengths > 0) & (lengths != kept), partial(_odd_length, name, kept))
    return rows, found


def commonest_lengths(blocks: Iterable[Mapping[str, LengthCounts]]) -> dict[str, int]:
    """Find each vector's length, from the blocks of one day."""
    counts = defaultdict[str, Counter[int]](Counter)
    for block in blocks:
        for name, found in block.items():
            counts[name].update(found.counts)
    return {name: commonest_length(each) for name, each in counts.items()}


def _odd_length(name: str, usual: int, row: Mapping[str, Any]) -> str:
    return f"{name} has a length of {len(row[name]):,}, and most of the day's vectors have {usual:,} numbers"
