"""Checkpoints: NumPy files under `dense/` and `sparse/`, and an index that is written last. None is a pickle.

Each rank writes the rows that it holds, in pieces. A piece names its rows and columns, so any plan can load it.
"""

import io
from collections.abc import Iterator, Sequence
from itertools import count
from math import gcd

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from daybreak.config.training import ModelConfig, OptimizerName
from daybreak.errors import PermanentError
from daybreak.features.schema import Schema
from daybreak.models.embeddings import DistributedEmbeddings, chunks, numbers_in
from daybreak.models.layout import Shard, lay_out
from daybreak.models.network import Labels
from daybreak.models.placement import Placement
from daybreak.record import Record
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, require_manifest
from daybreak.training.job import Position
from daybreak.training.state import State


class Piece(Record):
    table: str
    rows: tuple[int, int, int]
    """Start, stop and step."""
    columns: tuple[int, int]
    stem: str
    """Its files are <stem>-0.npy for the values, and then one for each slot of optimizer state."""


class Weight(Record):
    stem: str
    labels: list[Labels | None]


class Index(Manifest):
    model: ModelConfig
    optimizer: OptimizerName
    inputs: Schema
    steps: int
    """Taken by this model and its parents."""
    loss_scale: tuple[float, float]
    position: Position
    dense: dict[str, Weight]
    sparse: list[Piece]


def save(state: State, folder: Location, position: Position) -> None:
    """All ranks call this. It returns when the checkpoint is whole."""
    embeddings, peers = state.embeddings, state.embeddings.peers
    pieces = list(_pieces(state.plan, embeddings.width, peers.size))
    for piece in (piece for writer, piece in pieces if writer == peers.rank):
        ((group, shard),) = embeddings.shards(piece.table)
        for slot in range(len(group.variables)):
            _write(folder, piece.stem, slot, group.read(shard, np.arange(*piece.rows), slot))
    dense = {
        name: Weight(stem=f"dense/{at}", labels=state.network.axis_labels(name)) for at, name in enumerate(state.dense)
    }
    for name, variables in state.dense.items() if peers.rank == 0 else ():
        for slot, variable in enumerate(variables):
            _write(folder, dense[name].stem, slot, variable.numpy())
    peers.total(tf.ones([]), "pieces_written")
    if peers.rank == 0:
        index = Index(
            model=state.config,
            optimizer=state.optimizer,
            inputs=embeddings.schema,
            steps=int(embeddings.steps),
            loss_scale=tuple(state.loss_scale.numpy().tolist()),
            position=position,
            dense=dense,
            sparse=[piece for _, piece in pieces],
        )
        (folder / "index.json").write(index.model_dump_json().encode())
    peers.total(tf.ones([]), "index_written")


def read_index(folder: Location) -> Index:
    return require_manifest(folder / "index.json", Index)


def load(state: State, folder: Location, tables: Sequence[str] | None = None) -> Index:
    """Load the dense weights, and these tables or all. The state may have other features, and longer tables."""
    index = read_index(folder)
    for name in state.dense.keys() & index.dense.keys():
        stored = index.dense[name]
        for slot, variable in enumerate(state.dense[name]):
            variable.assign(
                _relabelled(_read(folder, stored.stem, slot), stored.labels, state.network.axis_labels(name))
            )
    for piece in index.sparse:
        if tables is None or piece.table in tables:
            _load_piece(state.embeddings, folder, piece)
    state.embeddings.steps.assign(index.steps)
    state.loss_scale.assign(index.loss_scale)
    return index


def _pieces(plan: Sequence[Placement], width: int, ranks: int) -> Iterator[tuple[int, Piece]]:
    """With the rank that writes each. Ranks take turns at replicated tables."""
    numbers = count()
    for placement, shards in zip(plan, lay_out(plan, width, ranks).values(), strict=True):
        is_replicated = placement.kind == "replicated"
        for shard in shards[:1] if is_replicated else shards:
            for rows, number in zip(chunks(shard.rows, width), numbers, strict=False):
                spans = {
                    "rows": (rows.start, rows.stop, rows.step),
                    "columns": (shard.columns.start, shard.columns.stop),
                }
                piece = Piece.model_validate({"table": shard.table, "stem": f"sparse/{number}"} | spans)
                yield number % ranks if is_replicated else shard.rank, piece


def _load_piece(embeddings: DistributedEmbeddings, folder: Location, piece: Piece) -> None:
    rows, columns = range(*piece.rows), range(*piece.columns)
    for group, shard in embeddings.shards(piece.table):
        for slot in range(len(group.variables)) if _overlaps(shard, rows, columns) else ():
            group.write(shard, numbers_in(rows), columns, _read(folder, piece.stem, slot), slot)


def _overlaps(shard: Shard, rows: range, columns: range) -> bool:
    in_columns = columns.start < shard.columns.stop and shard.columns.start < columns.stop
    return in_columns and (rows.start - shard.rows.start) % gcd(rows.step, shard.rows.step) == 0


def _relabelled(
    array: NDArray[np.float32], before: list[Labels | None], now: list[Labels | None]
) -> NDArray[np.float32]:
    """Places for a new feature start at zero, so the model starts where its parent stopped."""
    for axis, (old, new) in enumerate(zip(before, now, strict=True)):
        if old is not None and new is not None and old != new:
            places = {label: index for index, label in enumerate(old)}
            array = np.insert(array, len(old), 0, axis).take([places.get(label, len(old)) for label in new], axis)
    return array


def _write(folder: Location, stem: str, slot: int, array: NDArray[np.float32]) -> None:
    if not np.isfinite(array).all():
        raise PermanentError("The weights are not finite. Lower train.learning_rate, or set train.clip_norm.")
    with (folder / f"{stem}-{slot}.npy").create() as file:
        np.save(file, array, allow_pickle=False)


def _read(folder: Location, stem: str, slot: int) -> NDArray[np.float32]:
    """In one request: NumPy would read a stream in many small pieces."""
    location = folder / f"{stem}-{slot}.npy"
    try:
        with location.open() as file:
            return np.asarray(np.load(io.BytesIO(file.read()), allow_pickle=False))
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise PermanentError(
            f"{location} is missing or damaged. To train anew, delete the run's folder `checkpoints` in the workdir."
        ) from error
