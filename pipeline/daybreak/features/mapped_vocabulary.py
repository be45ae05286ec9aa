"""A vocabulary as a chain of Arrow files, each sorted by hash, in which values are looked up without reading it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.features.schema import UNSEEN_ROW
from daybreak.hashing import Hashes, hash_text, positions_in_row
from daybreak.storage.links import Link, needs_new_base
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, require_manifest

CHAIN_SUFFIX = ".json"


class VocabularyChain(Manifest):
    links: list[Link]
    """The base first. The last link that has a value decides; with neither count nor row, it has been forgotten."""


class MappedVocabulary:
    """The vocabulary whose chain is in this file, which lies in a model's `features`."""

    def __init__(self, file: Location) -> None:
        model, links = file.parent.parent, require_manifest(file, VocabularyChain).links
        self.links = [link.handed_down(model) for link in links]
        self.parts = [link.mapped(model, "entries", pa.ipc.open_file).get_batch(0) for link in links]

    def rows(self, values: pa.ChunkedArray) -> NDArray[np.int32]:
        """Look up each value's row in its table."""
        values = values.fill_null("").combine_chunks()
        hashes, rows = hash_text(values), np.full(len(values), UNSEEN_ROW, np.int32)
        for part in self.parts:
            found, places = _search(part, values, hashes)
            if len(found):
                rows[found] = np.asarray(part["row"].take(places).fill_null(UNSEEN_ROW))
        return rows

    def entries(self) -> pa.Table:
        """Read the whole vocabulary, each value as the last link that has it says."""
        newest, *older = (pa.Table.from_batches([part]).drop_columns("hash") for part in reversed(self.parts))
        older = [each.drop_columns("is_new").append_column("is_new", pa.repeat(False, len(each))) for each in older]
        entries = pa.concat_tables([newest, *older])
        if older:
            first_places = np.asarray(pc.index_in(entries["value"], entries["value"]))
            entries = entries.filter(first_places == np.arange(len(entries)))
        return entries.filter(pc.field("count").is_valid() | pc.field("row").is_valid())


def write_chain(file: Location, entries: pa.Table, before: MappedVocabulary | None) -> None:
    """Store a vocabulary as what has changed since `before`, or else whole."""
    links, stored = (before.links, _changes(before.entries(), entries)) if before else ([], entries)
    if needs_new_base(links, len(stored), len(entries)):
        links, stored = [], entries
    hashes, path = hash_text(stored["value"]), f"{file.parent.name}/{file.name.removesuffix(CHAIN_SUFFIX)}.arrow"
    order = np.argsort(hashes)
    columns = {name: stored[name].take(order).combine_chunks() for name in stored.column_names}
    batch = pa.record_batch({"hash": hashes[order]} | columns)
    with (file.parent.parent / path).create() as sink, pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    file.write(VocabularyChain(links=[*links, Link(files={"entries": path}, entries=len(batch))]).to_bytes())


def _changes(old: pa.Table, new: pa.Table) -> pa.Table:
    """Pick the entries that are new or differ, and add an empty one for each that has gone."""
    places, differs = pc.index_in(new["value"], old["value"]), np.asarray(new["is_new"])
    for name in ("count", "last_day", "row"):
        differs = differs | (np.asarray(old[name].take(places).fill_null(-1)) != np.asarray(new[name].fill_null(-1)))
    is_gone = np.ones(len(old), bool)
    is_gone[np.asarray(places.drop_null())] = False
    gone = pa.table({"value": old["value"].filter(is_gone), "is_new": np.zeros(is_gone.sum(), bool)})
    return pa.concat_tables([new.filter(differs), gone], promote_options="default")


def _search(part: pa.RecordBatch, values: pa.Array, hashes: Hashes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Find which of the values a link has, and their places there. Values that share a hash stand side by side."""
    held = np.asarray(part["hash"])
    first, last = np.searchsorted(held, hashes), np.searchsorted(held, hashes, side="right")
    asked = np.repeat(np.arange(len(values)), last - first)
    if not len(asked):
        return asked, asked
    places = first[asked] + positions_in_row(last - first)
    is_same = np.asarray(pc.equal(part["value"].take(places), values.take(asked)))
    return asked[is_same], places[is_same]
