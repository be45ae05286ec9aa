"""Update rules. One rule serves whole dense weights and the embedding rows that a batch has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import tensorflow as tf

from daybreak.config.training import OptimizerName

EPSILON = 1e-8


class Rule(ABC):
    slots: tuple[str, ...]
    """The state that each weight has. It starts at zero."""
    default_rate: float

    @abstractmethod
    def step(
        self, gradient: tf.Tensor, state: Sequence[tf.Tensor], count: tf.Tensor
    ) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        """The descent at a learning rate of 1, and the new state. `count` is 1 at a model's first step."""


class SGD(Rule):
    slots = ()
    default_rate = 0.3

    def step(
        self, gradient: tf.Tensor, state: Sequence[tf.Tensor], count: tf.Tensor
    ) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        return gradient, ()


class Adagrad(Rule):
    """Duchi et al., 2011."""

    slots = ("squares",)
    default_rate = 0.03

    def step(
        self, gradient: tf.Tensor, state: Sequence[tf.Tensor], count: tf.Tensor
    ) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        squares = state[0] + tf.square(gradient)
        return gradient * tf.math.rsqrt(squares + EPSILON), (squares,)


class Adam(Rule):
    """Kingma and Ba, 2015. It is lazy: a row's moments move only when a batch has the row."""

    slots = ("mean", "squares")
    default_rate = 0.008
    betas = (0.9, 0.999)

    def step(
        self, gradient: tf.Tensor, state: Sequence[tf.Tensor], count: tf.Tensor
    ) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        first, second = self.betas
        mean = first * state[0] + (1 - first) * gradient
        squares = second * state[1] + (1 - second) * tf.square(gradient)
        correction = tf.sqrt(1 - tf.pow(second, count)) / (1 - tf.pow(first, count))
        return correction * mean / (tf.sqrt(squares) + EPSILON), (mean, squares)


RULES: dict[OptimizerName, Rule] = {"sgd": SGD(), "adagrad": Adagrad(), "adam": Adam()}
