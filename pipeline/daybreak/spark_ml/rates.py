"""While it trains, a model's learning rate is multiplied by the number of ranks, as its batches are."""

from typing import Any

import keras

from daybreak.spark_ml.checkpoints import has_schedule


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
