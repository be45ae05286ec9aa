"""What each of the estimator's ranks does: a compiled Keras model, in the pipeline's training loop."""

from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from daybreak.distributed.collectives import ArrayCollectives, Tick
from daybreak.distributed.rank import Assignment
from daybreak.distributed.rank_progress import Report
from daybreak.spark_ml import checkpoints
from daybreak.spark_ml.checkpoints import has_schedule
from daybreak.spark_ml.feeding import Rows, arrays_of, loader_for
from daybreak.spark_ml.job import KerasJob
from daybreak.spark_ml.steps import KerasStepper, share_statistics, total_metrics
from daybreak.storage.location import Location
from daybreak.training.job import Position
from daybreak.training.loop import LoopPlan, Trainer

WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)
"""These callbacks run on rank 0 alone."""


def fit(work: Assignment) -> Report:
    return KerasLearner(KerasJob.from_document(work.document), work).train()


class KerasLearner:
    def __init__(self, job: KerasJob, work: Assignment) -> None:
        self._job, self._work, self._collectives = job, work, ArrayCollectives(work.peers, lambda: None)
        keras.config.set_floatx(job.floatx)
        keras.utils.set_random_seed(job.seed + work.peers.rank)
        self._model, self._position = job.model.unpack(), Position()
        self._history: dict[str, list[Any]] = {}
        self._given_rate = float(self._model.optimizer.learning_rate)
        if job.resume_from:
            self._resume(job.run / job.resume_from)
        scale_rate(self._model, job.ranks)
        self.loader, self._held = loader_for(job, False), loader_for(job, True) if job.dataset.validation else None
        self._stepper = KerasStepper(self._model, job.columns, work.peers, job.settings.gradient_compression == "fp16")
        self._callbacks, self._step, self._logs, self._is_stopped = (
            self._own_callbacks(),
            self._position.step,
            dict[str, Any](),
            False,
        )

    def train(self) -> Report:
        job, work = self._job, self._work
        course = LoopPlan(job.run, job.attempt, job.steps, job.epoch_steps, checkpoint_every_steps=job.steps)
        self._model.stop_training = False
        self._model.reset_metrics()
        self._callbacks.on_train_begin()
        report = Trainer(course, self, self._position, work.peers, work.tell).train()
        self._model.optimizer.finalize_variable_values(self._model.trainable_weights)
        self._callbacks.on_train_end(self._logs)
        if work.peers.rank == 0 and job.checkpoint_callback and Path(job.checkpoint_callback.filepath).exists():
            self._model.load_weights(job.checkpoint_callback.filepath)
        self._save(job.run / job.result, Position(), None)
        return report

    def learn(self, batch: Rows, step: int) -> dict[str, float]:
        (epoch, number), plan = divmod(step, self._job.epoch_steps), self.loader.plan
        if number == 0:
            self._callbacks.on_epoch_begin(epoch)
        self._callbacks.on_train_batch_begin(number)
        share = batch.size / (plan.rows_after(step + 1) - plan.rows_after(step))
        flags = tf.constant(share, tf.float32), tf.constant(self._model.stop_training, tf.float32)
        loss, stops = self._stepper.step(arrays_of(self._job, batch) if batch.size else None, *flags)
        self._step, self._is_stopped = step + 1, bool(stops)
        self._callbacks.on_train_batch_end(number, {"loss": float(loss)})
        return {"loss": float(loss)}

    def end_epoch(self, tick: Tick) -> None:
        share_statistics(self._model, self._collectives)
        epoch, self._logs = self._step // self._job.epoch_steps, total_metrics(self._model, self._collectives)
        self._logs |= {f"val_{name}": value for name, value in self._validate(tick).items()}
        self._callbacks.on_epoch_end(epoch - 1, self._logs)
        self._is_stopped = bool(self._collectives.total([self._model.stop_training])[0])
        figures = ", ".join(f"{name} {value:.4g}" for name, value in self._logs.items() if isinstance(value, float))
        note = f"Epoch {epoch}/{self._job.settings.epochs}: {figures}" if self._job.settings.verbose else ""
        self._work.tell(Report(rank=self._collectives.rank, state="step", step=self._step, note=note))

    def has_finished(self, watched_losses: list[float]) -> bool:
        return self._is_stopped

    def save(self, folder: Location, position: Position) -> None:
        self._save(folder, position, self._job.course_id)

    def _resume(self, folder: Location) -> None:
        """Restore the last checkpoint.

        A rate that callbacks have changed carries over, unless the estimator now has another.
        """
        index = checkpoints.load(self._model, folder)
        if index.given_rate != self._given_rate and not checkpoints.has_schedule(self._model.optimizer):
            self._model.optimizer.learning_rate = self._given_rate
        if index.course_id == self._job.course_id:
            self._position, self._history = index.position, index.history

    def _save(self, folder: Location, position: Position, course_id: str | None) -> None:
        if self._collectives.rank == 0:
            fields = {"ranks": self._job.ranks, "course_id": course_id, "position": position, "history": self._history}
            checkpoints.save(self._model, folder, given_rate=self._given_rate, **fields)

    def _validate(self, tick: Tick) -> dict[str, Any]:
        if self._held is None:
            return {}
        self._callbacks.on_test_begin()
        batches = self._held.batches(self._collectives.rank, self._collectives.size, 0)
        for number, batch in enumerate(islice(batches, self._job.settings.validation_steps_per_epoch)):
            tick()
            self._callbacks.on_test_batch_begin(number)
            loss = float(self._stepper.measure(arrays_of(self._job, batch))) if batch.size else 0.0
            self._callbacks.on_test_batch_end(number, {"loss": loss})
        self._callbacks.on_test_end(logs := total_metrics(self._model, self._collectives))
        return logs

    def _record(self, _epoch: int, logs: dict[str, Any]) -> None:
        """Add an epoch's logs to the history. It is the last callback, so it sees what the others add."""
        for name, value in logs.items():
            self._history.setdefault(name, []).append(np.asarray(value).tolist())

    def _own_callbacks(self) -> keras.callbacks.CallbackList:
        job, is_first = self._job, self._collectives.rank == 0
        callbacks = [each for each in job.callbacks if is_first or not isinstance(each, WRITERS)]
        if (keeper := job.checkpoint_callback) and is_first:
            self._work.scratch.mkdir(parents=True, exist_ok=True)
            keeper.filepath = str(
                self._work.scratch / ("kept.weights.h5" if keeper.save_weights_only else "kept.keras")
            )
            callbacks.append(keeper)
        callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=self._record))
        plan = {"epochs": job.settings.epochs, "steps": job.epoch_steps, "verbose": 0}
        scale = {"ranks": job.ranks, "initial_lr": self._given_rate * job.ranks}
        listed = keras.callbacks.CallbackList(callbacks, model=self._model, **plan, **scale)
        listed._async_train = listed._async_test = False  # in a thread, a callback would act at no certain step
        return listed


@keras.saving.register_keras_serializable("daybreak")
class ScaledSchedule(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    def __init__(self, schedule: Any, factor: int) -> None:
        self._schedule = keras.optimizers.schedules.deserialize(schedule) if isinstance(schedule, dict) else schedule
        self._factor = factor

    def __call__(self, step: Any) -> Any:
        return self._schedule(step) * self._factor

    def get_config(self) -> dict[str, Any]:
        return {"schedule": keras.optimizers.schedules.serialize(self._schedule), "factor": self._factor}


def scale_rate(model: keras.Model, ranks: int) -> None:
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if has_schedule(optimizer):
        optimizer._learning_rate = ScaledSchedule(optimizer._learning_rate, ranks)  # the property gives only its value
    else:
        optimizer.learning_rate = optimizer.learning_rate * ranks
