"""A copy of the user's model, compiled with the estimator's parameters."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import keras

from daybreak.spark_ml.packing import described, pack
from daybreak.spark_ml.params import ParameterError

_FOR_EACH_OUTPUT = ("loss", "loss_weights", "metrics")


def copy_with_arguments(values: Mapping[str, Any], outputs: int) -> tuple[keras.Model, dict[str, Any]]:
    """Copy the model, and gather the arguments for its `compile`.

    What the parameters leave out is the model's, if it is compiled.
    """
    packed = pack(values["model"], values["custom_objects"])
    model, metrics = packed.unpack(), values["metrics"]
    if type(model).train_step is not keras.Model.train_step:
        raise ParameterError("The model has a train_step of its own, which would not be used. Override compute_loss.")
    if outputs > 1 and isinstance(metrics, list | tuple) and metrics and not any(map(keras.tree.is_nested, metrics)):
        metrics = [metrics] * outputs
    inherited = model._compile_config.config if model.compiled else {}
    arguments = {name: inherited.get(name) for name in (*_FOR_EACH_OUTPUT, "weighted_metrics")}
    arguments["optimizer"] = getattr(model, "optimizer", None)
    wishes = {name: values[name] for name in ("optimizer", "loss", "loss_weights")} | {"metrics": metrics or None}
    own = partial(keras.tree.map_structure, partial(_own, packed.objects))
    arguments |= {name: own(wish) for name, wish in wishes.items() if wish is not None}
    for name in ("optimizer", "loss"):
        if arguments[name] is None:
            raise ParameterError(f"{name} is required, unless the model is compiled with one.")
    return model, arguments


def compile_model(
    model: keras.Model, arguments: dict[str, Any], values: Mapping[str, Any], keys: Sequence[str]
) -> None:
    """Compile the model for its labels.

    `keys` are the labels, where the outputs are a dictionary by them. Keras would take a list in sorted order.
    """
    for name in _FOR_EACH_OUTPUT:
        if values[name] and isinstance(listed := arguments[name], list | tuple) and len(listed) == len(keys) > 1:
            arguments = arguments | {name: dict(zip(keys, listed, strict=True))}
    try:
        with keras.saving.custom_object_scope(values["custom_objects"]):
            model.compile(**arguments, jit_compile=False)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"Keras does not accept the optimizer, loss or metrics: {error}") from error


def _own(objects: Mapping[str, Any], value: Any) -> Any:
    """Copy an optimizer, loss or metric.

    Optimizers and metrics have state, and serve one model only. Keras can save a function, but not a partial.
    """
    if isinstance(value, partial):

        def function(*arguments: Any) -> Any:
            return value(*arguments)

        function.__name__ = getattr(value.func, "__name__", "partial")
        return function
    if not isinstance(value, keras.optimizers.Optimizer | keras.metrics.Metric):
        return value
    config, needed = described(value)
    return keras.saving.deserialize_keras_object(config, {**objects, **needed})
