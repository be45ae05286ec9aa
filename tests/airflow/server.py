"""A real Airflow, started by `daybreak up` and driven through its API."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

import httpx
import psutil

from tests.airflow.configs import wait_until
from tests.cluster.minio import free_port


class Server:
    def __init__(self, process, home, port):
        self.process, self.home, self.address = process, home, f"http://127.0.0.1:{port}"
        said = [process.stdout.readline().split()[-1:] for _ in range(3)]
        assert said[1] == ["admin"]
        self.password = said[2][0]
        self.client = self.logged_in("admin", self.password)

    def logged_in(self, user, password):
        client = httpx.Client(base_url=self.address, timeout=180, trust_env=False)
        token = client.post("/auth/token", json={"username": user, "password": password}).json()["access_token"]
        client.headers["Authorization"] = f"Bearer {token}"
        return client

    def api(self, path, method="GET", **body):
        reply = self.client.request(method, f"/api/v2/{path}", json=body or None)
        assert reply.is_success, reply.text
        return reply.json()

    def trigger(self, dag_id, **conf):
        return Run(self, self.api(f"dags/{dag_id}/dagRuns", "POST", logical_date=None, conf=conf))

    def runs(self, dag_id, kind):
        found = self.api(f"dags/{dag_id}/dagRuns?order_by=logical_date")["dag_runs"]
        return [Run(self, each) for each in found if each["run_type"] == kind]

    def announced(self):
        return [event["extra"] for event in self.api("assets/events?order_by=timestamp")["asset_events"]]


class Run:
    def __init__(self, server, found):
        self.api, self.home, self.id = server.api, server.home, found["dag_run_id"]
        self.path = f"dags/{found['dag_id']}/dagRuns/{quote(self.id, safe='')}"

    def tasks(self):
        return {each["task_id"]: each["state"] for each in self.api(f"{self.path}/taskInstances")["task_instances"]}

    def reach(self, task, state):
        ends = ("success", "failed", "skipped", "upstream_failed")
        wait_until(lambda: self.tasks().get(task) in (state, *ends), 1500, every=2)
        assert self.tasks()[task] == state, self.tasks()

    def finish(self, state="success"):
        wait_until(lambda: self.api(self.path)["state"] in ("success", "failed"), 1500, every=2)
        assert self.api(self.path)["state"] == state, self.tasks()
        return self.tasks()

    def xcom(self, task):
        return self.api(f"{self.path}/taskInstances/{task}/xcomEntries/return_value")["value"]


@contextmanager
def up(config, home, **variables):
    """Ends with Ctrl-C, which must leave no process."""
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    environment |= {
        name: json.dumps(value) if isinstance(value, dict) else str(value) for name, value in variables.items()
    }
    command = [sys.executable, "-m", "daybreak", "up", str(config), f"--port={port}", f"--home={home}"]
    # Tests that run in a shell's background would pass on its deafness to Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, home, port)
            services = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            assert process.wait() == 0
            assert not any(service.is_running() for service in services)
        finally:
            process.kill()
