"""Run a function on many items, as Spark's tasks."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cached_property, partial, reduce
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, Self, TypeVar

from daybreak.config.operations import SparkConfig
from daybreak.cores import cores
from daybreak.spark.session import start_session
from daybreak.spark.workers import carried, reported
from daybreak.storage.aws_variables import shared_variables

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import SparkSession

Item = TypeVar("Item")
Piece = TypeVar("Piece")
Result = TypeVar("Result")

SMALL_FILE_BYTES, SMALL_VALUES = 2 << 30, 25_000_000
"""Up to these sizes, one process's threads are done before Spark has made up for its start and for moving the rows."""


class Cluster:
    """Spark, as three ways of running tasks. The session starts on first use."""

    def __init__(self, config: SparkConfig) -> None:
        self._config = config
        self._owns_session = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owns_session:
            self.session.stop()
            self._owns_session = False
            del self.session

    @cached_property
    def session(self) -> "SparkSession":
        """Give the session that this process already has, or spark-submit's, or else start one."""
        from pyspark.sql import SparkSession

        if (session := SparkSession.getActiveSession()) is None:
            session = start_session(self._config)
            self._owns_session = True
        # These travel with each task. As properties they would be in Spark's UI, its event log and a pod's spec.
        session.sparkContext.environment.update(shared_variables())
        return session

    @property
    def slots(self) -> int:
        return int(self.session.sparkContext.defaultParallelism)

    def sized_for(self, *, file_bytes: int = 0, values: int = 0) -> "Cluster":
        """Choose where to work on this much data: raw files, or clean rows times their columns.

        The driver does small work itself, unless someone has said how Spark is to run: by the config, by spark-submit,
        or by starting a session.
        """
        is_small = file_bytes <= SMALL_FILE_BYTES and values <= SMALL_VALUES
        is_chosen = self._config != SparkConfig() or (not self._owns_session and _has_session())
        return _Driver(self) if is_small and not is_chosen else self

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run a task for each item. Results come to the driver, so they are small."""
        with reported():
            return self._spread(items).map(partial(_call, task)).collect() if items else []

    def total(self, task: Callable[[Item], Result], items: Sequence[Item], add: Callable[..., Result]) -> Result:
        """Run tasks as `map` does, and add the results up on the way, so that the driver holds only a few."""
        with reported():
            results = self._spread(items, self.slots).map(partial(_call, task))
            return results.treeReduce(add) if self.slots > 16 else results.reduce(add)

    def shuffle(
        self,
        scatter: Callable[[Item], Iterable[tuple[int, Piece]]],
        gather: Callable[[int, Iterable[Piece]], Result],
        items: Sequence[Item],
        keys: int,
    ) -> list[Result]:
        """Regroup work by key.

        Each item yields pieces under keys below `keys`; one task then gathers each key's pieces, in any order.
        """
        if not items or not keys:
            return []
        with reported():
            pieces = self._spread(items).flatMap(lambda item: _stream(scatter, item))
            # A partition for each key lets pieces stream. groupByKey would compress and spill them in Python, twice.
            results = pieces.partitionBy(keys, int).mapPartitions(partial(_gather, gather)).collect()
        return [result for _, result in sorted(results, key=lambda pair: pair[0])]

    def _spread(self, items: Sequence[Item], most: int | None = None) -> "RDD[Item]":
        return self.session.sparkContext.parallelize(items, min(len(items), most or 8 * self.slots))


class InlineCluster(Cluster):
    """Runs the same tasks in this process, for data too small to repay Spark's start. Only SQL starts a session."""

    def __init__(self, config: SparkConfig | None = None) -> None:
        super().__init__(config or SparkConfig())

    def sized_for(self, *, file_bytes: int = 0, values: int = 0) -> Cluster:
        return self

    @property
    def slots(self) -> int:
        return 2

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [task(item) for item in items]

    def total(self, task: Callable[[Item], Result], items: Sequence[Item], add: Callable[..., Result]) -> Result:
        return reduce(add, self.map(task, items))

    def shuffle(
        self,
        scatter: Callable[[Item], Iterable[tuple[int, Piece]]],
        gather: Callable[[int, Iterable[Piece]], Result],
        items: Sequence[Item],
        keys: int,
    ) -> list[Result]:
        groups = defaultdict(list)
        # Spark promises no order, so nothing may come to rely on one.
        for key, piece in chain.from_iterable(self.map(lambda item: list(scatter(item)), items[::-1])):
            groups[key].append(piece)
        return self.map(lambda key: gather(key, groups[key]), sorted(groups))


class _Driver(InlineCluster):
    """Stands in for a local Spark, which it still has for SQL and for larger work."""

    def __init__(self, spark: Cluster) -> None:
        super().__init__()
        self._spark = spark

    @cached_property
    def session(self) -> "SparkSession":
        return self._spark.session

    def sized_for(self, *, file_bytes: int = 0, values: int = 0) -> Cluster:
        return self._spark.sized_for(file_bytes=file_bytes, values=values)

    @property
    def slots(self) -> int:
        """As many as Spark would have, so that the work is cut into the same tasks and gives the same files."""
        return cores()

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run the tasks in threads. Arrow, NumPy and TensorFlow do their work without Python's lock."""
        context = copy_context()
        with ThreadPoolExecutor(self.slots) as pool:
            return list(pool.map(lambda item: context.copy().run(task, item), items))


def _has_session() -> bool:
    """Tell whether this process has Spark already, without importing it."""
    pyspark = sys.modules.get("pyspark")
    return "PYSPARK_GATEWAY_PORT" in os.environ or bool(pyspark and pyspark.SparkContext._active_spark_context)


def _gather(
    gather: Callable[[int, Iterable[Piece]], Result], partition: Iterable[tuple[int, Piece]]
) -> Iterator[tuple[int, Result]]:
    for key, pairs in groupby(partition, lambda pair: pair[0]):
        yield key, _call(gather, key, (piece for _, piece in pairs))


def _call(task: Callable[..., Result], *arguments: Any) -> Result:
    with carried():
        return task(*arguments)


def _stream(task: Callable[[Item], Iterable[Piece]], item: Item) -> Iterator[Piece]:
    with carried():
        yield from task(item)
