"""Start a Spark session: quietly, and with no secret on a command line."""

import json
import logging
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from daybreak import prerequisites
from daybreak.config.operations import SparkConfig
from daybreak.cores import cores
from daybreak.spark.workers import reported

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_GREETINGS = (b"WARNING: Using incubator modules", b"Setting default log level", b"To adjust logging level")
_QUIET_LOG = """
rootLogger.level = off
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
"""


def start_session(config: SparkConfig) -> "SparkSession":
    from pyspark.sql import SparkSession

    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit started this process, and has the settings
        with reported():
            return SparkSession.builder.appName("daybreak").getOrCreate()
    prerequisites.require(prerequisites.JAVA)
    properties = _defaults(config.master) | config.conf | {"spark.master": config.master}
    with reported(), _launched(properties):
        session = SparkSession.builder.master(config.master).getOrCreate()
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = True  # they print errors that we report ourselves
    return session


def _defaults(master: str) -> dict[str, str]:
    shared = {"spark.app.name": "daybreak", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    if not master.startswith("local"):
        return shared
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    return shared | {
        "spark.driver.memory": "2g",
        "spark.sql.shuffle.partitions": str(2 * cores()),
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
        # Java ignores TMPDIR, and Spark's own folders start from here.
        options = properties.get("spark.driver.extraJavaOptions", "")
        properties["spark.driver.extraJavaOptions"] = f'"-Djava.io.tmpdir={Path(folder).parent}" {options}'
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
    """Start the JVM with its stderr passing through a filter, as no setting silences its greetings."""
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
