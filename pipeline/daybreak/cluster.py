"""Spark, started on first use and shared by a run's stages. It distributes tasks; Arrow does the work inside them."""

import json
import logging
import os
import re
import shlex
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from zipimport import zipimporter

from daybreak import prerequisites
from daybreak.config.root import SparkConfig
from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.storage.variables import shared_variables

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import SparkSession

Item = TypeVar("Item")
Piece = TypeVar("Piece")
Result = TypeVar("Result")

_CARRIED = re.compile(r"daybreak-error:([0-9a-f]+)")
_GREETINGS = (b"WARNING: Using incubator modules", b"Setting default log level", b"To adjust logging level")
_QUIET_LOG = """
rootLogger.level = off
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
"""


class Cluster:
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
        """The session that this process already has, or spark-submit's, or else a new one."""
        from pyspark.sql import SparkSession

        session = SparkSession.getActiveSession() or self._start()
        # These travel with each task. As properties they would be in Spark's UI, its event log and a pod's spec.
        session.sparkContext.environment.update(shared_variables())
        return session

    def _start(self) -> "SparkSession":
        from pyspark.sql import SparkSession

        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit started this process, and has the settings
            with reported():
                session = SparkSession.builder.appName("daybreak").getOrCreate()
            self._owns_session = True
            return session
        prerequisites.require(prerequisites.JAVA)
        properties = _defaults(self._config.master) | self._config.conf | {"spark.master": self._config.master}
        with reported(), _launched(properties):
            session = SparkSession.builder.master(self._config.master).getOrCreate()
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(name).disabled = True  # they print errors that we report ourselves
        self._owns_session = True
        return session

    @property
    def slots(self) -> int:
        return int(self.session.sparkContext.defaultParallelism)

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run a task for each item. Results come to the driver, so they are small."""
        with reported():
            return self._spread(items).map(partial(_call, task)).collect() if items else []

    def total(self, task: Callable[[Item], Result], items: Sequence[Item], add: Callable[..., Result]) -> Result:
        """Like `map`, with the results added up on the way, so that the driver holds only a few."""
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
        """Each item yields pieces under keys below `keys`; one task then gathers each key's pieces, in any order."""
        if not items or not keys:
            return []
        with reported():
            pieces = self._spread(items).flatMap(lambda item: _stream(scatter, item))
            # A partition for each key lets pieces stream. groupByKey would compress and spill them in Python, twice.
            results = pieces.partitionBy(keys, int).mapPartitions(partial(_gather, gather)).collect()
        return [result for _, result in sorted(results, key=lambda pair: pair[0])]

    def _spread(self, items: Sequence[Item], most: int | None = None) -> "RDD[Item]":
        return self.session.sparkContext.parallelize(items, min(len(items), most or 8 * self.slots))


@contextmanager
def carried() -> Iterator[None]:
    """Inside a task: lets our errors reach the driver, to which Spark passes only their text."""
    try:
        yield
    except DaybreakError as error:
        payload = json.dumps([isinstance(error, PermanentError), str(error)]).encode().hex()
        raise RuntimeError(f"daybreak-error:{payload}") from error
    finally:
        _forget_archives()


def _forget_archives() -> None:
    """Before each task PySpark has every zip importer read its archive's index again, which outlasts a small task.

    Python makes the importers anew when it needs them, from the indexes that it has.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


@contextmanager
def reported() -> Iterator[None]:
    """On the driver: turns a failed Spark job into one of our errors."""
    try:
        yield
    except Exception as error:
        if found := _CARRIED.search(str(error)):
            permanent, message = json.loads(bytes.fromhex(found[1]))
            raise (PermanentError if permanent else TransientError)(message) from None
        if type(error).__module__.startswith(("py4j", "pyspark")):
            cause = "\n".join(line for line in str(error).splitlines() if not line.startswith("\t"))
            raise TransientError(f"Spark failed. `daybreak doctor` checks its set-up.\n{cause[:4000]}") from error
        raise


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


def _defaults(master: str) -> dict[str, str]:
    shared = {"spark.app.name": "daybreak", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    if not master.startswith("local"):
        return shared
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    return shared | {
        "spark.driver.memory": "2g",
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        "spark.python.worker.memory": "256m",
    }


@contextmanager
def _launched(properties: dict[str, str]) -> Iterator[None]:
    """Hand properties to the JVM in a private file: PySpark would put them, secrets too, on its command line."""
    before = os.environ.get("PYSPARK_SUBMIT_ARGS")
    with tempfile.TemporaryDirectory(prefix="daybreak-spark-") as folder:
        log_settings, file = Path(folder, "log4j2.properties"), Path(folder, "spark.properties")
        log_settings.write_text(_QUIET_LOG)
        if "spark.log.level" not in properties:
            options = properties.get("spark.driver.extraJavaOptions", "")
            properties["spark.driver.extraJavaOptions"] = f'"-Dlog4j2.configurationFile={log_settings}" {options}'
        file.write_text("".join(f"{key} {json.dumps(value)[1:-1]}\n" for key, value in properties.items()))
        arguments = shlex.join(["--properties-file", str(file), "--load-spark-defaults"])
        os.environ["PYSPARK_SUBMIT_ARGS"] = f"{arguments} {before or 'pyspark-shell'}"
        try:
            _start_jvm()
            yield
        finally:
            del os.environ["PYSPARK_SUBMIT_ARGS"]
            os.environ.update({"PYSPARK_SUBMIT_ARGS": before} if before else {})


def _start_jvm() -> None:
    """No setting silences the JVM's greetings, so its stderr passes through a filter."""
    from pyspark import SparkContext
    from pyspark.java_gateway import launch_gateway

    if SparkContext._gateway is None:
        reader, writer = os.pipe()
        threading.Thread(target=_pass_on, args=(reader,), daemon=True).start()
        try:
            SparkContext._ensure_initialized(gateway=launch_gateway(popen_kwargs={"stderr": writer}))  # type: ignore[no-untyped-call]
        finally:
            os.close(writer)


def _pass_on(descriptor: int) -> None:
    with open(descriptor, "rb", buffering=0) as lines:
        for line in lines:
            with suppress(OSError):  # the pipe must be drained, or the JVM would block
                if not line.startswith(_GREETINGS):
                    os.write(2, line)
