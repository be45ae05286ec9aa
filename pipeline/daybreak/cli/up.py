"""`daybreak up`. Airflow is started by another program, as this package does not import it."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from daybreak.cli.options import load
from daybreak.cli.output import results
from daybreak.errors import PermanentError


def up(
    config_path: Annotated[str | None, typer.Argument(metavar="CONFIG", help="By default, a demo.")] = None,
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
        from daybreak.cli.demo.story import delivered_logs

        with tempfile.TemporaryDirectory(prefix="daybreak-up-") as folder, delivered_logs(Path(folder)) as path:
            _serve(str(path), home or Path(folder, "airflow"), port, "demo", "unpaused")


def _serve(config_path: str, home: Path, port: int, *arguments: str) -> None:
    """Run Airflow under the guard, which ends every service however this process ends."""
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
