"""A fitted network as a TensorFlow graph, which predicts without the Python that it was written in."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from daybreak.spark_ml.params import ParameterError

_FILE = "saved_model.zip"


def traced(model: keras.Model) -> keras.Model:
    """Make a model with the same inputs and predictions, whose only layer is the graph of this one."""
    if not getattr(model, "inputs", None):
        raise ParameterError("it declares no keras.Input")
    declared = model.input if isinstance(model, keras.Function) else model.inputs[0]
    inputs = keras.tree.map_structure(lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), declared)
    outputs = model(inputs)
    specs = [(list(each.shape), each.dtype) for each in keras.tree.flatten(outputs)]
    layer = TracedNetwork(specs, _exported(model, inputs))
    return keras.Model(inputs, keras.tree.pack_sequence_as(outputs, layer(keras.tree.flatten(inputs))))


def _exported(model: keras.Model, inputs: Any) -> bytes:
    def predict(tensors: Sequence[tf.Tensor]) -> Any:
        return keras.tree.flatten(model(keras.tree.pack_sequence_as(inputs, tensors), training=False))

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("predict", predict, [[tf.TensorSpec(x.shape, x.dtype) for x in keras.tree.flatten(inputs)]])
    with tempfile.TemporaryDirectory(prefix="daybreak-keras-") as scratch:
        archive.write_out(folder := f"{scratch}/model", verbose=False)
        if b"PyFunc" in Path(folder, "saved_model.pb").read_bytes():
            raise ParameterError("its graph calls Python, through tf.py_function or tf.numpy_function")
        return Path(shutil.make_archive(folder, "zip", folder)).read_bytes()


class TracedNetwork(keras.layers.Layer):  # type: ignore[misc]
    """Calls a SavedModel, which it carries inside the .keras file. Saved stages name this class by its path.

    It is not registered with Keras, or any file could have its graph run by a `load_model` in safe mode.
    """

    def __init__(self, specs: Sequence[tuple[Sequence[int | None], str]], data: bytes = b"", **options: Any) -> None:
        """Take each output's shape and type, and the zipped SavedModel unless `load_assets` is to bring it."""
        super().__init__(**options, autocast=False)
        self._specs, self.supports_jit = specs, False
        if data:
            self._open(data)

    def call(self, inputs: Sequence[tf.Tensor]) -> Any:
        return self._graph.predict(list(inputs))

    def compute_output_spec(self, inputs: Any) -> list[keras.KerasTensor]:
        return [keras.KerasTensor(tuple(shape), dtype) for shape, dtype in self._specs]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "specs": self._specs}

    def save_assets(self, folder: str) -> None:
        Path(folder, _FILE).write_bytes(self._data)

    def load_assets(self, folder: str) -> None:
        self._open(Path(folder, _FILE).read_bytes())

    def _open(self, data: bytes) -> None:
        with tempfile.TemporaryDirectory(prefix="daybreak-keras-") as scratch:
            zipfile.ZipFile(io.BytesIO(data)).extractall(scratch)
            self._data, self._graph = data, tf.saved_model.load(scratch)
