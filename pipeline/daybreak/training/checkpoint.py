"""Checkpoints: NumPy files under `dense/` and `sparse/`, and an index that is written last. None is a pickle.

Each rank writes the rows that it holds, in pieces. A piece names its rows and columns, so any plan can load it.

With tables beside the model, a checkpoint rests on its parent's chains, and the pieces have only the rows that differ
from those. Sealing the last checkpoint turns its pieces into the chains' next links, which are also what is served.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from math import gcd

import numpy as np
import tensorflow as tf

from daybreak.config.models import AnyModel
from daybreak.config.training import OptimizerName
from daybreak.embeddings.fused import FusedTables
from daybreak.embeddings.layer import DistributedEmbeddings, chunks, numbers_in
from daybreak.embeddings.placement import Shard, lay_out
from daybreak.export.tables import (
    TABLES_FILE,
    MappedTable,
    Patch,
    Rows,
    TableChain,
    TablesIndex,
    as_array,
    extend_chain,
)
from daybreak.features.schema import Schema
from daybreak.record import Record
from daybreak.storage.arrays import read_array, write_array
from daybreak.storage.artifacts import delete_files
from daybreak.storage.links import map_file
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.training.job import INDEX_FILE, IndexSummary, Position
from daybreak.training.network import Labels
from daybreak.training.step import State


class TablePiece(Record):
    table: str
    rows: tuple[int, int, int]
    """Start, stop and step."""
    columns: tuple[int, int]
    stem: str
    """Its files are <stem>-0.npy for the values, and then one for each slot of optimizer state.

    On top of chains it has only those of its rows that <stem>-rows.npy lists.
    """
    layer: int = 0


class Weight(Record):
    stem: str
    labels: list[Labels | None]


class Basis(Record):
    """The chains that a checkpoint's pieces are laid over. That of a table which starts afresh has no links."""

    chains: list[TableChain]
    state_kept: float = 1.0
    """The share of their optimizer state that the run began with."""

    def mapped(self, layer: int, table: str, folder: Location) -> list[MappedTable]:
        """Map a table's values and state, for the checkpoint in this folder."""
        chain = next(each for each in self.chains if (each.layer, each.name) == (layer, table))
        return [MappedTable(chain, folder.parent, slot, self.state_kept) for slot in range(len(chain.widths))]


class Index(IndexSummary):
    """What a checkpoint holds."""

    model: AnyModel
    optimizer: OptimizerName
    inputs: Schema
    steps: int
    """Taken by this model and its parents."""
    loss_scale: tuple[float, float]
    position: Position
    dense: dict[str, Weight]
    sparse: list[TablePiece]
    widths: list[int] | None = None
    """Of each layer of embeddings."""
    basis: Basis | None = None


def basis_for(state: State, parent: Location | None, tables: Sequence[str], state_kept: float) -> Basis:
    """Choose the chains that a run's checkpoints rest on: those of the `tables` that it loads whole from its parent."""
    index, inherited = read_index(parent / "checkpoint") if parent else None, {}
    if parent and index and index.basis and bool(index.penalty) == bool(state.posterior):
        loaded = (each for each in index.basis.chains if each.name in tables)
        inherited = {(each.layer, each.name): each.handed_down(parent) for each in loaded}
    chains = []
    for at, layer in enumerate(state.model.layers):
        assert layer.rule
        widths = (layer.width, *[1 if layer.rule.is_row_wise else layer.width] * layer.rule.slots)
        fresh = (TableChain(name=each.table, layer=at, rows=0, widths=widths) for each in layer.plan)
        chains += [inherited.get((at, each.name), each) for each in fresh]
    return Basis(chains=chains, state_kept=state_kept)


def save(state: State, folder: Location, position: Position, basis: Basis | None = None) -> None:
    """Write a checkpoint, whole or as its differences from a basis. All ranks call this. It returns when all have."""
    layers, peers = state.model.layers, state.peers
    pieces, mapped = list(_pieces(layers, peers.size)), cache(basis.mapped) if basis else None
    for piece in (piece for writer, piece in pieces if writer == peers.rank):
        ((group, shard),) = layers[piece.layer].shards(piece.table)
        rows = numbers_in(range(*piece.rows))
        if mapped:
            rows = _changed_rows(group, shard, rows, mapped(piece.layer, piece.table, folder))
            write_array(folder / f"{piece.stem}-rows.npy", rows)
        for slot in range(len(group.variables)):
            write_array(folder / f"{piece.stem}-{slot}.npy", group.read(shard, rows, slot))
    dense = {
        name: Weight(stem=f"dense/{at}", labels=state.model.axis_labels(name)) for at, name in enumerate(state.stored)
    }
    for name, variables in state.stored.items() if peers.rank == 0 else ():
        for slot, variable in enumerate(variables):
            write_array(folder / f"{dense[name].stem}-{slot}.npy", variable.numpy())
    peers.total(tf.ones([]), "pieces_written")
    if peers.rank == 0:
        index = Index(
            model=state.spec.settings,
            optimizer=state.spec.train.optimizer,
            penalty=state.penalty,
            tasks=tuple(state.spec.tasks),
            inputs=state.schema,
            steps=int(state.steps),
            loss_scale=tuple(state.loss_scale.numpy().tolist()),
            position=position,
            dense=dense,
            sparse=[piece for _, piece in pieces],
            widths=[layer.width for layer in layers],
            basis=basis,
        )
        (folder / INDEX_FILE).write(index.model_dump_json().encode())
    peers.total(tf.ones([]), "index_written")


