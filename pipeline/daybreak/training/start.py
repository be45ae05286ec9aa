"""The three ways in which a job starts: fresh, warm from a parent, or resumed from its own checkpoint."""

import math
from functools import partial

import numpy as np

from daybreak.config.training import TrainConfig
from daybreak.features.vocabulary import new_values
from daybreak.hashing import hash_text
from daybreak.models.embeddings import CHUNK_VALUES, DistributedEmbeddings
from daybreak.models.initial import initial_rows
from daybreak.models.optimizers import rule_for
from daybreak.models.peers import Peers
from daybreak.models.placement import plan_for
from daybreak.models.setting import Setting
from daybreak.storage.location import Location
from daybreak.storage.uris import locate
from daybreak.training import checkpoint
from daybreak.training.job import Job, Position
from daybreak.training.state import State


def start(job: Job, peers: Peers) -> tuple[State, Position]:
    config, schema = job.train, job.network_schema()
    rule, seed = rule_for(config.optimizer, config.accumulator_decay), None if job.resume_from else config.seed
    state = State(job.model, schema, config, Setting(peers, rule, seed, partial(plan_for, config, peers.size)))
    if job.resume_from:
        return state, checkpoint.load(state, job.run / job.resume_from).position
    positive, negative = job.encoding.positive_weight, job.encoding.negative_weight / config.negative_rate
    if job.parent_uri:
        inherited = [each.name for each in schema.tables if each.is_inherited]
        checkpoint.load(state, locate(job.parent_uri) / "checkpoint", inherited)
    elif positive and negative:
        state.model.start_at(math.log(positive / negative))
    for layer in state.model.layers:
        _start_new_values(layer, job.encoded / "features", config.seed)
    return state, Position()


def restore(folder: Location) -> State:
    """A checkpoint's model, whole, for scoring. It needs nothing but the folder, and a custom model's code."""
    index = checkpoint.read_index(folder)
    config = TrainConfig(optimizer=index.optimizer)
    state = State(index.model, index.inputs, config, Setting(Peers(), None, None, partial(plan_for, config, 1)))
    checkpoint.load(state, folder)
    return state


def _start_new_values(embeddings: DistributedEmbeddings, features: Location, seed: int) -> None:
    """A row that a new value takes over starts afresh, its optimizer state too."""
    for each in embeddings.schema.tables:
        for group, shard in embeddings.shards(each.name) if each.vocabulary else ():
            for new in new_values(features / str(each.vocabulary), max(1, CHUNK_VALUES // embeddings.width)):
                ours = new.filter(shard.holds(np.asarray(new["row"], dtype=np.int64)))
                rows = np.asarray(ours["row"], dtype=np.int64)
                group.write(
                    shard,
                    rows,
                    shard.columns,
                    initial_rows(each.name, hash_text(ours["value"]), shard.columns, seed),
                    0,
                )
                for slot, (_, width) in list(enumerate(group.shapes))[1:] if each.is_inherited else ():
                    group.write(shard, rows, shard.columns, np.zeros((len(rows), width), np.float32), slot)
