"""KerasModel.transform against predicting row by row, as Horovod's does: python -m benchmarks.transform"""

import time
from collections.abc import Iterable, Iterator
from functools import partial

import keras
import numpy as np
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as sql

from daybreak.config.operations import SparkConfig
from daybreak.spark import Cluster
from daybreak.spark_ml import KerasModel
from daybreak.spark_ml.packing import Packed, pack

ROWS, SLOW_ROWS, FEATURES = 2_000_000, 60_000, 32


def each_row(packed: Packed, rows: Iterable[Row]) -> Iterator[tuple[object, ...]]:
    model = packed.unpack()
    return ((*row, float(model.predict_on_batch(np.array([row["x"].toArray()]))[0, 0])) for row in rows)


def rows_per_second(add_output, frame: DataFrame) -> float:
    """Once the rows are in memory, and the workers have imported TensorFlow."""
    add_output(frame.sample(0.001)).agg(sql.sum("y__output")).collect()
    count, started = frame.cache().count(), time.monotonic()
    add_output(frame).agg(sql.sum("y__output")).collect()
    return count / (time.monotonic() - started)


def main() -> None:
    model = keras.Sequential([keras.Input((FEATURES,)), *(keras.layers.Dense(width, "relu") for width in (64, 32, 1))])
    with Cluster(SparkConfig(master="local[2]")) as cluster:
        spark = cluster.session
        features = array_to_vector(sql.array(*(sql.randn(at) for at in range(FEATURES))))
        large, small = (spark.range(rows, numPartitions=2).withColumn("x", features) for rows in (ROWS, SLOW_ROWS))
        schema = small.withColumn("y__output", sql.lit(0.0)).schema
        ours = rows_per_second(KerasModel(model=model, feature_columns=["x"], label_columns=["y"]).transform, large)
        theirs = rows_per_second(
            lambda frame: frame.rdd.mapPartitions(partial(each_row, pack(model, {}))).toDF(schema), small
        )
    print(f"transform: {ours:,.0f} rows/s; row by row: {theirs:,.0f} rows/s; {ours / theirs:.0f} times as fast")


if __name__ == "__main__":
    main()