def seal(model: Location) -> None:
    """Turn the pieces of a model's checkpoint into a link of each chain, and list the chains for serving."""
    folder = model / "checkpoint"
    index, chains = read_index(folder), list[TableChain]()
    assert index.basis
    for number, chain in enumerate(index.basis.chains):
        pieces = [each for each in index.sparse if (each.layer, each.table) == (chain.layer, chain.name)]
        patches = [_mapped_piece(folder, piece, len(chain.widths)) for piece in pieces]
        chains.append(extend_chain(chain, patches, index.basis.state_kept, model, str(number)))
    (model / TABLES_FILE).write(TablesIndex(tables=chains).to_bytes())
    sealed = index.model_copy(update={"basis": Basis(chains=chains), "sparse": []})
    (folder / INDEX_FILE).write(sealed.model_dump_json().encode())
    delete_files([entry.location for entry in (folder / "sparse").walk()])


def read_index(folder: Location) -> Index:
    return require_manifest(folder / INDEX_FILE, Index)


def load(state: State, folder: Location, tables: Sequence[str] | None = None) -> Index:
    """Load the dense weights, and these tables or all. The state may have other features, and longer tables."""
    index = read_index(folder)
    state.model.require_outline(list(index.dense), index.widths)
    for name in state.stored.keys() & index.dense.keys():
        stored = index.dense[name]
        for slot, variable in enumerate(state.stored[name]):
            array = read_array(folder / f"{stored.stem}-{slot}.npy")
            variable.assign(state.model.fitted(name, array, stored.labels, variable))
    for name in state.stored.keys() - index.dense.keys():
        state.stored[name][0].assign(state.model.missing(name, state.stored[name][0]))
    has_same_rule = bool(index.penalty) == bool(state.posterior)
    if basis := index.basis:
        for chain in (each for each in basis.chains if tables is None or each.name in tables):
            _load_chain(state.model.layers[chain.layer], folder, basis, chain, with_state=has_same_rule)
    for piece in index.sparse:
        if tables is None or piece.table in tables:
            _load_piece(state.model.layers[piece.layer], folder, piece, has_same_rule, is_partial=bool(index.basis))
    if state.posterior and index.penalty:
        state.posterior.penalty.assign(index.penalty)
    state.steps.assign(index.steps)
    state.loss_scale.assign(index.loss_scale)
    return index


def _pieces(layers: Sequence[DistributedEmbeddings], ranks: int) -> Iterator[tuple[int, TablePiece]]:
    """List the tables' pieces, with the rank that writes each. Ranks take turns at replicated tables."""
    numbers = count()
    for at, layer in enumerate(layers):
        for placement, shards in zip(layer.plan, lay_out(layer.plan, layer.width, ranks).values(), strict=True):
            is_replicated = placement.kind == "replicated"
            for shard in shards[:1] if is_replicated else shards:
                for rows, number in zip(chunks(shard.rows, layer.width), numbers, strict=False):
                    piece = TablePiece(
                        table=shard.table,
                        rows=(rows.start, rows.stop, rows.step),
                        columns=(shard.columns.start, shard.columns.stop),
                        stem=f"sparse/{number}",
                        layer=at,
                    )
                    yield number % ranks if is_replicated else shard.rank, piece


def _changed_rows(group: FusedTables, shard: Shard, rows: Rows, before: Sequence[MappedTable]) -> Rows:
    """Pick the rows that are new, or whose values or state differ from those `before`, whatever has moved them."""
    old = rows[rows < before[0].rows]
    differs, columns = np.zeros(len(old), bool), slice(shard.columns.start, shard.columns.stop)
    for slot, table in enumerate(before):
        stored = table.read(old)
        differs |= (group.read(shard, old, slot) != (stored if stored.shape[1] == 1 else stored[:, columns])).any(1)
    return np.concatenate([old[differs], rows[len(old) :]])


def _mapped_piece(folder: Location, piece: TablePiece, slots: int) -> Patch:
    rows, *arrays = (as_array(map_file(folder / f"{piece.stem}-{end}.npy")) for end in ("rows", *range(slots)))
    return Patch(rows, slice(*piece.columns), arrays)


def _load_chain(
    embeddings: DistributedEmbeddings, folder: Location, basis: Basis, chain: TableChain, with_state: bool
) -> None:
    for group, shard in embeddings.shards(chain.name):
        tables = basis.mapped(chain.layer, chain.name, folder)[: len(group.variables) if with_state else 1]
        for chunk in chunks(range(shard.rows.start, chain.rows, shard.rows.step), embeddings.width):
            for slot, table in enumerate(tables):
                group.write(shard, rows := numbers_in(chunk), range(embeddings.width), table.read(rows), slot)


def _load_piece(
    embeddings: DistributedEmbeddings, folder: Location, piece: TablePiece, with_state: bool, is_partial: bool
) -> None:
    span, columns = range(*piece.rows), range(*piece.columns)
    for group, shard in embeddings.shards(piece.table):
        if _overlaps(shard, span, columns):
            rows = read_array(folder / f"{piece.stem}-rows.npy") if is_partial else numbers_in(span)
            for slot in range(len(group.variables) if with_state else 1):
                group.write(shard, rows, columns, read_array(folder / f"{piece.stem}-{slot}.npy"), slot)


def _overlaps(shard: Shard, rows: range, columns: range) -> bool:
    in_columns = columns.start < shard.columns.stop and shard.columns.start < columns.stop
    return in_columns and (rows.start - shard.rows.start) % gcd(rows.step, shard.rows.step) == 0
