"""Parameters as JSON. Nothing is pickled: classes and functions are saved by import path, and others are refused."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from daybreak.errors import PermanentError
from daybreak.spark_ml.packing import described
from daybreak.spark_ml.params import ParameterError
from daybreak.spark_ml.settings import plain

_ATTRIBUTES = {"separator": "sep", "initial_value_threshold": "best"}
"""Where Keras's callbacks keep an argument under another name."""
_MOVE_IT = "Define it at the top of a module other than the program's own, so that it can be imported."


def encode(value: Any, parameter: str) -> Any:
    value = value.item() if isinstance(value, np.generic) else plain(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, parameter) for item in value]
    if isinstance(value, Mapping):
        return {"pairs": [encode(pair, parameter) for pair in value.items()]}
    if isinstance(value, keras.callbacks.Callback):
        return {"callback": _path(type(value), parameter), "arguments": encode(_arguments(value, parameter), parameter)}
    if hasattr(type(value), "get_config"):
        config, objects = described(value)
        return {"keras": config, "objects": encode(objects, parameter)}
    return {"import": _path(value, parameter)}


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return [decode(item) for item in value] if isinstance(value, list) else value
    if "pairs" in value:
        return dict(decode(value["pairs"]))
    if "keras" in value:
        return keras.saving.deserialize_keras_object(value["keras"], decode(value["objects"]), safe_mode=True)
    if "import" in value:
        return _imported(value["import"])
    if not (inspect.isclass(kind := _imported(value["callback"])) and issubclass(kind, keras.callbacks.Callback)):
        raise PermanentError(f"The saved stage names {value['callback']} as a callback, which it is not.")
    return kind(**decode(value["arguments"]))


def _path(value: Any, parameter: str) -> str:
    path = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    try:
        if not path.startswith("__main__:") and _imported(path) is value:
            return path
    except PermanentError:
        pass
    raise ParameterError(f"{parameter} cannot be saved: {value!r:.80} has no import path. {_MOVE_IT}")


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise PermanentError(f"The saved stage needs {path}, which cannot be imported: {error}.") from error


def _arguments(callback: keras.callbacks.Callback, parameter: str) -> dict[str, Any]:
    """Callbacks have no config, but most keep each argument as an attribute."""
    arguments = {}
    for name, declared in inspect.signature(type(callback)).parameters.items():
        if attribute := next((each for each in (name, _ATTRIBUTES.get(name, name)) if hasattr(callback, each)), None):
            arguments[name] = getattr(callback, attribute)
        elif declared.kind not in (declared.VAR_KEYWORD, declared.VAR_POSITIONAL):
            kind = type(callback).__name__
            raise ParameterError(
                f"{parameter} cannot be saved: {kind} does not keep its argument {name!r} by that name."
            )
    return arguments
