"""Save and load a stage: Spark's usual metadata, and the .keras file in pieces of Parquet.

Spark writes both, so they go wherever a Pipeline's other stages can.
"""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter

from daybreak.errors import PermanentError
from daybreak.spark_ml.packing import Packed, described, pack
from daybreak.spark_ml.params import Declared, ParameterError, plain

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
        """Prepare the stage for saving. What cannot be saved is refused here, before an earlier copy is overwritten."""
        super().__init__()
        values = {param.name: value for param, value in stage._paramMap.items()}
        model = values.pop("model", None)
        self._stage, self._values = stage, {name: encode(value, name) for name, value in values.items()}
        self._packed = None if model is None else pack(model, values.get("custom_objects") or {})
        if self._packed:
            self._values["model"] = encode(self._packed.objects, "model")

    def saveImpl(self, path: str) -> None:  # noqa: N802 - Spark's name
        spark, kind = self.sparkSession, type(self._stage)
        if self._packed:
            data = self._packed.data
            pieces = [(at, data[at : at + PIECE_BYTES]) for at in range(0, len(data), PIECE_BYTES)]
            spark.createDataFrame(pieces, "start long, piece binary").write.parquet(f"{path}/keras")
        module = __package__ if kind.__module__.startswith(f"{__package__}.") else kind.__module__
        extra = {"class": f"{module}.{kind.__name__}", "format_version": FORMAT_VERSION}
        DefaultParamsWriter.saveMetadata(self._stage, path, spark, extra, self._values)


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
        values = {name: decode(value) for name, value in metadata["paramMap"].items()}
        if "model" in values:
            pieces = sorted(self.sparkSession.read.parquet(f"{path}/keras").collect())
            values["model"] = Packed(b"".join(piece for _, piece in pieces), values["model"]).unpack()
        return self._kind()._resetUid(metadata["uid"]).setParams(**values)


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
    """Recover the arguments that a callback was made with.

    Callbacks have no config, but most keep each argument as an attribute.
    """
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
