"""How a network learns on each rank: it starts fresh, warm from a parent or from its own checkpoint, and steps."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from daybreak.config.training import TrainConfig
from daybreak.distributed.collectives import Peers, Tick
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.layer import CHUNK_VALUES, DistributedEmbeddings, JobContext, initial_rows
from daybreak.embeddings.optimizers import rule_for
from daybreak.embeddings.placement import plan_for
from daybreak.features.examples import ExampleFile
from daybreak.features.schema import Schema
from daybreak.features.vocabulary import new_values
from daybreak.hashing import hash_text
from daybreak.loading.batch import Batch, Examples
from daybreak.loading.loader import Loader, reader_for
from daybreak.loading.readers import row_groups
from daybreak.loading.shards import ShardPlan
from daybreak.storage.location import Location
from daybreak.storage.uris import locate
from daybreak.tasks.task import Task
from daybreak.training import checkpoint, schedule
from daybreak.training.job import Job, Position
from daybreak.training.loop import Course, Trainer
from daybreak.training.network import BuildNetwork, NetworkSpec
from daybreak.training.step import State, Stepper


def loader_for(
    job: Job, work: Assignment, plan: ShardPlan, files: Sequence[ExampleFile], schema: Schema
) -> Loader[Batch]:
    groups = row_groups(job.encoded / "examples", files, work.cache)
    reader = reader_for(job.train.reader, schema if job.encoding.file_format == "tfrecord" else None)
    layout = Examples(schema, [task.label_column for task in job.tasks])
    return Loader(plan, groups, layout, reader, job.train.seed, job.train.prefetch_mb << 20)


class NetworkLearner:
    """A network, in the terms of the training loop."""

    def __init__(self, build: BuildNetwork, job: Job, work: Assignment) -> None:
        self._job, self._work = job, work
        self.state, self._first_position = start(build, job, work.peers)
        self.loader = self._loader(job.shards)
        weight = (job.encoding.positive_weight + job.encoding.negative_weight) / job.encoding.rows
        self.stepper = Stepper(self.state, job.tasks, weight * job.shards.rows / job.shards.steps)
        self._peak_rate = job.train.learning_rate or rule_for(job.train.optimizer).default_rate

    def train(self) -> Report:
        job, work = self._job, self._work
        course = Course(
            job.run, job.attempt, job.steps, job.shards.steps if job.watched else None, job.train.checkpoint_every_steps
        )
        last = None if job.watched else (job.output / "checkpoint").relative_to(job.run)
        return Trainer(course, self, self._first_position, work.peers, work.tell).train(last)

    def learn(self, batch: Batch, step: int) -> dict[str, float]:
        rate = self._peak_rate * schedule.rate_share(self._job.train, step, self._job.steps)
        return {"loss": float(self.stepper.step(batch, rate)), "learning_rate": rate}

    def end_epoch(self, tick: Tick) -> float:
        assert self._job.watched
        loss = weight = 0.0
        for batch in self._loader(self._job.watched).batches(self._work.peers.rank, self._work.peers.size, 0):
            tick()
            batch_loss, batch_weight = self.stepper.measure(batch).numpy().tolist()
            loss, weight = loss + batch_loss, weight + batch_weight
        return loss / (weight or 1)

    def has_finished(self, watched_losses: list[float]) -> bool:
        stopping = self._job.train.early_stopping
        return stopping is not None and schedule.has_stopped_improving(watched_losses, stopping.patience)

    def save(self, folder: Location, position: Position) -> None:
        checkpoint.save(self.state, folder, position)

    def _loader(self, plan: ShardPlan) -> Loader[Batch]:
        return loader_for(self._job, self._work, plan, self._job.encoding.files, self.state.schema)


def start(build: BuildNetwork, job: Job, peers: Peers) -> tuple[State, Position]:
    """Build the job's network with the weights that it starts from."""
    assert job.model.network
    config, schema = job.train, job.network_schema()
    rule, seed = rule_for(config.optimizer, config.accumulator_decay), None if job.resume_from else config.seed
    spec = NetworkSpec(job.model.network, schema, [task.name for task in job.tasks], config)
    state = State(build, spec, JobContext(peers, rule, seed, partial(plan_for, config, peers.size)))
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


def restore(build: BuildNetwork, folder: Location, tasks: Sequence[Task]) -> State:
    """Load a checkpoint's whole network, for scoring."""
    index = checkpoint.read_index(folder)
    config = TrainConfig(optimizer=index.optimizer)
    assert index.model.network
    spec = NetworkSpec(index.model.network, index.inputs, [task.name for task in tasks], config)
    state = State(build, spec, JobContext(Peers(), None, None, partial(plan_for, config, 1)))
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
