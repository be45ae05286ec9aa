"""A real scheduler, with real decisions in a real registry. Only the stages before `promote` are pretended."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psutil
import pytest

from daybreak.storage.s3 import S3Location
from daybreak_airflow.schedule import next_start
from tests.airflow.configs import stand_in, wait_until
from tests.airflow.server import up
from tests.runs import Project, day

pytestmark = [pytest.mark.slow, pytest.mark.full]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    settings = {"approval": "always", "retries": 0, "start_at": f"{(datetime.now(UTC).hour + 12) % 24}:00"}
    folder = tmp_path_factory.mktemp("project")
    places = {"workdir": f"{folder}/work", "registry": f"{folder}/models"}
    source = {"path": f"{folder}/logs/{{day}}/*.csv", "timestamp": "ts"}
    project = Project(folder, days=2, airflow=settings, source=source, **places)
    project.run(1)
    project.run(2, mode="dry_run")
    return project


@pytest.fixture(scope="module")
def server(project):
    python = stand_in(project.folder, real=("propose", "approve", "rollback", "gc"))
    (config := S3Location("s3://scheduled/test.yaml")).create_bucket()
    config.write(project.path.read_bytes())
    with up(config, project.folder / "airflow", DAYBREAK_PYTHON=python) as server:
        server.api("dags/test", "PATCH", is_paused=False)
        yield server


def request_of(run):
    run.reach("held", "awaiting_input")
    # Airflow fails a task that is answered before its scheduler has heard of the pause, which takes it a second.
    heard = f"state success for task instance TaskInstanceKey(dag_id='test', task_id='held', run_id='{run.id}'"
    wait_until(lambda: heard in (run.home / "services/scheduler.log").read_text())
    return run.api(f"{run.path}/taskInstances/held/-1/hitlDetails")["options"][0]


def answer(run, option):
    run.api(f"{run.path}/taskInstances/held/-1/hitlDetails", "PATCH", chosen_options=[option])
    return run.finish()


def test_everything_listens_on_loopback_and_the_password_is_private(server):
    sockets = [each for process in psutil.Process(server.process.pid).children(True) for each in sockets_of(process)]

    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert (server.home / "passwords.json").stat().st_mode & 0o077 == 0
    assert not any(server.password in log.read_text() for log in (server.home / "services").iterdir())


def sockets_of(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_from_a_held_model_to_its_approval_and_its_rollback(project, server):
    first = project.registry.pointer().champion
    stale, ignored = (server.trigger("test", day=str(day(2))) for _ in range(2))
    old_option = request_of(stale)
    assert old_option == request_of(ignored) == f"Promote {stale.xcom('promote')['version']} over {first}"

    with closing(sqlite3.connect(server.home / "airflow.db", timeout=60)) as database, database:
        request = "task_id = 'held' and run_id = ?", [ignored.id]
        [expiry] = database.execute(
            f"select trigger_timeout from task_instance where {request[0]}", request[1]
        ).fetchone()
        database.execute(f"update task_instance set trigger_timeout = start_date where {request[0]}", request[1])
    expected = next_start(project.config(), datetime.now(UTC))
    assert abs(datetime.fromisoformat(f"{expiry}Z") - expected).total_seconds() < 300
    assert ignored.finish()["approve"] == "skipped"

    second = project.run(2, "train.warm_start=false", mode="propose").version
    fresh = server.trigger("test", day=str(day(2)), start_fresh=True)
    assert answer(stale, old_option)["promoted"] == "skipped"
    assert (project.registry.pointer().champion, server.announced()) == (first, [])

    assert answer(fresh, request_of(fresh))["promoted"] == "success"
    assert (project.registry.pointer().champion, project.registry.pointer().history[-1].by) == (second, "admin")

    repeat = server.trigger("test", day=str(day(2)), start_fresh=True)
    assert (repeat.finish()["promoted"], repeat.xcom("promote")["status"]) == ("skipped", "promoted")

    server.trigger("test_rollback", reason="--bad; day").finish()
    assert (project.registry.pointer().champion, project.registry.pointer().history[-1].reason) == (first, "--bad; day")
    assert [(each["version"], each["action"]) for each in server.announced()] == [
        (second, "promote"),
        (first, "rollback"),
    ]

    link = server.api(f"{fresh.path}/taskInstances/train/links")["extra_links"]["Report"]
    assert link.startswith(f"{server.address}/dags/test/runs/manual__")
    assert second in server.client.get("/daybreak/dags/test/report", params={"run_id": fresh.id}).text


def test_no_parse_had_to_fetch_the_config_from_s3(server):
    server.trigger("test", day=str(day(1))).reach("day", "success")

    assert not [log for log in server.home.rglob("*.log") if "while a DAG file is parsed" in log.read_text()]


def test_the_cleanup_dag_collects_garbage(server):
    server.api("dags/test_cleanup", "PATCH", is_paused=False)

    run = server.trigger("test_cleanup", dry_run=True)

    assert run.finish() == {"gc": "success"}
    assert "removed" in run.xcom("gc")
