"""LibSVM text: a label, perhaps a query's id, and pairs of index and value. The names are those that Spark gives."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.hashing import hash_text
from daybreak.ingest.readers import text
from daybreak.ingest.readers.layout import FileStart, Layout, Span
from daybreak.rows.column_types import Storage
from daybreak.rows.lists import from_lengths, list_lengths
from daybreak.rows.metadata import raw_block, to_mask
from daybreak.rows.names import MAP_WEIGHTS

LINE = r"^(?P<label>[-+]?[\d.]+(?:[eE][-+]?\d+)?)(?:[ \t]+qid:(?P<qid>\S+))?(?P<pairs>(?:[ \t]+\d+:[^\s:]+)*)$"
_WEIGHTS = "features" + MAP_WEIGHTS

split = text.split


def inspect(layout: Layout, start: FileStart) -> Layout:
    query: dict[str, Storage] = {"qid": "text"} if "qid:" in start.text else {}
    return replace(layout, columns={"label": "text", **query, "features": "list", _WEIGHTS: "number_list"})


def read(layout: Layout, span: Span, block_bytes: int) -> Iterator[pa.Table]:
    for block in text.read_blocks(layout, span, block_bytes):
        lines = pc.split_pattern(pa.array([block.data], pa.string()), "\n").flatten()
        lines = pc.utf8_trim_whitespace(pc.replace_substring_regex(lines, "#.*", ""))
        rows, numbers = pc.extract_regex(lines, LINE), block.first_line + np.arange(len(lines))
        fits = to_mask(rows.is_valid())
        misfits = np.flatnonzero(~fits & to_mask(pc.not_equal(lines, "")))
        unreadable = [(numbers[at], lines[at].as_py(), "it is not a label and index:value pairs") for at in misfits]
        label, query, pairs = rows.filter(fits).flatten()
        pairs = pc.list_slice(pc.ascii_split_whitespace(pairs), 1)
        lengths, halves = list_lengths(pairs), pc.split_pattern(pairs.flatten(), ":").flatten()
        columns = {
            "label": pc.replace_substring_regex(label, r"^-1(\.0*)?$", "0"),  # its two classes are often -1 and +1
            "qid": query,
            "features": from_lengths(lengths, halves[0::2]),
            _WEIGHTS: from_lengths(lengths, halves[1::2]),
        }
        yield raw_block(columns, numbers[fits], hash_text(lines.filter(fits)), [*block.unreadable, *unreadable])
