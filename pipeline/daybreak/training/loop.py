"""The training loop of every network: each rank reads its rows, takes every step, and saves its part."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, SupportsFloat

import tensorflow as tf

from daybreak.distributed.collectives import Peers, Tick
from daybreak.distributed.rank_progress import Report, Tell
from daybreak.errors import PermanentError
from daybreak.loading.loader import B, Loader
from daybreak.storage.location import Location
from daybreak.storage.tfrecords import frame
from daybreak.training import schedule
from daybreak.training.job import LATEST_FILE, LatestCheckpoint, Position, RankResult

BOARD_POINTS = 500
READ_BACK_STEPS = 20
"""Reading a loss waits for the GPU to finish its step, so losses are read together, and before all that needs them."""

Figures = Mapping[str, SupportsFloat]


class Learner(Protocol[B]):
    """A model and its way of learning. All ranks call each method together."""

    loader: Loader[B]

    def learn(self, batch: B, step: int) -> Figures:
        """Learn one batch, and return figures for TensorBoard, `loss` among them."""

    def end_epoch(self, tick: Tick) -> float | None:
        """Close an epoch, and return the loss by which the best one is chosen, if one is."""

    def has_finished(self, watched_losses: list[float]) -> bool:
        """Tell whether to stop before the last step."""

    def save(self, folder: Location, position: Position) -> None: ...


@dataclass(frozen=True)
class LoopPlan:
    run: Location
    attempt: str
    steps: int
    epoch_steps: int | None
    """With None, the end of an epoch is a step like any other. Otherwise each is saved."""
    checkpoint_every_steps: int


@dataclass
class _Meter:
    first_step: int
    rows: int = 0
    first_rows: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0


class Trainer(Generic[B]):
    def __init__(self, course: LoopPlan, learner: Learner[B], position: Position, peers: Peers, tell: Tell) -> None:
        self._course, self._learner, self._peers, self._tell = course, learner, peers, tell
        self._step, self._loss_sums, self._meter = position.step, list(position.loss_sums), _Meter(position.step)
        self._watched_losses, self._best = list(position.watched_losses), position.best_checkpoint
        self._saved: list[str] = []
        self._unread: list[Figures] = []
        self._board = Board(course.run / f"tensorboard/rank-{peers.rank}")

    @property
    def position(self) -> Position:
        losses = {"loss_sums": self._loss_sums, "watched_losses": self._watched_losses}
        return Position.model_validate({"step": self._step, "best_checkpoint": self._best} | losses)

    @property
    def has_finished(self) -> bool:
        return self._step >= self._course.steps or self._learner.has_finished(self._watched_losses)

    def train(self) -> Report:
        """Make pass after pass over the learner's rows, from where the job stands to its end."""
        loader = self._learner.loader
        while not self.has_finished:
            self.run(loader.batches(self._peers.rank, self._peers.size, *divmod(self._step, loader.plan.steps)))
        return self.finish()

    def run(self, batches: Iterator[B]) -> None:
        """Take a step for each batch, unless the course ends first."""
        course = self._course
        for batch in self._timed(batches):
            self._take_step(batch)
            if course.epoch_steps and self._step % course.epoch_steps == 0:
                self._end_epoch()
            elif self._step % course.checkpoint_every_steps == 0 and self._step < course.steps:
                self._save(self._checkpoint_name())
            if self.has_finished:
                break
        self._read_back()

    def finish(self, last_checkpoint: str | None = None) -> Report:
        """End the course. Its result is saved as `last_checkpoint`; without one, it is the best epoch's."""
        if last_checkpoint:
            self._best = None
            self._save(last_checkpoint)
        self._board.flush()
        return RankResult(position=self.position).added_to(self._report("done"))

    def say(self, note: str) -> None:
        self._tell(self._report("step").model_copy(update={"note": note}))

    def _take_step(self, batch: B) -> None:
        meter, started = self._meter, time.monotonic()
        is_first = self._step == meter.first_step
        self._tell(self._report("starting" if is_first else "step"))
        self._unread.append(self._learner.learn(batch, self._step))
        self._step, meter.rows = self._step + 1, meter.rows + batch.size
        meter.seconds += time.monotonic() - started
        if is_first or len(self._unread) == READ_BACK_STEPS:
            self._read_back()
        if is_first:  # it traces the graph
            self._meter = _Meter(meter.first_step, rows=batch.size, first_rows=batch.size)

    def _read_back(self) -> None:
        """Fetch the figures of the latest steps, and add them to the loss curve and the board."""
        steps, meter, started = self._course.steps, self._meter, time.monotonic()
        read = [{name: float(value) for name, value in figures.items()} for figures in self._unread]
        meter.seconds += time.monotonic() - started
        for step, figures in enumerate(read, self._step - len(read)):
            if not math.isfinite(loss := figures["loss"]):
                raise PermanentError(
                    f"The loss of step {step} is {loss}. Lower the learning rate, and scale any large inputs."
                )
            if step % schedule.stretch_steps(steps) == 0:
                self._loss_sums.append(0.0)
            self._loss_sums[-1] += loss
            del self._unread[0]
            if step > meter.first_step and (step + 1) % -(-steps // BOARD_POINTS) == 0:
                speed, wait = self._report("step").rows_per_second, meter.wait_seconds / meter.seconds
                self._board.add(step + 1, **figures, rows_per_second=speed, input_wait=wait)

    def _timed(self, batches: Iterator[B]) -> Iterator[B]:
        started = time.monotonic()
        for batch in batches:
            waited = time.monotonic() - started
            self._meter.wait_seconds += waited
            self._meter.seconds += waited
            yield batch
            started = time.monotonic()

    def _end_epoch(self) -> None:
        self._read_back()
        if (loss := self._learner.end_epoch(lambda: self._tell(self._report("step")))) is not None:
            self._watched_losses.append(loss)
            self._board.add(self._step, watched_loss=loss)
            if not schedule.has_stopped_improving(self._watched_losses, patience=1):
                self._best = self._checkpoint_name()
        self._save(self._checkpoint_name())

    def _checkpoint_name(self) -> str:
        return f"checkpoints/{self._course.attempt}-{self._step}"

    def _save(self, name: str) -> None:
        """Write a checkpoint. Earlier checkpoints of this attempt go, apart from the best."""
        self._read_back()
        run = self._course.run
        self._tell(self._report("saving"))
        self._learner.save(run / name, self.position)
        if self._peers.rank == 0:
            (run / LATEST_FILE).write(LatestCheckpoint(checkpoint=name).to_bytes())
            for old in set(self._saved) - {self._best}:
                for entry in list((run / old).walk()):
                    entry.location.delete()
        self._saved = [name, *filter(None, [self._best])]

    def _report(self, state: str) -> Report:
        steps = (self._step - len(self._unread) - 1) % schedule.stretch_steps(self._course.steps) + 1
        loss = self._loss_sums[-1] / steps if self._loss_sums else None
        fields = {"rank": self._peers.rank, "state": state, "step": self._step, "loss": loss}
        return Report.model_validate(fields | vars(self._meter))


FLUSH_SECONDS = 30


class Board:
    """The file is small and is written whole, as S3 cannot append."""

    def __init__(self, folder: Location) -> None:
        self._file = folder / f"events.out.tfevents.{int(time.time())}.daybreak"
        self._events = [tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")]
        self._flushed = time.monotonic()

    def add(self, step: int, **scalars: float) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._events.append(tf.compat.v1.Event(wall_time=time.time(), step=step, summary={"value": values}))
        if time.monotonic() > self._flushed + FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._file.write(frame(event.SerializeToString() for event in self._events))
        self._flushed = time.monotonic()
