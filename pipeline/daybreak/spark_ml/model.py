"""The fitted model, as a Spark transformer."""

from collections.abc import Sequence

import keras
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from daybreak.spark_ml.columns import Column
from daybreak.spark_ml.packing import pack
from daybreak.spark_ml.params import ParameterError, Spec
from daybreak.spark_ml.predicting import BatchPredictor
from daybreak.spark_ml.saving import Saveable
from daybreak.spark_ml.shapes import declared_inputs, in_label_order
from daybreak.storage.artifacts import unique_name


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
        declared_inputs(model, values["feature_columns"])
        predictor = BatchPredictor(unique_name(), packed, columns, labels, keras.config.floatx())
        outputs = predictor.column(sql.struct(*(part for column in columns for part in column.flat())))
        kinds = values["output_kinds"] or _kinds(model, labels)
        return dataset.withColumns({name: _shaped(outputs[f"y{at}"], kinds[at]) for at, name in enumerate(names)})

    def getOutputCols(self) -> list[str]:  # noqa: N802 - Spark's name
        return list(self.getOrDefault("outputCols") or (f"{name}__output" for name in self.getLabelColumns() or ()))


def _kinds(model: keras.Model, labels: Sequence[str]) -> list[str]:
    """For a model that no estimator has fitted."""
    if not (outputs := getattr(model, "outputs", None)):
        return ["vector"] * len(labels)
    outputs = in_label_order(model.output if isinstance(model, keras.Function) else outputs, labels)
    return ["scalar" if set(output.shape[1:]) <= {1} else "vector" for output in outputs]


def _shaped(numbers: SparkColumn, kind: str) -> SparkColumn:
    if kind == "vector":
        return sql.when(numbers.isNotNull(), array_to_vector(numbers))
    return numbers[0] if kind == "scalar" else numbers
