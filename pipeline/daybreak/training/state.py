"""A network on one rank, with its optimizer state."""

import tensorflow as tf

from daybreak.config.training import ModelConfig, TrainConfig
from daybreak.features.schema import Schema
from daybreak.models.custom import Custom
from daybreak.models.predictor import Predictor, Standard
from daybreak.models.setting import JOB_SETTING, Setting

FIRST_LOSS_SCALE = 2.0**12


class State:
    """With no rule it can only score; with no seed its tables wait to be loaded."""

    def __init__(self, config: ModelConfig, schema: Schema, train: TrainConfig, setting: Setting) -> None:
        self.config, self.schema, self.optimizer = config, schema, train.optimizer
        self.peers, self.rule = setting.peers, setting.rule
        self.model = _build(config, schema, train, setting)
        self.dense = {
            name: [weight, *(tf.Variable(tf.zeros_like(weight)) for _ in range(self.rule.slots if self.rule else 0))]
            for name, weight in self.model.weights.items()
        }
        """Each weight, and then its optimizer state."""
        self.stored = self.dense | {name: [weight] for name, weight in self.model.frozen.items()}
        self.steps = tf.Variable(0, dtype=tf.int64)
        self.loss_scale = tf.Variable([FIRST_LOSS_SCALE, 0.0])
        """And the steps since it last changed."""


def _build(config: ModelConfig, schema: Schema, train: TrainConfig, setting: Setting) -> Predictor:
    token = JOB_SETTING.set(setting)
    try:
        return Custom(config.build, schema, train, setting.layers) if config.build else Standard(config, schema, train)
    finally:
        JOB_SETTING.reset(token)
