"""The fitted model as a Spark transformer, which predicts inside Spark's tasks a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from daybreak.export.scorer import BATCH_ITEMS, BATCH_ROWS
from daybreak.imports import hide_gpus
from daybreak.spark_ml.columns import Column
from daybreak.spark_ml.packing import Packed, pack
from daybreak.spark_ml.params import ParameterError, Spec
from daybreak.spark_ml.saving import Saveable
from daybreak.spark_ml.shapes import declared_inputs, fit_features, in_label_order, packed_inputs
from daybreak.storage.artifacts import unique_name

_CONVERT_FIRST = "Convert it first, in a UDF: as in Horovod, transform does not apply transformation_fn."


class KerasModel(Saveable, Model):
    """Adds `<label>__output` for each label. Other columns never leave the JVM, so they stay as they are."""

    SPECS = {  # noqa: RUF012 - the base class declares it
        "model": Spec("The Keras model."),
        "history": Spec("Each metric's value after each epoch."),
        "feature_columns": Spec("One for each input of the model."),
        "label_columns": Spec("One for each output of the model.", None, ("LabelColoumns",)),
        "output_kinds": Spec("scalar, array or vector, for each output. By default by its shape."),
        "outputCols": Spec("By default <label>__output."),
        "custom_objects": Spec("Classes and functions, by name, that loading the model needs.", {}),
        "run_id": Spec("Of the fit that made it."),
        "_floatx": Spec("Keras's float type for predictions. By default the driver's."),
        "_metadata": Spec("The columns' types are read from the DataFrame.", ignored_unless=()),
    }

    def _transform(self, dataset: DataFrame) -> DataFrame:
        values = self._values()
        model, labels, names = values["model"], values["label_columns"], self.getOutputCols()
        if not values["feature_columns"] or not labels or len(names) != len(labels):
            raise ParameterError("Give feature_columns, label_columns, and if any outputCols then one for each label.")
        if taken := [name for name in names if name in dataset.columns]:
            raise ParameterError(f"The DataFrame already has {taken[0]!r}. Drop it, or call setOutputCols.")
        packed = pack(model, values["custom_objects"])
        columns = [Column.of(dataset, name, f"x{at}") for at, name in enumerate(values["feature_columns"])]
        for column, declared in zip(columns, declared_inputs(model, values["feature_columns"]), strict=True):
            if declared is not None:
                column.require_type(declared.dtype, column.is_text, _CONVERT_FIRST)
        predictor = BatchPredictor(unique_name(), packed, columns, labels, values["_floatx"] or keras.config.floatx())
        outputs = predictor.column(sql.struct(*(part for column in columns for part in column.flat())))
        kinds = values["output_kinds"] or _kinds(model, labels)
        return dataset.withColumns({name: _shaped(outputs[f"y{at}"], kinds[at]) for at, name in enumerate(names)})

    def getOutputCols(self) -> list[str]:  # noqa: N802 - Spark's name
        return list(self.getOrDefault("outputCols") or (f"{name}__output" for name in self.getLabelColumns() or ()))


def _kinds(model: keras.Model, labels: Sequence[str]) -> list[str]:
    """Infer the outputs' types, for a model that no estimator has fitted."""
    if not (outputs := getattr(model, "outputs", None)):
        return ["vector"] * len(labels)
    outputs = in_label_order(model.output if isinstance(model, keras.Function) else outputs, labels)
    return ["scalar" if set(output.shape[1:]) <= {1} else "vector" for output in outputs]


def _shaped(numbers: SparkColumn, kind: str) -> SparkColumn:
    if kind == "vector":
        return sql.when(numbers.isNotNull(), array_to_vector(numbers))
    return numbers[0] if kind == "scalar" else numbers


@dataclass(frozen=True)
class BatchPredictor:
    name: str
    """By it a worker knows a model that it has loaded."""
    packed: Packed = field(compare=False)
    columns: Sequence[Column] = field(compare=False)
    labels: Sequence[str] = field(compare=False)
    floatx: str = field(compare=False)

    def column(self, flat: SparkColumn) -> SparkColumn:
        """Make a struct column, with each output's numbers under y0, y1 and so on."""

        def predict(rows: pa.Array) -> pa.Array:
            return self._predict(pa.Table.from_struct_array(rows))

        fields = ", ".join(f"y{at}: array<double>" for at in range(len(self.labels)))
        return sql.arrow_udf(predict, f"struct<{fields}>")(flat)  # type: ignore[attr-defined,no-any-return]

    def _predict(self, rows: pa.Table) -> pa.Array:
        """Predict a batch. A row with a null among its features has no outputs."""
        is_missing = np.any([column.missing(rows) for column in self.columns], axis=0)
        places = pa.array(np.cumsum(~is_missing) - 1, mask=is_missing)
        outputs = (lists.take(places) for lists in self._outputs(rows.filter(~is_missing)))
        return pa.StructArray.from_arrays(list(outputs), [f"y{at}" for at in range(len(self.labels))])

    def _outputs(self, rows: pa.Table) -> list[pa.Array]:
        if not len(rows):
            return [pa.array([], pa.list_(pa.float64()))] * len(self.labels)
        hide_gpus()
        with tf.device("/CPU:0"):
            model, batches = _loaded(self), []
            columns = fit_features(model, self.columns, {each.name: each.values(rows[:1]) for each in self.columns})
            for column in columns:
                column.require_size(rows)
            size = min(BATCH_ROWS, max(1, BATCH_ITEMS // sum(column.size for column in columns)))
            for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
                inputs = packed_inputs(model, columns, [tf.constant(column.array(batch)) for column in columns])
                batches.append(in_label_order(model.predict_on_batch(inputs), self.labels))
        matrices = (
            np.concatenate(parts, dtype=np.float64).reshape(len(rows), -1) for parts in zip(*batches, strict=True)
        )
        return [
            pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * each.shape[1], each.ravel())
            for each in matrices
        ]


@lru_cache(maxsize=2)
def _loaded(predictor: BatchPredictor) -> keras.Model:
    keras.config.set_floatx(predictor.floatx)
    return predictor.packed.unpack()
