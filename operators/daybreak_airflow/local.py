"""Airflow on loopback, for `daybreak up`, which runs this under the guard so that no service outlives it.

`airflow standalone` is no use here: its log servers listen on all interfaces.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from daybreak.errors import DaybreakError, PermanentError, TransientError

START_SECONDS = 600
SERVICES = {
    "api-server": [],
    "scheduler": ["--skip-serve-logs"],
    "dag-processor": [],
    "triggerer": ["--skip-serve-logs"],
}
BUNDLES = [{"name": "dags-folder", "classpath": "daybreak_airflow.ConfigBundle", "kwargs": {}}]
DAG_FILE = '''"""Written by `daybreak up`: Airflow DAGs for its config."""

from daybreak_airflow import dags_from_environment

globals().update({f"dag:{dag_id}": dag for dag_id, dag in dags_from_environment().items()})
'''


def serve(home: Path, port: int, dag_id: str, is_unpaused: bool) -> None:
    _require_free(port)
    for folder in (home, home / "dags", home / "services"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "dags/daybreak_retraining.py").write_text(DAG_FILE)
    password, address = _password(home), f"http://127.0.0.1:{port}"
    os.environ.update(_environment(home, port, address))
    print(f"Starting Airflow. Its logs are in {home / 'services'}.", file=sys.stderr)
    for step in (["db", "migrate"], ["dags", "reserialize"], *[["dags", "unpause", dag_id]] * is_unpaused):
        if _start(home, "setup", *step).wait(START_SECONDS):
            raise _failure(home, "setup")
    services = {name: _start(home, name, name, *options) for name, options in SERVICES.items()}
    deadline, is_ready = time.monotonic() + START_SECONDS, False
    while not (ended := [name for name, process in services.items() if process.poll() is not None]):
        if not is_ready and (is_ready := _is_healthy(port)):
            is_paused = _is_paused(port, dag_id, password)
            print(f"Address:  {address}/dags/{dag_id}\nLogin:    admin\nPassword: {password}", flush=True)
            hint = f"{dag_id} is paused: switch it on there, to run the newest day and then each day.\n"
            print(f"{hint * is_paused}Ctrl-C stops it.", file=sys.stderr)
        elif not is_ready and time.monotonic() > deadline:
            raise TransientError(f"Airflow was not ready in {START_SECONDS} s. See the logs in {home / 'services'}.")
        time.sleep(0.5)
    raise _failure(home, ended[0])


def _environment(home: Path, port: int, address: str) -> dict[str, str]:
    defaults = {"AIRFLOW__CORE__PARALLELISM": "4", "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    defaults["AIRFLOW__API_AUTH__JWT_SECRET"] = secrets.token_urlsafe(64)  # Airflow's own is too short for its hash
    return (defaults | dict(os.environ)) | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": address,
        "AIRFLOW__CORE__DAGS_FOLDER": str(home / "dags"),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{address}/execution/",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(BUNDLES),
    }


def _password(home: Path) -> str:
    """Make the login's password. One that Airflow made would be in its log, and in a file that anyone can read."""
    file = home / "passwords.json"
    if not file.exists():
        file.touch(mode=0o600)
        file.write_text(json.dumps({"admin": secrets.token_urlsafe(12)}))
    return str(json.loads(file.read_text())["admin"])


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise PermanentError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None


def _start(home: Path, name: str, *arguments: str) -> "subprocess.Popen[bytes]":
    with (home / f"services/{name}.log").open("wb") as log:
        return subprocess.Popen([sys.executable, "-m", "airflow", *arguments], stdout=log, stderr=log)


def _is_healthy(port: int) -> bool:
    parts = _ask(port, "/api/v2/monitor/health")
    return all(parts.get(name, {}).get("status") == "healthy" for name in ("metadatabase", "scheduler", "triggerer"))


def _is_paused(port: int, dag_id: str, password: str) -> bool:
    token = _ask(port, "/auth/token", {"username": "admin", "password": password}).get("access_token", "")
    return bool(_ask(port, f"/api/v2/dags/{dag_id}", token=token).get("is_paused"))


def _ask(port: int, path: str, body: object = None, token: str = "") -> dict[str, Any]:
    """Ask Airflow's API. The answer is empty while it does not respond."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with suppress(OSError, HTTPException, ValueError), closing(HTTPConnection("127.0.0.1", port, timeout=30)) as api:
        api.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        return dict(json.load(api.getresponse()))
    return {}


def _failure(home: Path, name: str) -> TransientError:
    log = home / f"services/{name}.log"
    return TransientError(f"Airflow's {name} has ended. {log} ends with:\n{log.read_text(errors='replace')[-2000:]}")


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], is_unpaused="unpaused" in sys.argv[4:])
    except DaybreakError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
