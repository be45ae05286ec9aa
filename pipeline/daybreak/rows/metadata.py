"""Row metadata: the columns that travel with each row, and how a row is marked as rejected."""

import json
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.hashing import Hashes, mix, positions_in_row
from daybreak.rows.names import LABEL as LABEL
from daybreak.rows.names import label_column as label_column

Mask = NDArray[np.bool_]

LINE = "__line"
KEY = "__key"
"""A hash of the row as it stood in its file. The low bits tell identical rows apart."""
WEIGHT = "__weight"
TIME = "__time"
"""Microseconds since 1970; 0 where the config has no timestamp."""
SOURCE = "__source"
KEEP = "__keep"
REASON = "__reason"
TEXT = "__text"
ITEM = "__item"
"""An exploded row's place in its list, from 0."""
ORIGIN = "__origin"
"""The key of the row that an exploded one came from. Its own key differs from those of its siblings."""
DROPPED = "__dropped"
DUPLICATE, EMPTY_LIST = 1, 2
"""Why a row was dropped."""
RESERVED = (LINE, KEY, LABEL, WEIGHT, TIME, SOURCE, KEEP, REASON, TEXT, ITEM, ORIGIN, DROPPED)
SQL_FAILURE = "fails on"
"""Follows the config's key in the reason for a row on which its SQL fails."""
COPY_BITS = np.uint64(16)

Unreadable = tuple[int, str, str]
"""Line, text and reason."""


def is_reserved(name: str) -> bool:
    return name in RESERVED or name.startswith(label_column(""))


def data_columns(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if not is_reserved(name)]


def with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def to_mask(condition: pa.Array | pa.ChunkedArray) -> Mask:
    """Turn Arrow's flags into NumPy's. Null counts as false."""
    return np.asarray(condition.fill_null(False), dtype=np.bool_)


def keys_of(table: pa.Table) -> Hashes:
    return np.asarray(table[KEY], dtype=np.int64).view(np.uint64)


def origins_of(table: pa.Table) -> Hashes:
    """The keys of the rows as they stood in their files, which rows exploded from one share."""
    return np.asarray(table[ORIGIN if ORIGIN in table.column_names else KEY], dtype=np.int64).view(np.uint64)


def with_item_keys(table: pa.Table) -> pa.Table:
    """Give each exploded item a key of its own.

    Siblings get unrelated keys, so that they are shuffled and sampled one by one. Copies remain copies.
    """
    origins, items = keys_of(table), np.asarray(table[ITEM].fill_null(0)).astype(np.uint64)
    content = mix(mix(origins >> COPY_BITS) + items) << COPY_BITS
    keys = content | origins % (np.uint64(1) << COPY_BITS)
    return with_column(table.append_column(ORIGIN, table[KEY]), KEY, pa.array(keys.view(np.int64)))


def raw_block(
    columns: dict[str, pa.Array], lines: NDArray[np.int64], hashes: Hashes, unreadable: Sequence[Unreadable] = ()
) -> pa.Table:
    """What a format's reader yields: the readable rows and the others, in the order of the file."""
    nothing = pa.nulls(len(lines), pa.string())
    block = pa.table(columns | {LINE: lines, KEY: _keys(hashes).view(np.int64), REASON: nothing, TEXT: nothing})
    if not unreadable:
        return block
    numbers, texts, reasons = zip(*unreadable, strict=True)
    others = pa.table({LINE: pa.array(numbers, pa.int64()), KEY: numbers, REASON: reasons, TEXT: texts})
    return pa.concat_tables([block, others], promote_options="default").sort_by(LINE)


def reject(table: pa.Table, bad: Mask, reason: Callable[[dict[str, object]], str]) -> pa.Table:
    """Mark rows, keeping their values as text. A row keeps its first reason."""
    if not bad.any():
        return table
    bad = bad & to_mask(table[REASON].is_null())
    rows = table.select(data_columns(table)).filter(bad).to_pylist()
    texts = [json.dumps(row, default=str, ensure_ascii=False) for row in rows]
    for name, values in ((REASON, [reason(row) for row in rows]), (TEXT, texts)):
        marked = pc.replace_with_mask(table[name].combine_chunks(), pa.array(bad), pa.array(values, pa.string()))
        table = with_column(table, name, marked)
    return table


def _keys(hashes: Hashes) -> Hashes:
    """Make each row's key.

    Content decides the key, so a row stays on its side of a holdout when other rows of its file change. Copies are
    numbered, or a log with few distinct rows would hold out whole combinations of features and label.
    """
    content = hashes >> COPY_BITS
    order = np.argsort(content, kind="stable")
    copies = np.empty(len(order), np.uint64)
    copies[order] = positions_in_row(np.unique(content, return_counts=True)[1])
    return np.asarray(content << COPY_BITS | copies % (np.uint64(1) << COPY_BITS), np.uint64)
