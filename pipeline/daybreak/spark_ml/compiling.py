"""The user's model, copied and compiled with the estimator's parameters."""

from collections.abc import Mapping
from typing import Any

import keras

from daybreak.spark_ml.packing import own_objects, pack
from daybreak.spark_ml.params import ParameterError


def compiled_copy(values: Mapping[str, Any], outputs: int) -> keras.Model:
    """What the parameters leave out is taken from the model, if it is compiled."""
    model, objects = pack(values["model"], values["custom_objects"]).unpack(), values["custom_objects"]
    if type(model).train_step is not keras.Model.train_step:
        raise ParameterError("The model has a train_step of its own, which would not be used. Override compute_loss.")
    metrics = values["metrics"]
    if outputs > 1 and isinstance(metrics, list | tuple) and metrics and not any(map(keras.tree.is_nested, metrics)):
        metrics = [metrics] * outputs
    wishes = {name: values[name] for name in ("optimizer", "loss", "loss_weights")} | {"metrics": metrics or None}
    inherited = keras.saving.deserialize_keras_object(
        model.get_compile_config() or {}, own_objects(model) | objects, False
    )
    arguments = {name: inherited.get(name) for name in (*wishes, "weighted_metrics")}
    arguments |= {"optimizer": getattr(model, "optimizer", None)}
    arguments |= {name: _copied(wish, objects) for name, wish in wishes.items() if wish is not None}
    for name in ("optimizer", "loss"):
        if arguments[name] is None:
            raise ParameterError(f"{name} is required, unless the model is compiled with one.")
    try:
        with keras.saving.custom_object_scope(objects):
            model.compile(**arguments, jit_compile=False)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"Keras does not accept the optimizer, loss or metrics: {error}") from error
    return model


def _copied(value: Any, objects: Mapping[str, Any]) -> Any:
    """Optimizers and metrics have state, and serve one model only."""

    def copy(each: Any) -> Any:
        if not isinstance(each, keras.optimizers.Optimizer | keras.metrics.Metric):
            return each
        return keras.saving.deserialize_keras_object(
            keras.saving.serialize_keras_object(each), own_objects(each) | dict(objects), False
        )

    return keras.tree.map_structure(copy, value)
