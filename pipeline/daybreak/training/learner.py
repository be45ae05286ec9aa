"""How a network learns on each rank: it starts fresh, warm from a parent or from its own checkpoint, and steps."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from daybreak.config.training import TrainConfig
from daybreak.distributed.collectives import Peers, Tick
from daybreak.distributed.devices import on_device, on_gpu
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.layer import CHUNK_VALUES, DistributedEmbeddings, JobContext, StandIn
from daybreak.embeddings.optimizers import Posterior, rule_for
from daybreak.embeddings.placement import plan_for
from daybreak.features.examples import ExampleFile
from daybreak.features.schema import Schema
from daybreak.features.vocabulary import new_values
from daybreak.hashing import hash_text
from daybreak.loading.batch import Batch, Examples, batch_of
from daybreak.loading.loader import Loader, reader_for
from daybreak.loading.readers import Reader, row_groups
from daybreak.loading.shards import ShardPlan
from daybreak.native import operations as native
from daybreak.native.build import has_bfloat16
from daybreak.storage.location import Location
from daybreak.storage.uris import locate
from daybreak.tasks.heads import first_logits
from daybreak.tasks.task import AnyTask, overall_logits
from daybreak.training import checkpoint, schedule
from daybreak.training.epochs import FIRST, Epoch, fixed_epoch
from daybreak.training.job import Job, Position
from daybreak.training.loop import Figures, LoopPlan, Trainer
from daybreak.training.network import BuildNetwork, NetworkSpec
from daybreak.training.step import Rates, State, Stepper

FULL_RATE_BATCH, NEWTON_STEPS = 1024, 3
SLOW_RATE = 0.001
"""Under a penalty tables need no learning rate, but one that is set below this slows them in proportion."""
EVIDENCE_KEPT = 0.9
"""Of its parent's evidence, a run keeps this share. Ids change, and so the newer rows count for more."""


def loader_for(
    job: Job, work: Assignment, plan: ShardPlan, files: Sequence[ExampleFile], schema: Schema
) -> Loader[Batch]:
    groups = row_groups(job.encoded / "examples", files, work.cache)
    layout = Examples(schema, [task.label_column for task in job.tasks])
    return Loader(plan, groups, layout, _reader(job, schema), job.train.seed, job.train.prefetch_mb << 20)


