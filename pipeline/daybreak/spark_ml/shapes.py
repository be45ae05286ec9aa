"""Match columns to a model's inputs and outputs, on a few rows and before any rank starts."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from pyspark.sql import DataFrame

from daybreak.record import Record
from daybreak.spark_ml.columns import Column, Sample, Transformation, holds_text, transformed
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


def fit_features(model: keras.Model, columns: Sequence[Column], sample: Sample) -> tuple[Column, ...]:
    inputs = declared_inputs(model, [column.name for column in columns])
    return tuple(
        column.taking(None, _natural_type(column, sample), sample)
        if declared is None
        else column.taking(declared.shape[1:], declared.dtype, sample)
        for column, declared in zip(columns, inputs, strict=True)
    )


def fit_columns(
    frame: DataFrame, model: keras.Model, settings: EstimatorSettings, loss: Any, function: Transformation | None
) -> tuple[Columns, Sample]:
    """Match the columns, after transformation_fn, to the model. Returns the rows that it looked at too."""
    names = {f"x{at}": name for at, name in enumerate(settings.feature_cols)}
    names |= {f"y{at}": name for at, name in enumerate(settings.label_cols)}
    names |= {"w": settings.sample_weight_col} if settings.sample_weight_col else {}
    columns = [Column.of(frame, name, key, function is not None) for key, name in names.items()]
    declared_inputs(model, settings.feature_cols)
    rows = frame.select(*(part for column in columns for part in column.flat())).limit(SAMPLE_ROWS).toArrow()
    if not len(rows):
        raise ParameterError("The DataFrame has no rows to train on.")
    for column in () if function else columns:
        column.require_present(rows)
    sample: Sample = {column.name: column.values(rows) for column in columns}
    try:
        sample = transformed(columns, rows, function) if function else sample
    except ParameterError:
        raise
    except Exception as error:
        with suppress(ParameterError):  # it may need what only the ranks have, such as backend_env or hvd.rank()
            return _matched(model, columns, sample, settings, loss), sample
        raise ParameterError(f"transformation_fn fails on one of the first rows, on the driver: {error!r}") from error
    return _matched(model, columns, sample, settings, loss), sample


def _matched(
    model: keras.Model, columns: Sequence[Column], sample: Sample, settings: EstimatorSettings, loss: Any
) -> Columns:
    """Give each column its shape and type. The model is built if it was not."""
    features, labels, weights = ([column for column in columns if column.key[0] == role] for role in "xyw")
    fitted = fit_features(model, features, sample)
    outputs = in_label_order(tried := _try_on(model, fitted, sample), settings.label_cols)
    shapes = settings.label_shapes or _label_shapes(loss, labels, outputs, sample)
    if len(shapes) != len(labels):
        raise ParameterError(f"label_shapes has {len(shapes)} shapes, and label_cols is {list(settings.label_cols)}.")
    floatx = keras.config.floatx()
    labels = [label.taking(shape[1:], floatx, sample) for label, shape in zip(labels, shapes, strict=True)]
    weight = weights[0].taking((), floatx, sample) if weights else None
    kinds = tuple(
        "vector" if label.kind == "scalar" and output[0].shape.num_elements() > 1 else label.kind
        for label, output in zip(labels, outputs, strict=True)
    )
    shaped = {"output_kinds": kinds, "has_named_outputs": _are_named(tried, settings.label_cols)}
    return Columns(features=fitted, labels=tuple(labels), weight=weight, **shaped)


def _are_named(tensors: Any, names: Sequence[str]) -> bool:
    return isinstance(tensors, dict) and set(tensors) == set(names)


def _is_by_name(model: keras.Model, names: Sequence[str]) -> bool:
    return isinstance(model, keras.Function) and _are_named(model.input, names)


def _natural_type(column: Column, sample: Sample) -> str:
    if holds_text(first := sample[column.name][0]):
        return "string"
    return "int64" if column.item == "bigint" and np.asarray(first).dtype.kind == "i" else str(keras.config.floatx())


def _try_on(model: keras.Model, columns: Sequence[Column], sample: Sample) -> Any:
    arrays = [tf.constant(column.stacked(sample[column.name])) for column in columns]
    try:
        return model(packed_inputs(model, columns, arrays), training=False)
    except Exception as error:
        shapes = ", ".join(f"{column.name!r} as {column.shape}" for column in columns)
        raise ParameterError(f"The model does not take the columns {shapes}: {error}") from error


def _label_shapes(loss: Any, labels: Sequence[Column], outputs: Sequence[Any], sample: Sample) -> list[Any]:
    """Give the labels' shapes: those of the outputs or, for a sparse loss, those without their last axis."""
    is_sparse = any("sparse" in str(getattr(each, "name", each)).lower() for each in keras.tree.flatten(loss))
    shapes = [tuple(output.shape) for output in outputs]
    sizes = [np.asarray(sample[label.name][0]).size for label in labels]
    return [
        shape[:-1] if is_sparse and size * shape[-1] == output[0].shape.num_elements() > 1 else shape
        for size, output, shape in zip(sizes, outputs, shapes, strict=True)
    ]
