"""The stock recipe, from a raw file to a validated model: Spark's CSV reader and joins, Petastorm, plain Keras.

benchmarks.day runs it as: python -m benchmarks.stock FOLDER ROWS STEP...
"""

import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as sql

from benchmarks.rivals import BATCH, WIDTH
from benchmarks.workloads import DERIVE, FILTER, HOLDOUT, IDS, NUMBERS, SIDE_TABLES

TIMED_STEPS = 30


def read_logs(spark: SparkSession, folder: Path) -> DataFrame:
    schema = ", ".join([f"{name} int" for name in ("click", *NUMBERS)] + [f"{name} string" for name in IDS])
    return spark.read.csv(str(folder / "logs"), schema, sep="\t")


def convert(spark: SparkSession, folder: Path) -> None:
    read_logs(spark, folder).write.parquet(str(folder / "stock/clean"), "overwrite")


def convert_with_sql(spark: SparkSession, folder: Path, variant: str) -> None:
    """One query from the logs to Parquet. When a `derive` changes, it is run again."""
    rows = read_logs(spark, folder)
    for key, (category, number) in SIDE_TABLES.items():
        side = spark.read.csv(
            str(folder / f"{key}.csv"), f"{key} string, {category} string, {number} double", header=True
        )
        rows = rows.join(sql.broadcast(side), key, "left")
    rows = rows.withColumns({name: sql.expr(text) for name, text in DERIVE[variant].items()})
    rows.where(FILTER).write.parquet(str(folder / "stock/shaped"), "overwrite")


def encode(spark: SparkSession, folder: Path) -> None:
    """A count of all values, and a broadcast join for each column."""
    rows = spark.read.parquet(str(folder / "stock/clean"))
    counts = rows.select(sql.posexplode(sql.array(*IDS))).dropna().groupBy("pos", "col").count().where("count >= 2")
    order = Window.partitionBy("pos").orderBy(sql.desc("count"))
    counts.withColumn("id", sql.row_number().over(order)).write.parquet(str(folder / "stock/ids"), "overwrite", "pos")
    for index, name in enumerate(IDS):
        ids = spark.read.parquet(str(folder / f"stock/ids/pos={index}")).select(sql.col("col").alias(name), "id")
        rows = rows.join(sql.broadcast(ids), name, "left").drop(name).withColumnRenamed("id", name)
    rows = rows.fillna(0).withColumns({name: sql.log1p(name).cast("float") for name in NUMBERS})
    rows.write.parquet(str(folder / "stock/encoded"), "overwrite")


def batches(folder: Path):
    """Petastorm runs through Daybreak's adapter, as it cannot be imported without one."""
    from daybreak.features.examples import ExampleFile  # the steps before training do not pay for these imports
    from daybreak.loading.petastorm_reader import read_with_petastorm
    from daybreak.loading.readers import row_groups
    from daybreak.storage.uris import locate

    footers = {file.name: pq.read_metadata(file) for file in folder.glob("*.parquet")}
    files = [
        ExampleFile(path=name, group_rows=[footer.row_group(at).num_rows for at in range(footer.num_row_groups)])
        for name, footer in footers.items()
    ]
    for table in read_with_petastorm(row_groups(locate(folder), files)):
        for rows in (table[start : start + BATCH] for start in range(0, len(table) - BATCH + 1, BATCH)):
            yield (
                tuple(np.column_stack([rows[name] for name in names]) for names in (NUMBERS, IDS)),
                np.asarray(rows["click"]),
            )


def keras_model(table_rows: list[int]):
    import keras
    import keras_rs

    def mlp(*widths: int) -> keras.Sequential:
        return keras.Sequential(
            [*(keras.layers.Dense(each, "relu") for each in widths[:-1]), keras.layers.Dense(widths[-1])]
        )

    numbers, ids = keras.Input((13,)), keras.Input((26,), dtype="int32")
    summary = mlp(64, WIDTH)(numbers)
    vectors = [keras.layers.Embedding(rows, WIDTH)(ids[:, index]) for index, rows in enumerate(table_rows)]
    pairs = keras_rs.layers.DotInteraction()([summary, *vectors])
    model = keras.Model([numbers, ids], mlp(256, 128, 1)(keras.ops.concatenate([summary, pairs], 1)))
    model.compile(keras.optimizers.Adagrad(0.03), keras.losses.BinaryCrossentropy(from_logits=True))
    return model


class Model:
    """Each method does a part of its rows, and returns the seconds that the rest would take."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "stock"

    def train(self, rows: int) -> float:
        sizes = (pq.read_table(self._folder / f"ids/pos={at}", columns=["id"]).num_rows + 1 for at in range(len(IDS)))
        self._model, self._batches = keras_model(list(sizes)), batches(self._folder / "encoded")
        return self._rest(self._model.train_on_batch, rows)

    def validate(self, rows: int) -> float:
        from sklearn.metrics import roc_auc_score

        scored = []
        rest = self._rest(
            lambda inputs, labels: scored.append((labels, self._model.predict_on_batch(inputs)[:, 0])), rows
        )
        roc_auc_score(*np.concatenate(scored, axis=1))
        self._batches.close()
        return rest

    def _rest(self, step, rows: int) -> float:
        """The first step traces the graph."""
        step(*next(self._batches))
        steps, started = min(TIMED_STEPS, rows // BATCH - 1), time.monotonic()
        for batch in islice(self._batches, steps):
            step(*batch)
        return (time.monotonic() - started) / steps * (rows / BATCH - 1 - steps)


def main(folder: Path, rows: int, steps: list[str]) -> None:
    """Take the steps in a plain session. Each leaves a file with the seconds that its untimed part would take."""
    builder = SparkSession.builder.master("local[*]")
    spark = builder.config(map={"spark.driver.memory": "4g", "spark.ui.enabled": False}).getOrCreate()
    spark.conf.set("spark.sql.shuffle.partitions", 2 * spark.sparkContext.defaultParallelism)
    model = Model(folder)
    work = {
        "convert": partial(convert, spark, folder),
        "encode": partial(encode, spark, folder),
        "train": partial(model.train, round(rows * (1 - HOLDOUT))),
        "validate": partial(model.validate, round(rows * HOLDOUT)),
    } | {variant: partial(convert_with_sql, spark, folder, variant) for variant in DERIVE}
    for step in steps:
        untimed = work[step]() or 0
        (folder / f"stock/{step}.done").write_text(str(untimed))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