class NetworkLearner:
    """A network, in the terms of the training loop."""

    def __init__(self, build: BuildNetwork, job: Job, work: Assignment) -> None:
        self._job, self._work, search = job, work, job.search
        self.state, self._first_position = start(build, job, work.peers)
        self._basis = _basis(self.state, job) if job.tables == "beside" else None
        self.loader = self._loader(search.learnt if search else job.shards)
        self._watched = search.watched if search else job.watched
        plan, weight = self.loader.plan, job.encoding.positive_weight + job.encoding.negative_weight
        self.stepper = Stepper(self.state, job.tasks, plan.rows / plan.steps, weight / job.encoding.rows)
        self._peak_rate, self._epoch = peak_rate(job.train, plan.batch_size), FIRST

    def train(self) -> Report:
        """Learn epoch by epoch. What each does follows from the job's position alone, so a job can resume anywhere."""
        job, peers, steps = self._job, self._work.peers, self.loader.plan.steps
        epoch_steps = steps if self._watched else None
        course = LoopPlan(job.run, job.attempt, job.steps, epoch_steps, job.train.checkpoint_every_steps)
        trainer = Trainer(course, self, self._first_position, peers, self._work.tell)
        for warning in _speed_warnings(job.train):
            trainer.say(f"Warning: {warning}")
        while not trainer.has_finished and not self._epoch.learns_watched:
            position = trainer.position
            number, step = divmod(position.step, steps)
            self._epoch = self._plan_epoch(number, position)
            if step == 0:
                self._begin_epoch(position)
            loader = self._loader(self._watched) if self._watched and self._epoch.learns_watched else self.loader
            trainer.run(on_device(loader.batches(peers.rank, peers.size, number, step)))
        if job.search:
            losses = trainer.position.watched_losses
            chosen = f"epoch {losses.index(min(losses)) + 1} of {len(losses)}, with penalty {self.state.penalty:.3g}"
            trainer.say(f"Chose {chosen}, on {job.search.watched.rows:,} training rows; then learnt those too.")
        return trainer.finish(None if job.watched else (job.output / "checkpoint").relative_to(job.run))

    def learn(self, batch: Batch, step: int) -> Figures:
        job, epoch, steps = self._job, self._epoch, self.loader.plan.steps
        if job.search:  # any epoch may prove the best, so the rate falls within each
            share = schedule.rate_share(job.train, steps if epoch.learns_watched else step % steps, steps)
        else:
            share = schedule.rate_share(job.train, step, job.steps)
        rate = self._peak_rate * share * epoch.trains_dense
        tables = min(1.0, (job.train.learning_rate or SLOW_RATE) / SLOW_RATE) if self.state.posterior else rate
        return {"loss": self.stepper.step(batch, Rates(rate, tables, epoch.weight)), "learning_rate": rate}

    def end_epoch(self, tick: Tick) -> float:
        assert self._watched
        loss = weight = 0.0
        for batch in self._loader(self._watched).batches(self._work.peers.rank, self._work.peers.size, 0):
            tick()
            batch_loss, batch_weight = self.stepper.measure(batch).numpy().tolist()
            loss, weight = loss + batch_loss, weight + batch_weight
        return loss / (weight or 1)

    def has_finished(self, watched_losses: list[float]) -> bool:
        stopping = self._job.train.early_stopping
        return stopping is not None and schedule.has_stopped_improving(watched_losses, stopping.patience)

    def save(self, folder: Location, position: Position) -> None:
        checkpoint.save(self.state, folder, position, self._basis)

    def _plan_epoch(self, number: int, position: Position) -> Epoch:
        job = self._job
        if job.search:
            return job.search.next_epoch(position.watched_losses)
        return fixed_epoch(job.train, number, is_fresh=job.parent_uri is None)

    def _begin_epoch(self, position: Position) -> None:
        state, epoch = self.state, self._epoch
        if epoch.starts_from_best and position.best_checkpoint:
            checkpoint.load(state, self._job.run / position.best_checkpoint)
        if epoch.learns_watched:
            self._calibrate()
        if state.posterior and epoch.kept < 1:
            penalty = float(state.posterior.penalty) * epoch.penalty_factor
            for layer in state.model.layers:
                layer.rewrite(partial(state.posterior.fade, kept=epoch.kept, penalty=penalty))
            state.posterior.penalty.assign(penalty)

    def _calibrate(self) -> None:
        """Shift each task's logits until its mean prediction for the watched rows is the mean label of all rows.

        Rows that the model has learnt would flatter it, and the watched rows' own labels are too few.
        """
        assert self._watched
        tasks, peers = self._job.tasks, self._work.peers
        batches = list(self._loader(self._watched).batches(peers.rank, peers.size, 0))
        found = [self.stepper.logits(batch) for batch in batches]
        logits = tf.concat([tf.stack([each[task.name] for task in tasks]) for each in found], 1)
        weights = np.concatenate([batch.weights * ~np.isnan(batch.labels.T) for batch in batches], 1)
        sums, shifts = self._job.encoding.label_sums(tasks), tf.zeros([len(tasks), 1])
        for _ in range(NEWTON_STEPS):
            with tf.GradientTape() as outer:
                outer.watch(shifts)
                own = zip(tasks, tf.unstack(logits + shifts), strict=True)
                overall = overall_logits(tasks, {task.name: each for task, each in own})
                with tf.GradientTape() as inner:
                    inner.watch(overall)
                    losses = [
                        task.loss(tf.constant(sums[task.name].mean), overall[task.name], weights[at])
                        for at, task in enumerate(tasks)
                    ]
                slopes = tf.reduce_sum(inner.gradient(losses, list(overall.values())), 1, keepdims=True)
            both = peers.total(tf.stack([slopes, outer.gradient(slopes, shifts)]), "calibration")
            shifts -= tf.clip_by_value(tf.math.divide_no_nan(*tf.unstack(both)), -1, 1)
        for task, shift in zip(tasks, shifts.numpy()[:, 0], strict=True):
            self.state.model.shift(task.name, float(shift))

    def _loader(self, plan: ShardPlan) -> Loader[Batch]:
        return loader_for(self._job, self._work, plan, self._job.encoding.files, self.state.schema)


def _speed_warnings(config: TrainConfig) -> Iterator[str]:
    """Say why this host's CPU will train more slowly than it could."""
    if on_gpu():
        return
    if obstacle := native.obstacle():
        yield f"training is slower without the native operations, which `daybreak setup` builds. {obstacle}"
    if config.mixed_precision == "bfloat16" and not has_bfloat16():
        yield "this CPU has no bfloat16 instructions, so float32 is faster. Remove train.mixed_precision."


