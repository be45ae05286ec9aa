"""Save and load a stage: Spark's usual metadata, and the .keras file in pieces of Parquet.

Spark writes both, so they go wherever a Pipeline's other stages can. Code is saved only as its import path. Where a
fitted network has code that other programs cannot import, its graph is saved too.
"""

import inspect
import pkgutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

import keras
from pyspark.ml import Model
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter

from daybreak.errors import PermanentError
from daybreak.spark_ml.callbacks import for_keras_3
from daybreak.spark_ml.packing import Objects, Packed, described, pack
from daybreak.spark_ml.params import Declared, Unloaded, plain
from daybreak.spark_ml.tracing import TracedNetwork, traced

FORMAT_VERSION = 1
PIECE_BYTES = 16 << 20


class Saveable(Declared, MLWritable, MLReadable[Any]):
    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)


class _Writer(MLWriter):
    def __init__(self, stage: Saveable) -> None:
        """Prepare the stage for saving. What Keras cannot save is refused here, before a copy is overwritten."""
        super().__init__()
        values = {param.name: value for param, value in stage._paramMap.items()}
        self._stage, self._files, self._traced_names = stage, dict[str, bytes](), list[str]()
        self._predicts_alone = False
        if (model := values.pop("model", None)) is not None:
            values["model"] = model if isinstance(model, Unloaded) else self._pack(model, values.get("custom_objects"))
        self._values = {name: encode(value) for name, value in values.items()}
        if paths := ", ".join(dict.fromkeys(_local_paths(list(self._values.values())))):
            outcome = "predicts without them" if self._predicts_alone else "must be given them again"
            warnings.warn(
                f"Only the names of {paths} are saved, and not their code. A loaded {type(stage).__name__} {outcome}. "
                "To keep them, define them at the top of a module that can be imported.",
                stacklevel=1,
            )

    def saveImpl(self, path: str) -> None:  # noqa: N802 - Spark's name
        spark, kind = self.sparkSession, type(self._stage)
        for folder, data in self._files.items():
            pieces = [(at, data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES)]
            spark.createDataFrame(pieces, "start long, piece binary").write.parquet(f"{path}/{folder}")
        module = __package__ if kind.__module__.startswith(f"{__package__}.") else kind.__module__
        extra = {"class": f"{module}.{kind.__name__}", "format_version": FORMAT_VERSION, "traced": self._traced_names}
        DefaultParamsWriter.saveMetadata(self._stage, path, spark, extra, self._values)

    def _pack(self, model: keras.Model, custom_objects: Objects | None) -> Objects:
        """Make the model's files, and return the classes and functions that they name."""
        packed = pack(model, custom_objects or {})
        self._files["keras"] = packed.data
        local = [name for name, each in packed.needs(packed.objects, False).items() if _is_local(_path(each))]
        self._predicts_alone = isinstance(self._stage, Model) and not local
        if isinstance(self._stage, Model) and local:
            try:
                self._files["traced"], self._traced_names = pack(traced(packed.unpack(False)), {}).data, local
                self._predicts_alone = True
            except Exception as error:
                warnings.warn(
                    f"The model's graph cannot be saved: {error!s:.300}. "
                    f"Load the stage in a keras.saving.custom_object_scope that has {local}.",
                    stacklevel=1,
                )
        return packed.objects


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[Saveable]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Any:
        metadata = DefaultParamsReader.loadMetadata(path, self.sparkSession)
        if "format_version" not in metadata or not metadata["class"].endswith(f".{self._kind.__name__}"):
            raise PermanentError(f"{path} has a {metadata['class']}, and not Daybreak's {self._kind.__name__}.")
        if metadata["format_version"] > FORMAT_VERSION:
            raise PermanentError(
                f"{path} has format version {metadata['format_version']}, and this Daybreak reads up to "
                f"{FORMAT_VERSION}. Upgrade Daybreak."
            )
        values = {name: self._value(name, path, metadata) for name in metadata["paramMap"]}
        return self._kind()._resetUid(metadata["uid"]).setParams(**values)

    def _value(self, name: str, path: str, metadata: dict[str, Any]) -> Any:
        """Restore a parameter. An estimator's whose code this program lacks must be set again before it fits."""
        saved = metadata["paramMap"][name]
        try:
            if name == "model" and "pairs" in saved:
                return self._model(path, saved, metadata.get("traced", []))
            return _objects(saved)[0] if name == "custom_objects" and saved else decode(saved)
        except _NotImportableError as error:
            if issubclass(self._kind, Model) and name == "model":
                raise
            warnings.warn(f"{name} is not loaded: {error} Set it again before fit.", stacklevel=1)
            return Unloaded(error.path)

    def _model(self, path: str, saved: Any, traced_names: list[str]) -> keras.Model:
        # A function of that name in this script may not be the one that was trained with, so the graph comes first.
        if not all(map(keras.saving.get_registered_object, traced_names)):
            return Packed(self._read(f"{path}/traced"), {"TracedNetwork": TracedNetwork}).unpack()
        found, errors = _objects(saved)
        packed = Packed(self._read(f"{path}/keras"), found)
        for error in packed.needs(errors, is_compiled=not issubclass(self._kind, Model)).values():
            raise error
        return packed.unpack(is_compiled=not packed.needs(errors))

    def _read(self, folder: str) -> bytes:
        return b"".join(piece for _, piece in sorted(self.sparkSession.read.parquet(folder).collect()))


