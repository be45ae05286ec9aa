"""Checkpoints: NumPy files under `dense/` and `sparse/`, and an index that is written last. None is a pickle.

Each rank writes the rows that it holds, in pieces. A piece names its rows and columns, so any plan can load it.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from math import gcd

import numpy as np
import tensorflow as tf

from daybreak.config.models import AnyModel
from daybreak.config.training import OptimizerName
from daybreak.embeddings.layer import DistributedEmbeddings, chunks, numbers_in
from daybreak.embeddings.placement import Shard, lay_out
from daybreak.features.schema import Schema
from daybreak.record import Record
from daybreak.storage.arrays import read_array, write_array
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.training.job import INDEX_FILE, Position, StoredPenalty
from daybreak.training.network import Labels
from daybreak.training.step import State


class TablePiece(Record):
    table: str
    rows: tuple[int, int, int]
    """Start, stop and step."""
    columns: tuple[int, int]
    stem: str
    """Its files are <stem>-0.npy for the values, and then one for each slot of optimizer state."""
    layer: int = 0


class Weight(Record):
    stem: str
    labels: list[Labels | None]


class Index(StoredPenalty):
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


def save(state: State, folder: Location, position: Position) -> None:
    """Write a checkpoint. All ranks call this. It returns when the checkpoint is whole."""
    layers, peers = state.model.layers, state.peers
    pieces = list(_pieces(layers, peers.size))
    for piece in (piece for writer, piece in pieces if writer == peers.rank):
        ((group, shard),) = layers[piece.layer].shards(piece.table)
        for slot in range(len(group.variables)):
            write_array(folder / f"{piece.stem}-{slot}.npy", group.read(shard, np.arange(*piece.rows), slot))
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
            inputs=state.schema,
            steps=int(state.steps),
            loss_scale=tuple(state.loss_scale.numpy().tolist()),
            position=position,
            dense=dense,
            sparse=[piece for _, piece in pieces],
            widths=[layer.width for layer in layers],
        )
        (folder / INDEX_FILE).write(index.model_dump_json().encode())
    peers.total(tf.ones([]), "index_written")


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
    for piece in index.sparse:
        if tables is None or piece.table in tables:
            _load_piece(state.model.layers[piece.layer], folder, piece, with_state=has_same_rule)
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


def _load_piece(embeddings: DistributedEmbeddings, folder: Location, piece: TablePiece, with_state: bool) -> None:
    rows, columns = range(*piece.rows), range(*piece.columns)
    for group, shard in embeddings.shards(piece.table):
        for slot in range(len(group.variables) if with_state else 1) if _overlaps(shard, rows, columns) else ():
            group.write(shard, numbers_in(rows), columns, read_array(folder / f"{piece.stem}-{slot}.npy"), slot)


def _overlaps(shard: Shard, rows: range, columns: range) -> bool:
    in_columns = columns.start < shard.columns.stop and shard.columns.start < columns.stop
    return in_columns and (rows.start - shard.rows.start) % gcd(rows.step, shard.rows.step) == 0
