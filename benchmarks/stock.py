"""The stock recipe, from a raw file to a validated model: Spark's CSV reader and joins, Petastorm, plain Keras."""

import time
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as sql
from sklearn.metrics import roc_auc_score

from benchmarks.rivals import BATCH, keras_model
from benchmarks.workloads import IDS, NUMBERS
from daybreak.features.examples import ExampleFile
from daybreak.loading.petastorm_reader import read_with_petastorm
from daybreak.loading.readers import row_groups
from daybreak.storage.uris import locate

TIMED_STEPS = 30


def convert(spark: SparkSession, folder: Path) -> None:
    schema = ", ".join([f"{name} int" for name in ("click", *NUMBERS)] + [f"{name} string" for name in IDS])
    spark.read.csv(str(folder / "logs"), schema, sep="\t").write.parquet(str(folder / "stock/clean"))


def encode(spark: SparkSession, folder: Path) -> None:
    """A count of all values, and a broadcast join for each column."""
    rows = spark.read.parquet(str(folder / "stock/clean"))
    counts = rows.select(sql.posexplode(sql.array(*IDS))).dropna().groupBy("pos", "col").count().where("count >= 2")
    order = Window.partitionBy("pos").orderBy(sql.desc("count"))
    counts.withColumn("id", sql.row_number().over(order)).write.partitionBy("pos").parquet(str(folder / "stock/ids"))
    for index, name in enumerate(IDS):
        ids = spark.read.parquet(str(folder / f"stock/ids/pos={index}")).select(sql.col("col").alias(name), "id")
        rows = rows.join(sql.broadcast(ids), name, "left").drop(name).withColumnRenamed("id", name)
    rows = rows.fillna(0).withColumns({name: sql.log1p(name).cast("float") for name in NUMBERS})
    rows.write.parquet(str(folder / "stock/encoded"))


def batches(folder: Path):
    """Petastorm runs through Daybreak's adapter, as it cannot be imported without one."""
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


class Model:
    """Each method does a part of its rows, and returns the seconds that the rest would take."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "stock"

    def train(self, rows: int) -> float:
        sizes = (pq.read_table(self._folder / f"ids/pos={at}", columns=["id"]).num_rows + 1 for at in range(len(IDS)))
        self._model, self._batches = keras_model(list(sizes), with_tables=True), batches(self._folder / "encoded")
        return self._rest(self._model.train_on_batch, rows)

    def validate(self, rows: int) -> float:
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
