"""Match columns to a model's inputs and outputs, on a few rows and before any rank starts."""

from collections.abc import Sequence
from typing import Any

import keras
import pyarrow as pa
import tensorflow as tf
from pyspark.sql import DataFrame

from daybreak.record import Record
from daybreak.spark_ml.columns import Column
from daybreak.spark_ml.params import EstimatorSettings, ParameterError

SAMPLE_ROWS = 8


class Columns(Record):
    features: tuple[Column, ...]
    labels: tuple[Column, ...]
    weight: Column | None
    output_kinds: tuple[str, ...]
    """That of its label; or a vector, where several numbers predict one."""
    has_named_outputs: bool

    @property
    def all(self) -> list[Column]:
        return [*self.features, *self.labels, *filter(None, [self.weight])]


def declared_inputs(model: keras.Model, names: Sequence[str]) -> list[keras.KerasTensor | None]:
    """Find the model's input for each column. A subclass of Model declares none."""
    if not (inputs := getattr(model, "inputs", None)):
        return [None] * len(names)
    if len(inputs) != len(names):
        raise ParameterError(f"The model has {len(inputs)} inputs, and the feature columns are {list(names)}.")
    return [model.input[name] for name in names] if _is_by_name(model, names) else list(inputs)


def packed_inputs(model: keras.Model, columns: Sequence[Column], arrays: Sequence[Any]) -> Any:
    names = [column.name for column in columns]
    if not getattr(model, "inputs", None) or isinstance(model, keras.Sequential):
        return arrays[0] if len(arrays) == 1 else list(arrays)
    if _is_by_name(model, names):
        return dict(zip(names, arrays, strict=True))
    return keras.tree.pack_sequence_as(model.input, list(arrays))


def in_label_order(outputs: Any, names: Sequence[str]) -> list[Any]:
    if _are_named(outputs, names):
        return [outputs[name] for name in names]
    if len(flat := keras.tree.flatten(outputs)) != len(names):
        raise ParameterError(f"The model has {len(flat)} outputs, and the label columns are {list(names)}.")
    return list(flat)


def packed_labels(outputs: Any, names: Sequence[str], arrays: Sequence[Any]) -> Any:
    """Arrange the labels in the structure of the outputs."""
    if _are_named(outputs, names):
        return dict(zip(names, arrays, strict=True))
    return keras.tree.pack_sequence_as(outputs, list(arrays))


def fit_features(model: keras.Model, columns: Sequence[Column], rows: pa.Table) -> tuple[Column, ...]:
    inputs = declared_inputs(model, [column.name for column in columns])
    return tuple(
        column.taking(None, _natural_type(column), rows)
        if declared is None
        else column.taking(declared.shape[1:], declared.dtype, rows)
        for column, declared in zip(columns, inputs, strict=True)
    )


def fit_columns(
    frame: DataFrame, model: keras.Model, settings: EstimatorSettings, loss: Any
) -> tuple[Columns, pa.Table]:
    """Match the columns to the model, which is built if it was not. Returns the rows that it looked at too."""
    features = [Column.of(frame, name, f"x{at}") for at, name in enumerate(settings.feature_cols)]
    labels = [Column.of(frame, name, f"y{at}") for at, name in enumerate(settings.label_cols)]
    weights = [Column.of(frame, name, "w") for name in filter(None, [settings.sample_weight_col])]
    declared_inputs(model, settings.feature_cols)
    rows = _sample(frame, [*features, *labels, *weights])
    fitted = fit_features(model, features, rows)
    outputs = in_label_order(tried := _try_on(model, fitted, rows), settings.label_cols)
    shapes = settings.label_shapes or _label_shapes(loss, labels, outputs, rows)
    if len(shapes) != len(labels):
        raise ParameterError(f"label_shapes has {len(shapes)} shapes, and label_cols is {list(settings.label_cols)}.")
    labels = [label.taking(shape[1:], keras.config.floatx(), rows) for label, shape in zip(labels, shapes, strict=True)]
    weight = weights[0].taking((), keras.config.floatx(), rows) if weights else None
    kinds = tuple(
        "vector" if label.kind == "scalar" and output[0].shape.num_elements() > 1 else label.kind
        for label, output in zip(labels, outputs, strict=True)
    )
    shaped = {"output_kinds": kinds, "has_named_outputs": _are_named(tried, settings.label_cols)}
    return Columns(features=fitted, labels=tuple(labels), weight=weight, **shaped), rows


def _are_named(tensors: Any, names: Sequence[str]) -> bool:
    return isinstance(tensors, dict) and set(tensors) == set(names)


def _is_by_name(model: keras.Model, names: Sequence[str]) -> bool:
    return isinstance(model, keras.Function) and _are_named(model.input, names)


def _natural_type(column: Column) -> str:
    return str({"string": "string", "bigint": "int64"}.get(column.item, keras.config.floatx()))


def _sample(frame: DataFrame, columns: Sequence[Column]) -> pa.Table:
    rows = frame.select(*(part for column in columns for part in column.flat())).limit(SAMPLE_ROWS).toArrow()
    if not len(rows):
        raise ParameterError("The DataFrame has no rows to train on.")
    for column in columns:
        column.require_present(rows)
    return rows


def _try_on(model: keras.Model, columns: Sequence[Column], rows: pa.Table) -> Any:
    arrays = [tf.constant(column.array(rows)) for column in columns]
    try:
        return model(packed_inputs(model, columns, arrays), training=False)
    except Exception as error:
        shapes = ", ".join(f"{column.name!r} as {column.shape}" for column in columns)
        raise ParameterError(f"The model does not take the columns {shapes}: {error}") from error


def _label_shapes(loss: Any, labels: Sequence[Column], outputs: Sequence[Any], rows: pa.Table) -> list[Any]:
    """Give the labels' shapes: those of the outputs or, for a sparse loss, those without their last axis."""
    is_sparse = any("sparse" in str(getattr(each, "name", each)).lower() for each in keras.tree.flatten(loss))
    shapes = [tuple(output.shape) for output in outputs]
    return [
        shape[:-1] if is_sparse and label.sizes(rows)[0] * shape[-1] == output[0].shape.num_elements() > 1 else shape
        for label, output, shape in zip(labels, outputs, shapes, strict=True)
    ]
