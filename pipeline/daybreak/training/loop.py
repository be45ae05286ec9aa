"""What each rank does: read its rows, take every step, and write its part of each checkpoint."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from daybreak.errors import PermanentError
from daybreak.loading.batch import Batch
from daybreak.loading.loader import Loader
from daybreak.loading.readers import reader_for, row_groups
from daybreak.loading.shards import ShardPlan
from daybreak.models.optimizers import rule_for
from daybreak.models.peers import Peers
from daybreak.training import checkpoint, schedule
from daybreak.training.board import Board
from daybreak.training.job import Job, Latest, Position, Report
from daybreak.training.start import start
from daybreak.training.step import Stepper

BOARD_POINTS = 500


@dataclass
class _Meter:
    first_step: int
    rows: int = 0
    first_rows: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0


class Trainer:
    def __init__(self, job: Job, peers: Peers, tell: Callable[[Report], None], cache: Path | None = None) -> None:
        self._job, self._peers, self._tell, self._cache = job, peers, tell, cache
        self._state, position = start(job, peers)
        self._step, self._loss_sums, self._meter = position.step, list(position.loss_sums), _Meter(position.step)
        self._watched_losses, self._best = list(position.watched_losses), position.best_checkpoint
        self._saved: list[str] = []
        weight = (job.encoding.positive_weight + job.encoding.negative_weight) / job.encoding.rows
        self._stepper = Stepper(self._state, job.train, weight * job.shards.rows / job.shards.steps)
        self._peak_rate = job.train.learning_rate or rule_for(job.train.optimizer).default_rate
        self._board = Board(job.run / f"tensorboard/rank-{peers.rank}")

    def train(self) -> Report:
        job = self._job
        while self._step < job.steps and not self._has_stopped_improving():
            for batch in self._batches(job.shards, *divmod(self._step, job.shards.steps)):
                self._take_step(batch)
                if job.watched and self._step % job.shards.steps == 0:
                    self._watch(job.watched)
                elif self._step % job.train.checkpoint_every_steps == 0 and self._step < job.steps:
                    self._save(self._checkpoint_name())
        if not job.watched:
            self._save((job.output / "checkpoint").relative_to(job.run))
        self._board.flush()
        return self._report("done", position=self._position())

    def _take_step(self, batch: Batch) -> None:
        job, meter, started = self._job, self._meter, time.monotonic()
        is_first = self._step == meter.first_step
        self._tell(self._report("starting" if is_first else "step"))
        rate = self._peak_rate * schedule.rate_share(job.train, self._step, job.steps)
        loss = float(self._stepper.step(batch, rate))
        if not math.isfinite(loss):
            raise PermanentError(f"The loss is {loss}. Lower train.learning_rate, and give large numbers a transform.")
        if self._step % schedule.stretch_steps(job.steps) == 0:
            self._loss_sums.append(0.0)
        self._loss_sums[-1] += loss
        self._step, meter.rows = self._step + 1, meter.rows + batch.size
        meter.seconds += time.monotonic() - started
        if is_first:  # it traces the graph
            self._meter = _Meter(meter.first_step, rows=batch.size, first_rows=batch.size)
        elif self._step % -(-job.steps // BOARD_POINTS) == 0:
            speed = {
                "rows_per_second": self._report("step").rows_per_second,
                "input_wait": meter.wait_seconds / meter.seconds,
            }
            self._board.add(self._step, loss=loss, learning_rate=rate, **speed)

    def _batches(self, plan: ShardPlan, epoch: int, first_step: int) -> Iterator[Batch]:
        job, started = self._job, time.monotonic()
        groups = row_groups(job.encoded / "examples", job.encoding.files, self._cache)
        reader = reader_for(job.encoding.file_format, job.train.reader)
        loader = Loader(
            plan, groups, self._state.embeddings.schema, reader, job.train.seed, job.train.prefetch_mb << 20
        )
        for batch in loader.batches(self._peers.rank, self._peers.size, epoch, first_step):
            waited = time.monotonic() - started if plan is job.shards else 0
            self._meter.wait_seconds += waited
            self._meter.seconds += waited
            yield batch
            started = time.monotonic()

    def _watch(self, watched: ShardPlan) -> None:
        loss = weight = 0.0
        for batch in self._batches(watched, 0, 0):
            self._tell(self._report("step"))
            batch_loss, batch_weight = self._stepper.measure(batch).numpy().tolist()
            loss, weight = loss + batch_loss, weight + batch_weight
        self._watched_losses.append(loss / (weight or 1))
        self._board.add(self._step, watched_loss=self._watched_losses[-1])
        if not schedule.has_stopped_improving(self._watched_losses, patience=1):
            self._best = self._checkpoint_name()
        self._save(self._checkpoint_name())

    def _has_stopped_improving(self) -> bool:
        stopping = self._job.train.early_stopping
        return stopping is not None and schedule.has_stopped_improving(self._watched_losses, stopping.patience)

    def _checkpoint_name(self) -> str:
        return f"checkpoints/{self._job.attempt}-{self._step}"

    def _save(self, name: str) -> None:
        """Earlier checkpoints of this attempt go, apart from the best."""
        run = self._job.run
        self._tell(self._report("saving"))
        checkpoint.save(self._state, run / name, self._position())
        if self._peers.rank == 0:
            (run / "checkpoints/latest.json").write(Latest(checkpoint=name).to_bytes())
            for old in set(self._saved) - {self._best}:
                for entry in list((run / old).walk()):
                    entry.location.delete()
        self._saved = [name, *filter(None, [self._best])]

    def _position(self) -> Position:
        losses = {"loss_sums": self._loss_sums, "watched_losses": self._watched_losses}
        return Position.model_validate({"step": self._step, "best_checkpoint": self._best} | losses)

    def _report(self, state: str, **others: object) -> Report:
        steps = (self._step - 1) % schedule.stretch_steps(self._job.steps) + 1
        loss = self._loss_sums[-1] / steps if self._loss_sums else None
        fields = {"rank": self._peers.rank, "state": state, "step": self._step, "loss": loss}
        return Report.model_validate(fields | vars(self._meter) | others)
