"""Rows, models and functions that Spark's workers and the ranks can import."""

import keras
import numpy as np
from keras import layers, ops
from pyspark.ml.linalg import Vectors

from daybreak.spark_ml import KerasEstimator

SCHEMA = "id long, x array<float>, code long, clicked int, amount double, kind int, weight double, held boolean"


def arrays(rows=1203):
    random = np.random.default_rng(0)
    x, code = random.normal(size=(rows, 4)).astype(np.float32), random.integers(6, size=rows)
    return {
        "id": 2**63 - 1 - np.arange(rows),
        "x": x,
        "code": code,
        "clicked": (x[:, 0] - x[:, 1] + code % 2 + random.logistic(size=rows) / 2 > 0).astype(int),
        "amount": x[:, 2] * 2 + np.abs(x[:, 3]) + random.normal(0, 0.3, rows),
        "kind": x[:, :3].argmax(1),
        "weight": random.uniform(0.5, 2, rows),
        "held": np.arange(rows) % 4 == 0,
    }


def frame_of(spark):
    """`vector` is x's positive part, dense in some rows and sparse in others."""
    data = arrays()
    frame = spark.createDataFrame(zip(*(values.tolist() for values in data.values()), strict=True), SCHEMA)
    vectors = [
        Vectors.dense(x) if at % 2 else Vectors.sparse(4, np.flatnonzero(x), x[x > 0])
        for at, x in enumerate(np.maximum(data["x"], 0).astype(float))
    ]
    others = spark.createDataFrame(zip(data["id"].tolist(), vectors, strict=True), ["id", "vector"])
    return frame.join(others, "id").orderBy("id", ascending=False).coalesce(2).cache()


def small(outputs=1, activation=None):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((4,)), layers.Dense(16, "relu"), layers.Dense(outputs, activation)])


class Halved(layers.Layer):
    def call(self, values):
        return values / 2


def two_outputs():
    keras.utils.set_random_seed(0)
    x, positive, code = keras.Input((2, 2)), keras.Input((4,)), keras.Input((), dtype="int64")
    hidden = ops.concatenate([layers.Flatten()(x), Halved()(positive), layers.Embedding(6, 2)(code)], 1)
    hidden = layers.Dense(16, "relu")(hidden)
    return keras.Model(
        [x, positive, code], [layers.Dense(1, "sigmoid", name="click")(hidden), layers.Dense(1, name="sum")(hidden)]
    )


def squared_error(truth, predicted):
    return ops.mean(ops.square(truth - predicted), axis=-1)


def negated(row):
    return row | {"amount": -row["amount"]}


def estimator(store, **parameters):
    usual = {"feature_cols": ["x"], "label_cols": ["amount"], "loss": "mse", "optimizer": keras.optimizers.Adam(0.01)}
    quick = {"num_proc": 1, "random_seed": 1, "verbose": 0, "partitions_per_process": 1}
    return KerasEstimator(**usual | quick | {"store": store, "model": small()} | parameters)
