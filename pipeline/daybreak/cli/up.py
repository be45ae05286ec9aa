"""`daybreak up`. Airflow is started by another program, as this package does not import it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from daybreak.cli.options import load
from daybreak.cli.output import results
from daybreak.errors import PermanentError

DEMO_DAYS, DEMO_ROWS = 5, 30_000
DEMO_CONFIG = """\
name: demo
source: {path: "logs/{day}/*.csv", timestamp: ts}
label: click
features:
  numeric: [price]
  categorical: [user, item, device]
  multi_hot: [{name: tags, separator: "|"}]
airflow:
  wait: {marker: _SUCCESS}
"""


def up(
    config_path: Annotated[str | None, typer.Argument(metavar="[CONFIG]", help="By default, a demo.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Of the UI, on 127.0.0.1.")] = 8080,
    home: Annotated[Path | None, typer.Option(help="For Airflow's files. By default ~/.daybreak/airflow/NAME.")] = None,
) -> None:
    """Start a local Airflow with its UI and the DAG loaded. Ctrl-C stops it."""
    if not find_spec("airflow"):
        raise PermanentError("Airflow is not installed. Install Daybreak with its extra: daybreak[airflow].")
    with suppress(KeyboardInterrupt):
        if config_path:
            name = load(config_path, None).name
            _serve(config_path, home or Path.home() / f".daybreak/airflow/{name}", port, name)
            return
        with tempfile.TemporaryDirectory(prefix="daybreak-up-") as folder, _demo(Path(folder)) as path:
            _serve(str(path), home or Path(folder, "airflow"), port, "demo", "unpaused")


def _serve(config_path: str, home: Path, port: int, *arguments: str) -> None:
    """The guard ends every service when its stdin closes, which it does however this process ends."""
    from daybreak.storage.uris import locate

    module = [sys.executable, "-P", "-m"]
    command = [*module, "daybreak_airflow.guard", *module, "daybreak_airflow.local", str(home.absolute()), str(port)]
    environment = os.environ | {"DAYBREAK_CONFIGS": locate(config_path).uri}
    guard = subprocess.Popen(
        [*command, *arguments], env=environment, stdin=subprocess.PIPE, stdout=results(), start_new_session=True
    )
    try:
        raise typer.Exit(guard.wait())
    finally:
        guard.communicate()


@contextmanager
def _demo(folder: Path) -> Iterator[Path]:
    """A config, with logs up to yesterday and a registry that last as long as the block."""
    from pyarrow import csv

    from daybreak.demo import server
    from daybreak.demo.logs import generate_days
    from daybreak.storage.s3 import S3Location

    for logged in islice(generate_days(datetime.now(UTC).date() - timedelta(DEMO_DAYS), DEMO_ROWS), DEMO_DAYS):
        (logs := folder / f"logs/{logged.day}").mkdir(parents=True)
        csv.write_csv(logged.rows, logs / "clicks.csv")
        (logs / "_SUCCESS").touch()
    path = folder / "daybreak.yaml"
    if not server.is_available():
        path.write_text(DEMO_CONFIG)
        yield path
        return
    with server.s3_server():
        S3Location("s3://models").create_bucket()
        path.write_text(f"{DEMO_CONFIG}registry: s3://models/demo\n")
        yield path
