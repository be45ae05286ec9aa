"""Convert and encode, beside the stock Spark recipe, in one warm session: python -m benchmarks.conversion [ROWS]"""

import sys
import tempfile
from datetime import date
from pathlib import Path

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as sql

from benchmarks.workloads import IDS, NUMBERS, Measure, measured, write_criteo_shaped
from daybreak.cluster import Cluster
from daybreak.config.root import Config, SparkConfig
from daybreak.flow.run import run_day


def stock_recipe(spark: SparkSession, folder: Path) -> None:
    """Spark's CSV reader to Parquet, a count of all values, and a broadcast join for each column."""
    schema = ", ".join([f"{name} int" for name in ("click", *NUMBERS)] + [f"{name} string" for name in IDS])
    spark.read.csv(str(folder / "logs"), schema, sep="\t").write.parquet(str(folder / "stock/clean"))
    rows = spark.read.parquet(str(folder / "stock/clean"))
    counts = rows.select(sql.posexplode(sql.array(*IDS))).dropna().groupBy("pos", "col").count().where("count >= 2")
    order = Window.partitionBy("pos").orderBy(sql.desc("count"))
    counts.withColumn("id", sql.row_number().over(order)).write.partitionBy("pos").parquet(str(folder / "stock/ids"))
    for index, name in enumerate(IDS):
        ids = spark.read.parquet(str(folder / f"stock/ids/pos={index}")).select(sql.col("col").alias(name), "id")
        rows = rows.join(sql.broadcast(ids), name, "left").drop(name).withColumnRenamed("id", name)
    rows = rows.fillna(0).withColumns({name: sql.log1p(name).cast("float") for name in NUMBERS})
    rows.write.parquet(str(folder / "stock/encoded"))


def daybreak(config: Config, cluster: Cluster) -> Measure:
    with measured() as measure:
        run_day(config, cluster, date(2026, 3, 1), until="encode")
    return measure


def main(rows: int) -> None:
    spark = SparkConfig(master="local[2]", conf={"spark.driver.memory": "6g"})
    with tempfile.TemporaryDirectory() as scratch, Cluster(spark) as cluster:
        sizes = {"warm-up": 600_000, "tenth": rows // 10, "whole": rows}
        ours = {name: daybreak(write_criteo_shaped(Path(scratch, name), size), cluster) for name, size in sizes.items()}
        write_criteo_shaped(Path(scratch, "stock warm-up"), 20_000)
        stock_recipe(cluster.session, Path(scratch, "stock warm-up"))
        with measured() as stock:
            stock_recipe(cluster.session, Path(scratch, "whole"))
    whole, tenth = ours["whole"], ours["tenth"]
    print(f"Stock Spark, {rows:,} rows: {stock.seconds:.1f} s")
    print(f"Daybreak: {whole.seconds:.1f} s, {stock.seconds / whole.seconds:.1f} times as fast")
    print(f"A tenth of the rows: {tenth.seconds:.1f} s; the whole takes {whole.seconds / tenth.seconds:.1f} times that")
    print(f"The largest task: {whole.task_memory_mb:,} MB; on a tenth, {tenth.task_memory_mb:,} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4_000_000)
