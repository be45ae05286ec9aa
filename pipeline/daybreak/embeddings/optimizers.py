"""Update rules. One rule serves whole dense weights and the embedding rows that a batch has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from daybreak.config.training import OptimizerName
from daybreak.native import operations as native


class Update(NamedTuple):
    gradient: tf.Tensor
    state: Sequence[tf.Tensor]
    number: tf.Tensor
    """1 at a model's first step."""
    row_mean: Callable[[tf.Tensor], tf.Tensor] = tf.identity
    """Over the whole width of each row, wherever its columns are."""


Descent = tuple[tf.Tensor, Sequence[tf.Tensor]]
"""At a learning rate of 1, with the new state."""
Kernel = tuple[str, Sequence[tf.Tensor | float]]
"""A rule's name in native/tables.h, and its constants in the order that they have there."""


@dataclass(frozen=True)
class Rule(ABC):
    slots: ClassVar[int]
    """Arrays of state beside each weight. They start at zero."""
    default_rate: ClassVar[float]
    is_row_wise: ClassVar[bool] = False
    """An embedding row has one number of state, and not one for each column."""
    is_global: ClassVar[bool] = False
    """Rows that a batch lacks move too."""

    @abstractmethod
    def step(self, update: Update) -> Descent: ...

    def kernel(self, number: tf.Tensor) -> Kernel | None:
        """Name the native equal of `step`, if it has one."""
        return None

    def initial_range(self, column: int) -> float:
        """Bound the values that a column of a new embedding starts with."""
        return 0.01


class SGD(Rule):
    slots, default_rate = 0, 0.3

    def step(self, update: Update) -> Descent:
        return update.gradient, ()


@dataclass(frozen=True)
class Momentum(Rule):
    slots, default_rate = 1, 0.1
    momentum: float = 0.9

    def step(self, update: Update) -> Descent:
        velocity = self.momentum * update.state[0] + update.gradient
        return velocity, (velocity,)


@dataclass(frozen=True)
class Adagrad(Rule):
    """Duchi et al., 2011. With a decay below 1 the rate of an old row does not dwindle to nothing."""

    slots, default_rate = 1, 0.03
    decay: float = 1.0
    epsilon: float = 1e-8

    def step(self, update: Update) -> Descent:
        squares = tf.square(update.gradient)
        squares = self.decay * update.state[0] + (update.row_mean(squares) if self.is_row_wise else squares)
        return update.gradient * tf.math.rsqrt(squares + self.epsilon), (squares,)

    def kernel(self, number: tf.Tensor) -> Kernel | None:
        return None if self.is_row_wise else ("adagrad", [self.decay, self.epsilon])


class RowWiseAdagrad(Adagrad):
    is_row_wise = True


@dataclass(frozen=True)
class Adam(Rule):
    """Kingma and Ba, 2015. It is lazy: a row and its moments move only when a batch has the row."""

    slots, default_rate = 2, 0.003
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8

    def step(self, update: Update) -> Descent:
        mean = self.beta_1 * update.state[0] + (1 - self.beta_1) * update.gradient
        squares = self.beta_2 * update.state[1] + (1 - self.beta_2) * tf.square(update.gradient)
        return self._correction(update.number) * mean / (tf.sqrt(squares) + self.epsilon), (mean, squares)

    def kernel(self, number: tf.Tensor) -> Kernel:
        return "adam", [self.beta_1, self.beta_2, self.epsilon, self._correction(number)]

    def _correction(self, number: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(1 - tf.pow(self.beta_2, number)) / (1 - tf.pow(self.beta_1, number))


class GlobalAdam(Adam):
    """Dense Adam, as HugeCTR's global update: a step costs as much as the tables are large."""

    is_global = True


@dataclass(frozen=True)
class Posterior(Rule):
    """Keeps a Gaussian belief about each value, whose prior has mean 0 and precision `penalty`.

    The gradient g is summed over rows, not averaged. The state, a value's evidence, is the sum of g^2, which estimates
    the curvature of the loss. With precision P = penalty + evidence, the value moves by Newton's step g / P. So a new
    id learns at once and an old one is steady. A little of Adagrad's step, g / sqrt(P), keeps the commonest ids moving.
    """

    slots, default_rate = 1, 1.0
    penalty: tf.Variable
    adagrad_rate: float = 0.01
    bias_columns: Sequence[int] = (0,)

    def step(self, update: Update) -> Descent:
        squares, evidence = tf.square(update.gradient), update.state[0]
        # A large gradient damps its own step. Were a small one to do so, rare clicks would count for less.
        root = tf.math.rsqrt(self.penalty + evidence + squares * (squares / (squares + self.penalty)))
        return update.gradient * root * (root + self.adagrad_rate), (evidence + squares,)

    def kernel(self, number: tf.Tensor) -> Kernel:
        return "posterior", [self.penalty, self.adagrad_rate]

    def initial_range(self, column: int) -> float:
        """Start an id's biases near zero. The other columns need a size for their products to grow from."""
        return 0.005 if column in self.bias_columns else 0.06

    def fade(self, values: tf.Tensor, evidence: tf.Tensor, kept: float, penalty: float) -> tuple[tf.Tensor, tf.Tensor]:
        """Compute the belief that a share of the evidence gives, under a new penalty."""
        return values * kept * (self.penalty + evidence) / (penalty + kept * evidence), kept * evidence


def rule_for(name: OptimizerName, accumulator_decay: float = 1.0) -> Rule:
    if name.endswith("adagrad"):
        return (Adagrad if name == "adagrad" else RowWiseAdagrad)(decay=accumulator_decay)
    rules: dict[str, Rule] = {"sgd": SGD(), "momentum": Momentum(), "adam": Adam(), "global_adam": GlobalAdam()}
    return rules[name]


def native_kernel(rule: Rule, number: tf.Tensor) -> Kernel | None:
    """Find the kernel that takes a rule's steps here. A user's own subclass may step otherwise, and so gets none."""
    return rule.kernel(number) if type(rule).__module__ == __name__ and native.are_usable() else None


def apply_whole(
    rule: Rule, variables: Sequence[tf.Variable], gradient: tf.Tensor, rate: tf.Tensor, number: tf.Tensor
) -> None:
    """Update a dense weight. `variables` are a weight and its state."""
    weight, *slots = variables
    is_by_row = weight.shape.rank and np.shape(rate) in ((), (weight.shape[0], *[1] * (weight.shape.rank - 1)))
    if is_by_row and weight.shape[0] and weight.dtype == tf.float32 and (kernel := native_kernel(rule, number)):
        native.update(*kernel, variables, tf.range(weight.shape[0], dtype=tf.int64), gradient, 1.0, rate)
        return
    descent, state = rule.step(Update(gradient, slots, number))
    weight.assign_sub(rate * descent)
    for slot, value in zip(slots, state, strict=True):
        slot.assign(value)
