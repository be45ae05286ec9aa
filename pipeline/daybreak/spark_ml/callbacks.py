"""Horovod's Keras callbacks for Keras 3, with the same arguments."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import keras

from daybreak.spark_ml.params import ParameterError

Logs = dict[str, Any] | None


class BestModelCheckpoint(keras.callbacks.ModelCheckpoint):  # type: ignore[misc]
    """Keeps the model that is best by `monitor`. As the estimator's `checkpoint_callback`, it chooses the result."""

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
    ) -> None:
        file = "best.weights.h5" if save_weights_only else "best.keras"
        super().__init__(file, monitor, verbose, True, save_weights_only, mode, save_freq)

    def _set_monitor_op(self) -> None:
        try:
            super()._set_monitor_op()
        except ValueError:  # Keras 3 does not guess for a metric of the user's; Keras 2 went by its name
            is_rising = "acc" in self.monitor or self.monitor.endswith("auc") or self.monitor.startswith("fmeasure")
            self.monitor_op = keras.ops.greater if is_rising else keras.ops.less

    def _is_improvement(self, monitor_value: float, reference_value: float | None) -> Any:
        if self.monitor_op is None:  # Keras sets it after the first epoch, too late for a save_freq in batches
            self._set_monitor_op()
        # Keras 3 would take a first NaN for the best, and nothing is better than NaN.
        return not math.isnan(monitor_value) and super()._is_improvement(monitor_value, reference_value)


class LearningRateScheduleCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Sets the rate to `initial_lr * multiplier(epoch)`, from `start_epoch` until before `end_epoch`.

    A number as `multiplier` is applied once more with each epoch. Without `staircase`, epochs have fractions.
    The estimator replaces `initial_lr`, as Horovod's does, with the optimizer's rate times the number of ranks.
    """

    def __init__(
        self,
        initial_lr: float,
        multiplier: float | Callable[[float], float],
        start_epoch: int = 0,
        end_epoch: int | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        self.initial_lr, self.multiplier = initial_lr, multiplier
        self.start_epoch, self.end_epoch, self.staircase = start_epoch, end_epoch, staircase
        self.momentum_correction, self.steps_per_epoch = momentum_correction, steps_per_epoch
        self._epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        has_ended = self.end_epoch is not None and self._epoch >= self.end_epoch
        if self._epoch < self.start_epoch or has_ended or (self.staircase and batch):
            return
        epoch = self._epoch if self.staircase else self._epoch + batch / self._steps
        factor = self.multiplier(epoch) if callable(self.multiplier) else self.multiplier ** (epoch - self.start_epoch)
        self._set_rate(self.params.get("initial_lr", self.initial_lr) * factor)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            logs["lr"] = float(self.model.optimizer.learning_rate)

    @property
    def _steps(self) -> int:
        return int(self.steps_per_epoch or self.params["steps"])

    def _set_rate(self, rate: float) -> None:
        """Change the rate. A velocity has the old one in it, and is corrected as in Goyal et al. (2017), section 3."""
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        old_rate, optimizer.learning_rate = float(optimizer.learning_rate), rate
        has_velocity = isinstance(optimizer, keras.optimizers.SGD | keras.optimizers.RMSprop)
        if self.momentum_correction and has_velocity and old_rate:
            for velocity in (each for each in optimizer.variables if each.name.endswith("momentum")):
                velocity.assign(velocity * (rate / old_rate))


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the rate evenly from `initial_lr / ranks` to `initial_lr`, over the first `warmup_epochs`."""

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: int = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(initial_lr, self._ramp, 0, warmup_epochs, False, momentum_correction, steps_per_epoch)
        self.warmup_epochs, self.verbose = warmup_epochs, verbose

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.verbose and epoch + 1 == self.warmup_epochs:
            print(f"Epoch {epoch + 1}: the rate has warmed up to {float(self.model.optimizer.learning_rate):g}.")

    def _ramp(self, epoch: float) -> float:
        ranks: int = self.params.get("ranks", 1)
        done = (epoch + 1 / self._steps) / self.warmup_epochs  # the step that is about to be taken counts
        return (1 + done * (ranks - 1)) / ranks


class BroadcastGlobalVariablesCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Adds nothing: the estimator's ranks always start from the same weights."""

    def __init__(self, root_rank: int = 0, device: str = "", local_variables: Any = None) -> None:
        super().__init__()
        if local_variables:
            raise ParameterError("local_variables is not supported: all ranks have the same weights. Leave it out.")
        self.root_rank, self.device, self.local_variables = root_rank, device, None


class MetricAverageCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Adds nothing: the estimator's metrics always cover the rows of all ranks."""

    def __init__(self, device: str = "") -> None:
        super().__init__()
        self.device = device


_COUNTERPARTS = (
    BroadcastGlobalVariablesCallback,
    LearningRateScheduleCallback,
    LearningRateWarmupCallback,
    MetricAverageCallback,
)
_HOROVOD_ATTRIBUTES = {"warmup_epochs": "end_epoch", "local_variables": "_local_vars"}
"""Where Horovod's callbacks keep an argument under another name."""


def for_keras_3(callback: keras.callbacks.Callback) -> keras.callbacks.Callback:
    """Replace a callback of Horovod's, which calls on Keras 2, with its counterpart here."""
    kind = type(callback)
    if not any(base.__module__.startswith("horovod.") for base in kind.__mro__):
        return callback
    for ours in _COUNTERPARTS:
        if kind.__name__ == ours.__name__ and kind.__module__.startswith("horovod."):
            names = inspect.signature(ours).parameters
            return ours(*(getattr(callback, _HOROVOD_ATTRIBUTES.get(name, name)) for name in names))
    raise ParameterError(
        f"callbacks has a {kind.__name__}, which rests on Horovod's code for Keras 2. "
        "Derive it from a callback of daybreak.spark_ml or of Keras."
    )