def peak_rate(config: TrainConfig, batch_size: int) -> float:
    """Find the learning rate. Under a penalty, small batches lower the default to lessen their noise."""
    share = min(1.0, math.sqrt(batch_size / FULL_RATE_BATCH)) if config.fixed_penalty else 1.0
    return config.learning_rate or rule_for(config.optimizer).default_rate * share


def start(build: BuildNetwork, job: Job, peers: Peers) -> tuple[State, Position]:
    """Build the job's network with the weights that it starts from."""
    assert job.model.network
    config, schema, penalty = job.train, job.network_schema(), job.train.fixed_penalty
    biases = tuple(task.head % job.model.network.embedding_dim for task in job.tasks)
    rule = rule_for(config.optimizer, config.accumulator_decay)
    rule = Posterior(tf.Variable(penalty), bias_columns=biases) if penalty else rule
    spec = NetworkSpec(job.model.network, schema, job.tasks, config)
    seed = None if job.resume_from else config.seed
    state = State(build, spec, JobContext(peers, rule, seed, partial(plan_for, config, peers.size)))
    if job.resume_from:
        return state, checkpoint.load(state, job.run / job.resume_from).position
    parents: Sequence[AnyTask] = ()
    if job.parent_uri:
        inherited = [each.name for each in schema.tables if each.is_inherited]
        parents = checkpoint.load(state, locate(job.parent_uri) / "checkpoint", inherited).tasks
        if state.posterior:
            state.posterior.penalty.assign(penalty)
            for layer in state.model.layers:
                layer.rewrite(lambda values, evidence: (values, EVIDENCE_KEPT * evidence))
    for task, logit in first_logits(job.tasks, job.encoding.label_sums(job.tasks), parents).items():
        state.model.shift(task, logit)
    for layer in state.model.layers:
        _start_new_values(layer, job.encoded / "features", config.seed)
    if schema.dense or schema.bags:
        state.model.adapt(_first_rows(job, schema))
    return state, Position()


def restore(build: BuildNetwork, folder: Location, tasks: Sequence[AnyTask], stand_in: StandIn | None = None) -> State:
    """Load a checkpoint's network, for scoring: whole, or with a stand-in for its tables."""
    index = checkpoint.read_index(folder)
    config = TrainConfig(optimizer=index.optimizer)
    assert index.model.network
    spec = NetworkSpec(index.model.network, index.inputs, tasks, config)
    state = State(build, spec, JobContext(Peers(), None, None, partial(plan_for, config, 1), stand_in=stand_in))
    checkpoint.load(state, folder)
    return state


def _basis(state: State, job: Job) -> checkpoint.Basis:
    """Describe the tables that `start` begins a job with. Evidence fades in all rows, which is stored as one number."""
    inherited = [each.name for each in state.schema.tables if each.is_inherited]
    parent = locate(job.parent_uri) if job.parent_uri else None
    return checkpoint.basis_for(state, parent, inherited, EVIDENCE_KEPT if state.posterior else 1.0)


def _reader(job: Job, schema: Schema) -> Reader:
    return reader_for(
        job.train.reader, schema if job.encoding.file_format == "tfrecord" else None, list(job.encoding.labels)
    )


def _first_rows(job: Job, schema: Schema) -> Batch:
    """Read a sample of the rows. The examples are shuffled, and every rank reads the same first group of them."""
    (table,) = _reader(job, schema)(row_groups(job.encoded / "examples", job.encoding.files)[:1])
    return batch_of(table, schema)


def _start_new_values(embeddings: DistributedEmbeddings, features: Location, seed: int) -> None:
    """Reset the rows that new values take over, with their optimizer state."""
    for each in embeddings.schema.tables:
        for group, shard in embeddings.shards(each.name) if each.vocabulary else ():
            for new in new_values(features / str(each.vocabulary), max(1, CHUNK_VALUES // embeddings.width)):
                ours = new.filter(shard.holds(np.asarray(new["row"], dtype=np.int64)))
                rows = np.asarray(ours["row"], dtype=np.int64)
                values = embeddings.initial_rows(each.name, hash_text(ours["value"]), shard.columns, seed)
                group.write(shard, rows, shard.columns, values, 0)
                for slot, (_, width) in list(enumerate(group.shapes))[1:] if each.is_inherited else ():
                    group.write(shard, rows, shard.columns, np.zeros((len(rows), width), np.float32), slot)
