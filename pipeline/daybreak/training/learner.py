"""How the pipeline's networks learn, in the terms of the training loop."""

from collections.abc import Sequence

from daybreak.features.examples import ExampleFile
from daybreak.features.schema import Schema
from daybreak.loading.batch import Batch, Examples
from daybreak.loading.loader import Loader
from daybreak.loading.readers import reader_for, row_groups
from daybreak.loading.shards import ShardPlan
from daybreak.models.optimizers import rule_for
from daybreak.storage.location import Location
from daybreak.training import checkpoint, schedule
from daybreak.training.job import Job, Position, Report
from daybreak.training.loop import Course, Tick, Trainer
from daybreak.training.rank import Assignment
from daybreak.training.start import start
from daybreak.training.step import Stepper


def loader_for(
    job: Job, work: Assignment, plan: ShardPlan, files: Sequence[ExampleFile], schema: Schema
) -> Loader[Batch]:
    groups = row_groups(job.encoded / "examples", files, work.cache)
    reader = reader_for(job.train.reader, schema if job.encoding.file_format == "tfrecord" else None)
    return Loader(plan, groups, Examples(schema), reader, job.train.seed, job.train.prefetch_mb << 20)


class NetworkLearner:
    def __init__(self, job: Job, work: Assignment) -> None:
        self._job, self._work = job, work
        self.state, self._first_position = start(job, work.peers)
        self.loader = self._loader(job.shards)
        weight = (job.encoding.positive_weight + job.encoding.negative_weight) / job.encoding.rows
        self.stepper = Stepper(self.state, job.train, weight * job.shards.rows / job.shards.steps)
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
