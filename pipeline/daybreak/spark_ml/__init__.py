"""Keras models as Spark ML stages, with the parameters of Horovod's. docs/spark_ml.md has every difference."""

from daybreak.spark_ml.callbacks import (
    BestModelCheckpoint,
    BroadcastGlobalVariablesCallback,
    LearningRateScheduleCallback,
    LearningRateWarmupCallback,
    MetricAverageCallback,
)
from daybreak.spark_ml.estimator import KerasEstimator
from daybreak.spark_ml.model import KerasModel

__all__ = [
    "BestModelCheckpoint",
    "BroadcastGlobalVariablesCallback",
    "KerasEstimator",
    "KerasModel",
    "LearningRateScheduleCallback",
    "LearningRateWarmupCallback",
    "MetricAverageCallback",
]
