"""The demos: five days through the whole pipeline, one of them bad; and logs for `daybreak up` to find."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pyarrow import csv

from daybreak import progress
from daybreak.cli.demo import server
from daybreak.cli.demo.logs import LoggedDay, best_auc, generate_days, with_labels_shuffled
from daybreak.cli.output import shown
from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak.distributed.horovod_build import ensure_horovod
from daybreak.distributed.launcher import keeping_rank
from daybreak.errors import PermanentError
from daybreak.run.results import RunResult
from daybreak.run.stages import run_day
from daybreak.spark import Cluster
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.s3 import S3Location

LOGS_CONFIG = """\
name: demo
source:
  path: logs/{day}/*.csv
  timestamp: ts
label: click
features:
  numeric: [price]
  categorical: [user, item, device]
  multi_hot: [{name: tags, separator: "|"}]"""


def write_day(folder: Path, logged: LoggedDay) -> Path:
    """Write a day's logs as CSV, and return the day's folder."""
    logs = folder / f"logs/{logged.day}"
    logs.mkdir(parents=True)
    csv.write_csv(logged.rows, logs / "clicks.csv")
    return logs


DAYS, BAD_DAY, ROWS = 5, 3, 100_000
CONFIG = f"""\
# Written by `daybreak demo`, which replaces this folder's logs, work and models each time it runs.
{LOGS_CONFIG}
gate:
  slices: [device]
  group_by: user
"""


class DemoDay(NamedTuple):
    day: str
    logs: str
    trained: int
    auc: float | None
    best_auc: float
    champion_auc: float | None
    status: str


def run_demo(folder: Path) -> list[DemoDay]:
    path = _prepare(folder)
    ensure_horovod()
    days = generate_days(datetime.now(UTC).date() - timedelta(DAYS), ROWS)
    with _with_registry(path) as config, Cluster(config.spark) as cluster, keeping_rank():
        return [_run(config, cluster, folder, next(days), is_bad=index == BAD_DAY) for index in range(DAYS)]


def _prepare(folder: Path) -> Path:
    path = folder / "daybreak.yaml"
    is_ours = path.is_file() and path.read_text().startswith(CONFIG.partition("\n")[0])
    if not is_ours and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise PermanentError(f"{folder} has files that the demo did not write. Give it a new or empty folder.")
    for name in ("logs", "work", "models"):
        shutil.rmtree(folder / name, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(CONFIG)
    return path


@contextmanager
def _with_registry(path: Path) -> Iterator[Config]:
    """Yield the config, with its registry on an S3 server.

    The server's objects end with it, so they are copied to the folder that the config names.
    """
    local = load_config(path)
    if not server.is_available():
        progress.say(f"The registry is {local.registry_location}. With daybreak[s3-demo] it is an S3 server.")
        yield local
        return
    with server.s3_server() as endpoint:
        registry = S3Location("s3://models/demo")
        registry.create_bucket()
        progress.say(f"The registry is {registry}, on an S3 server at {endpoint}.")
        yield load_config(path, [f"registry={registry}"])
        copy_folder(registry, local.registry_location)
        progress.say(f"\nThe registry has been copied to {local.registry_location}.\n")


def _run(config: Config, cluster: Cluster, folder: Path, logged: LoggedDay, is_bad: bool) -> DemoDay:
    logged, state = (with_labels_shuffled(logged), "labels shuffled") if is_bad else (logged, "good")
    progress.say(f"\n{logged.day}: {len(logged.rows):,} rows, {state}")
    write_day(folder, logged)
    result = run_day(config, cluster, logged.day)
    assert isinstance(result, RunResult)
    gain = f", AUC gain {shown(result.auc_gain)}" if result.auc_gain else ""
    progress.say(f"{result.status}{gain}: {result.reasons[0]}")
    auc, champion_auc = (each.auc if each else None for each in (result.metrics, result.champion_metrics))
    best = best_auc(logged, result.rows.holdout)
    return DemoDay(str(logged.day), state, result.rows.trained, auc, best, champion_auc, result.status)


_UP_DAYS, _UP_ROWS = 5, 30_000
_UP_CONFIG = f"""\
{LOGS_CONFIG}
airflow:
  wait:
    marker: _SUCCESS
"""


@contextmanager
def delivered_logs(folder: Path) -> Iterator[Path]:
    """Yield a config, with logs up to yesterday and a registry that lasts as long as the block."""
    for logged in islice(generate_days(datetime.now(UTC).date() - timedelta(_UP_DAYS), _UP_ROWS), _UP_DAYS):
        (write_day(folder, logged) / "_SUCCESS").touch()
    path = folder / "daybreak.yaml"
    if not server.is_available():
        path.write_text(_UP_CONFIG)
        yield path
        return
    with server.s3_server():
        S3Location("s3://models").create_bucket()
        path.write_text(f"{_UP_CONFIG}registry: s3://models/demo\n")
        yield path
