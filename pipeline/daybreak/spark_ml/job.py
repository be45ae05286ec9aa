"""What the estimator tells its ranks, and the checkpoints through which they answer."""

import base64
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
import keras

from daybreak.loading.shards import ShardPlan, plan_shards
from daybreak.record import fingerprint
from daybreak.spark_ml.columns import Transformation
from daybreak.spark_ml.dataset import Dataset, group_rows
from daybreak.spark_ml.packing import Packed
from daybreak.spark_ml.params import EstimatorSettings, ParameterError
from daybreak.spark_ml.shapes import Columns
from daybreak.storage.location import Location


@dataclass(frozen=True)
class KerasJob:
    settings: EstimatorSettings
    ranks: int
    seed: int
    run: Location
    attempt: str
    columns: Columns
    dataset: Dataset
    model: Packed
    floatx: str
    callbacks: Sequence[keras.callbacks.Callback]
    checkpoint_callback: keras.callbacks.ModelCheckpoint | None
    transformation: Transformation | None
    resume_from: str | None
    """A checkpoint in the run's folder."""

    def plan(self, is_validation: bool = False) -> ShardPlan:
        files = self.dataset.validation if is_validation else self.dataset.training
        size = (is_validation and self.settings.val_batch_size) or self.settings.batch_size
        return plan_shards(group_rows(files), self.ranks, size * self.ranks)

    @property
    def epoch_steps(self) -> int:
        return self.settings.train_steps_per_epoch or self.plan().steps

    @property
    def steps(self) -> int:
        return self.epoch_steps * self.settings.epochs

    @property
    def course_id(self) -> str:
        """Fingerprint the rows and their order.

        A job goes on from the step at which another stopped only if this is the same.
        """
        return fingerprint(self.plan().rows, self.epoch_steps, self.steps)

    @property
    def result(self) -> str:
        return f"checkpoints/{self.attempt}-result"

    def to_document(self) -> dict[str, Any]:
        """Serialise the job for the ranks.

        The user's functions are pickled, as Spark does for its tasks. They go to the ranks, and to no store.
        """
        try:
            return {"path": sys.path, "job": base64.b64encode(cloudpickle.dumps(self)).decode()}
        except Exception as error:
            names = "callbacks, transformation_fn or custom_objects"
            raise ParameterError(f"Something among {names} cannot be sent to another process: {error}") from error

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        sys.path.extend(folder for folder in document["path"] if folder not in sys.path)
        job: Self = cloudpickle.loads(base64.b64decode(document["job"]))
        return job