class _NotImportableError(PermanentError):
    def __init__(self, path: str, cause: Exception) -> None:
        reason = "has no import path" if path.endswith(">") else f"cannot be imported: {cause}"
        super().__init__(f"The saved stage needs {path}, which {reason}.")
        self.path = path


_ATTRIBUTES = {"separator": "sep", "initial_value_threshold": "best"}
"""Where Keras's callbacks keep an argument under another name."""


def encode(value: Any) -> Any:
    value = plain(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"pairs": [encode(pair) for pair in value.items()]}
    if isinstance(value, keras.callbacks.Callback):
        callback = for_keras_3(value)
        if (arguments := _arguments(callback)) is not None:
            return {"callback": _path(type(callback)), "arguments": encode(arguments)}
    if hasattr(type(value), "get_config"):
        config, objects = described(value)
        return {"keras": config, "objects": encode(objects)}
    return {"import": _unfindable(*value.path.split(":", 1)) if isinstance(value, Unloaded) else _path(value)}


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return [decode(item) for item in value] if isinstance(value, list) else value
    if "pairs" in value:
        return dict(decode(value["pairs"]))
    if "keras" in value:
        found, errors = _objects(value["objects"])
        for error in errors.values():
            raise error
        return keras.saving.deserialize_keras_object(value["keras"], found, safe_mode=True)
    if "import" in value:
        return _imported(value["import"])
    if not (inspect.isclass(kind := _imported(value["callback"])) and issubclass(kind, keras.callbacks.Callback)):
        raise PermanentError(f"The saved stage names {value['callback']} as a callback, which it is not.")
    return kind(**decode(value["arguments"]))


def _objects(saved: Any) -> tuple[Objects, dict[str, _NotImportableError]]:
    """Find custom objects among those given to Keras, or by their paths. Returns the errors of the others too."""
    found, errors = {}, {}
    for name, each in saved["pairs"]:
        try:
            found[name] = keras.saving.get_registered_object(name) or decode(each)
        except _NotImportableError as error:
            errors[name] = error
    return found, errors


def _path(value: Any) -> str:
    """Give a value's import path."""
    module = getattr(value, "__module__", None) or type(value).__module__
    with suppress(_NotImportableError):
        if _imported(path := f"{module}:{getattr(value, '__qualname__', '<>')}") is value:
            return path
    return _unfindable(module, getattr(value, "__name__", type(value).__name__))


def _unfindable(module: str, name: str) -> str:
    """Name what has no import path, such as a lambda, a closure or a partial, so that no import finds it."""
    return f"{module}:<{name.strip('<>')}>"


def _is_local(path: str) -> bool:
    """Tell whether a path means nothing to other programs."""
    return path.startswith("__main__:") or path.endswith(">")


def _local_paths(saved: Any) -> Iterator[str]:
    if isinstance(saved, list):
        for item in saved:
            yield from _local_paths(item)
    elif isinstance(saved, dict):
        yield from filter(_is_local, (saved[key] for key in ("import", "callback") if key in saved))
        yield from _local_paths([saved.get(key) for key in ("pairs", "arguments", "objects")])


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise _NotImportableError(path, error) from error


def _arguments(callback: keras.callbacks.Callback) -> dict[str, Any] | None:
    """Recover the arguments that a callback was made with, or None if it has not kept them all.

    Callbacks have no config, but most keep each argument as an attribute.
    """
    kind, arguments = type(callback), {}
    if kind.__init__ is keras.callbacks.LambdaCallback.__init__:  # it takes any hook by name, such as on_batch_end
        return {name: value for name, value in vars(callback).items() if not name.startswith("_") and name != "params"}
    for name, declared in inspect.signature(kind).parameters.items():
        if attribute := next((each for each in (name, _ATTRIBUTES.get(name, name)) if hasattr(callback, each)), None):
            arguments[name] = getattr(callback, attribute)
        elif name == "profile_batch" and isinstance(callback, keras.callbacks.TensorBoard):
            arguments[name] = [callback._start_batch, callback._stop_batch]
        elif declared.kind not in (declared.VAR_KEYWORD, declared.VAR_POSITIONAL):
            return None
        elif not kind.__init__.__module__.startswith("keras."):
            warnings.warn(f"What {kind.__name__} takes as {declared} is not saved. Name its arguments.", stacklevel=1)
    return arguments
