"""Keras objects in their saved form, with the user's classes and functions that loading them needs."""

import io
import json
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import isfunction
from pathlib import Path
from typing import Any, NamedTuple

import keras

from daybreak.spark_ml.params import ParameterError

Objects = dict[str, Any]
_renaming = threading.Lock()


class Packed(NamedTuple):
    data: bytes
    """A .keras file."""
    objects: Objects

    def unpack(self, is_compiled: bool = True) -> keras.Model:
        with _keras_file() as file:
            file.write_bytes(self.data)
            return keras.saving.load_model(file, custom_objects=self.objects, compile=is_compiled)

    def needs(self, objects: Objects, is_compiled: bool = True) -> Objects:
        """Pick those of the objects that unpacking needs. A loss or a metric is not needed to predict."""
        with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            config = json.loads(archive.read("config.json"))
        return _mentioned(objects, json.dumps(config if is_compiled else config | {"compile_config": None}))


def pack(model: Any, custom_objects: Mapping[str, Any]) -> Packed:
    if not isinstance(model, keras.Model):
        raise ParameterError(f"model is {model!r:.60}. Give a keras.Model.")
    with _keras_file() as file, _by_name(model) as objects:
        model.save(file)
        packed = Packed(file.read_bytes(), {})
        return Packed(packed.data, dict(custom_objects) | packed.needs(objects))


def described(value: Any) -> tuple[Any, Objects]:
    """Serialise an optimizer, a loss or a metric as its config."""
    with _by_name(value) as objects:
        config = keras.saving.serialize_keras_object(value)
    return config, _mentioned(objects, json.dumps(config))


@contextmanager
def _keras_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="daybreak-keras-") as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(has not yet been built|Skipping variable loading for optimizer)")
        try:
            yield Path(scratch, "model.keras")
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ParameterError(
                "Keras cannot save the model and load it again. Give each of your layers a get_config, and name in "
                f"custom_objects the classes and functions that they use. Keras says: {str(error)[-600:]}"
            ) from error


@contextmanager
def _by_name(value: Any) -> Iterator[Objects]:
    """Find the classes and functions within an object that are not Keras's.

    Keras saves their names, so meanwhile each has its own.
    It would take two closures of one factory for the same, and save a lambda as bytecode, without its globals.
    """
    found = dict.fromkeys(each if isfunction(each) else type(each) for each in _within(value, set()))
    with _renaming:
        objects, names = Objects(), {each: each.__name__ for each in found if not each.__module__.startswith("keras.")}
        try:
            for each, name in names.items():
                if name == "<lambda>" or keras.saving.get_registered_name(each) in objects:
                    each.__name__ = f"{name.strip('<>')}_{len(objects)}"
                objects[keras.saving.get_registered_name(each)] = each
            yield objects
        finally:
            for each, name in names.items():
                if each.__name__ != name:
                    each.__name__ = name


def _mentioned(objects: Objects, config: str) -> Objects:
    return {name: each for name, each in objects.items() if json.dumps(name) in config}


def _within(value: Any, seen: set[int]) -> Iterator[Any]:
    """Walk an object for functions, and for whatever Keras saves by its config."""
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
