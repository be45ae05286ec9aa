"""A model in training: its weights and optimizer state, from nothing or from a parent's checkpoint."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from daybreak.config.training import ModelConfig
from daybreak.features.schema import Input, Schema
from daybreak.features.vocabulary import read_admitted
from daybreak.models.dlrm import DLRM, Label
from daybreak.models.embeddings import FusedTables, initial_rows, initial_table
from daybreak.models.optimizers import Rule
from daybreak.storage.location import Location
from daybreak.training.checkpoint import Arrays, Checkpoint, CheckpointWriter


@dataclass
class State:
    """Each list has a weight, and then the rule's slots for it."""

    schema: Schema
    network: DLRM
    tables: FusedTables
    dense: dict[str, list[tf.Variable]]
    sparse: list[tf.Variable]
    steps: tf.Variable
    """Taken by this model and its parents."""

    def save(self, folder: Location) -> None:
        writer = CheckpointWriter(folder)
        for name, variables in self.dense.items():
            writer.add_dense(name, [variable.numpy() for variable in variables], self.network.row_labels(name))
        for each, start in zip(self.schema.tables, self.tables.starts, strict=False):
            writer.add_table(each.name, [variable[start : start + each.rows].numpy() for variable in self.sparse])
        writer.finish(int(self.steps))


def initial_state(
    config: ModelConfig, schema: Schema, features: Location, rule: Rule, seed: int, parent: Checkpoint | None
) -> State:
    network, tables, count = DLRM(config, schema, seed), FusedTables(schema), 1 + len(rule.slots)
    dense = {}
    for name, weight in network.named_weights().items():
        arrays = _inherited(parent, name, network.row_labels(name)) if parent else _with_slots(weight.numpy(), count)
        weight.assign(arrays[0])
        dense[name] = [weight.value, *map(tf.Variable, arrays[1:])]
    sparse = [tf.Variable(tf.zeros([tables.starts[-1], config.embedding_dim])) for _ in range(count)]
    for each, start in zip(schema.tables, tables.starts, strict=False):
        arrays = _table(each, features, config.embedding_dim, seed, count, parent)
        for variable, array in zip(sparse, arrays, strict=True):
            variable[start : start + each.rows].assign(array)
    return State(schema, network, tables, dense, sparse, tf.Variable(parent.steps if parent else 0, dtype=tf.int64))


def _with_slots(weight: np.ndarray, count: int) -> Arrays:
    return [weight, *(np.zeros_like(weight) for _ in range(count - 1))]


def _inherited(parent: Checkpoint, name: str, labels: list[Label] | None) -> Arrays:
    """The rows for a new feature start at zero, so the model starts where its parent stopped."""
    arrays, parent_labels = parent.dense(name)
    if labels is None or parent_labels is None:
        return arrays
    places = {label: index for index, label in enumerate(parent_labels)}
    rows = [places.get(label, -1) for label in labels]
    return [np.concatenate([array, np.zeros_like(array[:1])])[rows] for array in arrays]


def _table(each: Input, features: Location, width: int, seed: int, count: int, parent: Checkpoint | None) -> Arrays:
    """A row that a new value takes over starts afresh, its optimizer state too."""
    arrays = _with_slots(initial_table(each, width, seed), count)
    if parent and each.is_inherited:
        for array, inherited in zip(arrays, parent.table(each.name), strict=True):
            array[: len(inherited)] = inherited
    if each.vocabulary:
        admitted = read_admitted(features / each.vocabulary)
        new = admitted.filter(admitted["is_new"])
        for array, values in zip(
            arrays, _with_slots(initial_rows(each, new["value"], width, seed), count), strict=True
        ):
            array[np.asarray(new["row"])] = values
    return arrays
