"""The demo: five days through the whole pipeline, one of them bad."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from daybreak import progress
from daybreak.cluster import Cluster
from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak.demo import server
from daybreak.demo.files import LOGS_CONFIG, write_day
from daybreak.demo.logs import LoggedDay, best_auc, generate_days, with_labels_shuffled
from daybreak.errors import PermanentError
from daybreak.flow.results import RunResult
from daybreak.flow.run import run_day
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.s3 import S3Location
from daybreak.training.horovod_build import ensure_horovod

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
    with _with_registry(path) as config, Cluster(config.spark) as cluster:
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
    """The server's objects end with it, so they are copied to the folder that the config names."""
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
    progress.say(f"{result.status}: {result.reasons[0]}")
    auc, champion_auc = (each.auc if each else None for each in (result.metrics, result.champion_metrics))
    best = best_auc(logged, result.rows.holdout)
    return DemoDay(str(logged.day), state, result.rows.trained, auc, best, champion_auc, result.status)
