"""A Keras model's predictions inside Spark's tasks, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
from pyspark.sql import Column as SparkColumn
from pyspark.sql import functions as sql

from daybreak.spark_ml.columns import Column
from daybreak.spark_ml.packing import Packed
from daybreak.spark_ml.shapes import fit_features, in_label_order, packed_inputs
from daybreak.validation.scorer import BATCH_ITEMS, BATCH_ROWS


@dataclass(frozen=True)
class BatchPredictor:
    name: str
    """By it a worker knows a model that it has loaded."""
    packed: Packed = field(compare=False)
    columns: Sequence[Column] = field(compare=False)
    labels: Sequence[str] = field(compare=False)
    floatx: str = field(compare=False)

    def column(self, flat: SparkColumn) -> SparkColumn:
        """A struct, with each output's numbers under y0, y1 and so on."""

        def predict(rows: pa.Array) -> pa.Array:
            return self._predict(pa.Table.from_struct_array(rows))

        fields = ", ".join(f"y{at}: array<double>" for at in range(len(self.labels)))
        return sql.arrow_udf(predict, f"struct<{fields}>")(flat)  # type: ignore[attr-defined,no-any-return]

    def _predict(self, rows: pa.Table) -> pa.Array:
        """A row with a null among its features has no outputs."""
        is_missing = np.any([column.missing(rows) for column in self.columns], axis=0)
        places = pa.array(np.cumsum(~is_missing) - 1, mask=is_missing)
        outputs = (lists.take(places) for lists in self._outputs(rows.filter(~is_missing)))
        return pa.StructArray.from_arrays(list(outputs), [f"y{at}" for at in range(len(self.labels))])

    def _outputs(self, rows: pa.Table) -> list[pa.Array]:
        if not len(rows):
            return [pa.array([], pa.list_(pa.float64()))] * len(self.labels)
        with tf.device("/CPU:0"):
            model, batches = _loaded(self), []
            columns = fit_features(model, self.columns, rows)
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
