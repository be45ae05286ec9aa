"""Embedding tables beside a model: for each, a chain of NumPy files with a base and each later day's changed rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daybreak.features.mapped_vocabulary import CHAIN_SUFFIX, VocabularyChain
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.record import Record
from daybreak.storage.links import Link, needs_new_base
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_manifest, require_manifest

TABLES_FILE = "tables/index.json"
BLOCK_VALUES = 1 << 22
"""A link is written so many numbers at a time."""

Rows = NDArray[np.int64]
"""Distinct, in ascending order."""
Values = NDArray[np.float32]


class TableLink(Link):
    """Its files are `values`, `state_1` and so on, and, unless it is the base, the `rows` that they are for."""

    state_kept: float = 1.0
    """The optimizer's state in all rows is multiplied by this before the link is applied."""


class TableChain(Record):
    name: str
    layer: int
    """A custom model may have several layers of embeddings, each with a table of this name."""
    rows: int
    widths: tuple[int, ...]
    """Of the values, and then of each slot of optimizer state."""
    links: tuple[TableLink, ...] = ()

    def handed_down(self, parent: Location) -> Self:
        return self.model_copy(update={"links": tuple(link.handed_down(parent) for link in self.links)})


class TablesIndex(Manifest):
    tables: list[TableChain]


class Patch(NamedTuple):
    """Some columns of some rows of a table, with their optimizer state."""

    rows: Rows
    columns: slice
    slots: Sequence[Values]


class MappedTable:
    """A table's values, or one slot of their state. Only the rows that are asked for are read from disk."""

    def __init__(self, chain: TableChain, model: Location, slot: int = 0, state_kept: float = 1.0) -> None:
        """Map the chain's files. `state_kept` is a last factor for the state, as a further link would have."""
        self.rows, self._width, self._kept = chain.rows, chain.widths[slot], state_kept if slot else 1.0
        arrays = [link.mapped(model, _holding(slot), as_array) for link in chain.links]
        self._base = arrays[0] if arrays else np.zeros((0, self._width), np.float32)
        self._changes = [
            (link.state_kept if slot else 1.0, link.mapped(model, "rows", as_array), array)
            for link, array in zip(chain.links[1:], arrays[1:], strict=True)
        ]

    def read(self, rows: Rows) -> Values:
        """Read these rows. Any beyond the table's end are zero."""
        values, in_base = np.zeros((len(rows), self._width), np.float32), np.searchsorted(rows, len(self._base))
        values[:in_base] = self._base[rows[:in_base]]
        for kept, changed, array in self._changes:
            _scale(values, kept)
            _overlay(values, rows, changed, array)
        _scale(values, self._kept)
        return values


def extend_chain(
    chain: TableChain, patches: Sequence[Patch], state_kept: float, model: Location, stem: str
) -> TableChain:
    """Write the link that applies the patches to a chain, or a new base. They have all rows that the table gains."""
    rows = max([chain.rows, *(int(patch.rows[-1]) + 1 for patch in patches if len(patch.rows))])
    is_changed = np.zeros(rows, bool)
    for patch in patches:
        is_changed[patch.rows] = True
    is_base = needs_new_base(chain.links, int(is_changed.sum()), rows)
    is_stored, size = is_changed | is_base, max(1, BLOCK_VALUES // chain.widths[0])
    count, files = int(is_stored.sum()), {}

    def blocks() -> Iterator[Rows]:
        return (start + np.flatnonzero(is_stored[start : start + size]) for start in range(0, rows, size))

    def patched(slot: int) -> Iterator[Values]:
        before, is_row_wise = MappedTable(chain, model, slot, state_kept), chain.widths[slot] != chain.widths[0]
        for block in blocks():
            values = before.read(block)
            for patch in patches:
                _overlay(values if is_row_wise else values[:, patch.columns], block, patch.rows, patch.slots[slot])
            yield values

    for slot, width in enumerate(chain.widths):
        files[_holding(slot)] = path = f"{'checkpoint/state' if slot else 'tables'}/{stem}-{_holding(slot)}.npy"
        _write_blocks(model / path, (count, width), "<f4", patched(slot))
    if not is_base:
        files["rows"] = f"tables/{stem}-rows.npy"
        _write_blocks(model / files["rows"], (count,), "<i8", blocks())
    link = TableLink(files=files, entries=count, state_kept=1.0 if is_base else state_kept)
    return chain.model_copy(update={"rows": rows, "links": (link,) if is_base else (*chain.links, link)})


def linked_files(model: Location) -> list[str]:
    """List the files of earlier versions that a model's tables and vocabularies rest on, as VERSION/PATH."""
    index, features = read_manifest(model / TABLES_FILE, TablesIndex), model / "features"
    links: list[Link] = [link for chain in (index.tables if index else ()) for link in chain.links]
    for each in require_manifest(features / SCHEMA_FILE, Schema).tables:
        if each.vocabulary and each.vocabulary.endswith(CHAIN_SUFFIX):
            links += require_manifest(features / each.vocabulary, VocabularyChain).links
    return sorted(f"{link.version}/{path}" for link in links if link.version for path in link.files.values())


def as_array(file: pa.Buffer) -> NDArray[Any]:
    """View a mapped NumPy file as its array."""
    reader = pa.BufferReader(file)
    np.lib.format.read_magic(reader)
    shape, is_by_column, kind = np.lib.format.read_array_header_1_0(reader)
    return np.frombuffer(file, kind, offset=reader.tell()).reshape(shape, order="F" if is_by_column else "C")


def _holding(slot: int) -> str:
    return f"state_{slot}" if slot else "values"


def _scale(values: Values, factor: float) -> None:
    if factor != 1:
        values *= np.float32(factor)


def _overlay(values: Values, rows: Rows, changed: Rows, changes: Values) -> None:
    """Replace the values of those `rows` that are among the `changed`."""
    if len(changed):
        within = slice(*np.searchsorted(rows, [changed[0], changed[-1] + 1]))
        places = np.searchsorted(changed, rows[within])
        is_changed = changed[places] == rows[within]
        values[within][is_changed] = changes[places[is_changed]]


def _write_blocks(file: Location, shape: tuple[int, ...], kind: str, blocks: Iterable[NDArray[Any]]) -> None:
    with file.create() as sink:
        np.lib.format.write_array_header_1_0(sink, {"descr": kind, "fortran_order": False, "shape": shape})
        for block in blocks:
            sink.write(block.astype(kind, copy=False).data)
