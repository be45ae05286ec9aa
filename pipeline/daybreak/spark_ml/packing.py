"""A Keras model as the bytes of a .keras file, with the user's classes and functions that loading it needs."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping
from inspect import isfunction
from pathlib import Path
from typing import Any, NamedTuple

import keras

from daybreak.spark_ml.params import ParameterError


class Packed(NamedTuple):
    data: bytes
    objects: dict[str, Any]

    def unpack(self, is_stored: bool = False) -> keras.Model:
        """Only what this program packed itself may hold a lambda's bytecode."""
        with tempfile.TemporaryDirectory(prefix="daybreak-keras-") as scratch, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")  # one that has taken no step
            (file := Path(scratch, "model.keras")).write_bytes(self.data)
            try:
                return keras.saving.load_model(file, custom_objects=self.objects, safe_mode=is_stored)
            except (TypeError, ValueError, NotImplementedError) as error:
                cause = str(error).splitlines()[-1][:600]
                raise ParameterError(
                    f"Keras cannot load the model from its own saved form. Give each of your layers a get_config, and "
                    f"name in custom_objects the classes and functions that they use. Keras says: {cause}"
                ) from error


def pack(model: Any, custom_objects: Mapping[str, Any]) -> Packed:
    if not isinstance(model, keras.Model):
        raise ParameterError(f"model is {model!r:.60}. Give a keras.Model.")
    with tempfile.TemporaryDirectory(prefix="daybreak-keras-") as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(has not yet been built|includes a `lambda`)")
        model.save(file := Path(scratch, "model.keras"))
        return Packed(file.read_bytes(), own_objects(model) | dict(custom_objects))


def own_objects(value: Any) -> dict[str, Any]:
    """The classes and functions within it that are not Keras's, so that custom_objects seldom needs to name them."""
    found = (each if isfunction(each) else type(each) for each in _within(value, set()))
    own = (each for each in found if not each.__module__.startswith("keras.") and each.__name__ != "<lambda>")
    return {keras.saving.get_registered_name(each): each for each in own}


def _within(value: Any, seen: set[int]) -> Iterator[Any]:
    """Functions, and whatever Keras saves by its config."""
    if id(value) in seen:
        return
    seen.add(id(value))
    is_configured = hasattr(type(value), "get_config")
    if is_configured or isfunction(value):
        yield value
    if is_configured:
        value = vars(value)
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _within(part, seen)
