"""The user's Keras model, as a network that the pipeline can train, store and export."""

import inspect
import pkgutil
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn

import keras
import numpy as np
import tensorflow as tf

from daybreak.config.models import CustomSettings
from daybreak.embeddings.inputs import by_name
from daybreak.embeddings.layer import JOB_CONTEXT
from daybreak.errors import DaybreakError, PermanentError
from daybreak.loading.batch import Bag, empty_batch
from daybreak.tasks.task import SCORE, is_lone_binary
from daybreak.training.network import Labels, Logits, Network, NetworkSpec, Values

_ONLY_RESHAPING = ("Cast", "ExpandDims", "Identity", "Reshape", "Squeeze", "StridedSlice")
_HEAD = "head_"
"""Starts the names of a task's own weights, which come and go with it."""


class CustomNetwork(Network):
    """Wraps what `model.build` returns.

    Weights are known by their place in the model, as the names that Keras gives depend on what else it has built.
    Those of a task's head are counted apart, so that the others keep their places when the tasks change.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        settings, schema, tasks, train = spec
        self._tasks, self._is_lone_binary = [task.name for task in tasks], is_lone_binary(tasks)
        self._shifts = {task.name: tf.Variable([0.0]) for task in tasks}
        context = JOB_CONTEXT.get()
        assert isinstance(settings, CustomSettings)
        assert context
        path, layers = str(settings.build), context.layers  # the list fills as the model makes them
        self._path, self._schema, self.layers = path, schema, layers
        keras.utils.set_random_seed(train.seed)
        with _policy(train.dtype_policy), self._blamed():
            build = pkgutil.resolve_name(path)
            wanted = inspect.signature(build).parameters.get("tasks")
            takes_tasks = wanted is not None and wanted.default is wanted.empty
            self._model = build(schema, tasks=list(self._tasks)) if takes_tasks else build(schema)
            if not isinstance(self._model, keras.Model):
                self._refuse(f"returns a {type(self._model).__name__}, not a keras.Model")
            self._try_out()
        prefixes = {task.name: f"{_HEAD}{task.head}/" for task in tasks}
        tables, named = [weight for layer in layers for weight in layer.weights], dict[str, keras.Variable]()
        for head in (layer for layer in self._model.layers if takes_tasks and layer.name in prefixes):
            named |= _by_place(prefixes[head.name], head.variables, tables)
        named |= _by_place("", self._model.variables, [*tables, *named.values()])
        self.weights = {name: variable.value for name, variable in named.items() if variable.trainable}
        self.frozen = {name: variable.value for name, variable in named.items() if not variable.trainable}
        self.frozen |= {f"{prefixes[task]}shift": shift for task, shift in self._shifts.items()}

    def __call__(self, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag], training: bool = False) -> Logits:
        output = self._model(self._wanted(by_name(self._schema, dense, ids, bags)), training=training)
        named = output if isinstance(output, Mapping) else {self._tasks[0]: output}
        if not all(_has_one_column(named.get(task)) for task in self._tasks):
            found = tf.nest.map_structure(lambda tensor: str(tensor.shape), output)
            keys = "" if self._tasks == [SCORE] else f", in a dict with the keys {', '.join(self._tasks)}"
            self._refuse(f"gives a model whose output is {found}; it must be one logit for each row{keys}")
        return {
            task: tf.cast(tf.reshape(_before_sigmoid(named[task]), [-1]), tf.float32) + shift
            for task, shift in self._shifts.items()
        }

    def shift(self, task: str, logit: float) -> None:
        """Add to a task's logits, outside the model. That of a lone binary task may set its own first bias."""
        if not self._is_lone_binary:
            self._shifts[task].assign_add([logit])

    def constrain(self) -> None:
        for weight in self._model.trainable_weights:
            if weight.constraint:
                weight.assign(weight.constraint(weight))

    def penalty(self) -> tf.Tensor | float:
        return sum(tf.cast(tf.reduce_sum(loss), tf.float32) for loss in self._model.losses)

    def fitted(self, name: str, stored: Values, labels: list[Labels | None], variable: tf.Variable) -> Values:
        """Fit a parent's weight to its variable. A plain `Embedding` grows with its vocabulary."""
        if stored.shape == variable.shape:
            return stored
        if not name.endswith("/embeddings") or stored.shape[1:] != variable.shape[1:]:
            self._refuse_checkpoint(f"its weight {name} was {stored.shape}, and is {variable.shape}")
        return np.concatenate([stored[: variable.shape[0]], variable.numpy()[len(stored) :]])

    def require_outline(self, names: list[str], widths: list[int] | None) -> None:
        unmatched = set(names) ^ {*self.weights, *self.frozen}
        if any(not name.startswith(_HEAD) for name in unmatched) or widths != [layer.width for layer in self.layers]:
            self._refuse_checkpoint("it has other layers")

    def _wanted(self, features: dict[str, tf.Tensor]) -> object:
        """Pick the model's inputs. A functional model gets the features that it declares; any other gets all."""
        declared = self._model.input if isinstance(self._model, keras.Function) else dict.fromkeys(features)
        names = {key: key for key in declared} if isinstance(declared, dict) else None
        names = names or keras.tree.map_structure(lambda tensor: tensor.name, declared)
        if unknown := [name for name in keras.tree.flatten(names) if name not in features]:
            self._refuse(f"gives a model with the input {unknown[0]!r}; the features are {', '.join(features)}")
        return keras.tree.map_structure(features.get, names)

    def _try_out(self) -> None:
        """Trace the model once, which builds the layers that wait for a call, and sends nothing to other ranks."""
        example = empty_batch(self._schema)[2:]
        spec = tf.nest.map_structure(lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), example)

        def trial(dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag]) -> Logits:
            with tf.GradientTape(persistent=True) as tape:
                logits = self(dense, ids, bags, training=True)
            for layer in self.layers:
                matrices = [weight.value for weight in layer.trainable_weights]
                if not layer.trainable:
                    self._refuse("freezes a DistributedEmbeddings, which is not supported")
                if not all(isinstance(each, tf.IndexedSlices) for each in tape.gradient(logits, matrices)):
                    self._refuse("makes a DistributedEmbeddings that the output does not depend on")
            return logits

        tf.function(self.__call__, autograph=False).get_concrete_function(*spec)
        for layer in self.layers:
            layer.calls = 0
        tf.function(trial, autograph=False).get_concrete_function(*spec)
        if any(layer.calls != 1 for layer in self.layers):
            self._refuse("gives a model that calls a DistributedEmbeddings more than once; use its result twice")

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (DaybreakError, MemoryError, tf.errors.ResourceExhaustedError):
            raise
        except Exception as error:
            self._refuse(f"failed:\n{''.join(traceback.format_exception(error))[-3000:]}")

    def _refuse(self, why: str) -> NoReturn:
        raise PermanentError(f"model.build, {self._path}, {why}.")

    def _refuse_checkpoint(self, why: str) -> NoReturn:
        self._refuse(f"gives another model than the stored one: {why}. Run once with train.warm_start: false")


def _by_place(
    prefix: str, variables: Iterable[keras.Variable], taken: Iterable[keras.Variable]
) -> dict[str, keras.Variable]:
    """Name the variables that are not taken."""
    others = set(map(id, taken))
    own = (variable for variable in variables if id(variable) not in others)
    return {f"{prefix}{at}/{variable.name}": variable for at, variable in enumerate(own)}


def _has_one_column(output: tf.Tensor) -> bool:
    return bool(tf.is_tensor(output)) and output.shape[1:].as_list() in ([], [1])


def _before_sigmoid(output: tf.Tensor) -> tf.Tensor:
    """Find the logits of a model that ends in a probability. Only a graph shows how a tensor was made."""
    tensor = output
    while tf.is_symbolic_tensor(tensor) and tensor.op.type in _ONLY_RESHAPING:
        tensor = tensor.op.inputs[0]
    if tf.is_symbolic_tensor(tensor) and tensor.op.type == "Sigmoid" and tensor.shape[1:].num_elements() == 1:
        return tensor.op.inputs[0]
    return getattr(output, "_keras_logits", output)


@contextmanager
def _policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
