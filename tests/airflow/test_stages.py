"""How tasks treat their child, in a real Airflow. A shell script stands in for the interpreter, to fail on cue."""

import signal
import time

import psutil
import pytest

from tests.support import write_config

pytestmark = pytest.mark.slow

DAG_FILE = """
from datetime import timedelta
from daybreak_airflow import retraining_dag

dag = retraining_dag({config!r}, default_args=dict(python={python!r}, retries={retries}, retry_delay=timedelta(0)))
"""
SUCCEED = 'echo "{\\"day\\": \\"$6\\", \\"status\\": \\"rejected\\", \\"files\\": [1]}"'
LINGER = """
( setsid sh -c 'trap "" TERM; echo $$ > {folder}/orphan; exec sleep 600' & )
until [ -s {folder}/orphan ]; do sleep 0.1; done
"""
FOR_A_DAY = {"run_conf": {"day": "2026-03-01"}}


@pytest.fixture
def with_stages(airflow, tmp_path):
    """Installs a DAG whose named stages run the given shell commands, and whose others succeed."""

    def install(retries=1, **scripts):
        keys = {"source": {"path": "{day}.csv"}, "label": "click", "features": {"numeric": ["price"]}}
        write_config(tmp_path, timezone="Asia/Tokyo", **keys)
        python = tmp_path / "python"
        cases = "".join(f"{stage}) {script};;\n" for stage, script in scripts.items())
        python.write_text(f"#!/bin/sh\ncase $3 in\n{cases}esac\n{SUCCEED}\n")
        python.chmod(0o755)
        airflow.dags = tmp_path / "dags"
        airflow.dags.mkdir()
        text = DAG_FILE.format(config=str(tmp_path / "daybreak.yaml"), python=str(python), retries=retries)
        (airflow.dags / "retraining.py").write_text(text)

    return install


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def pid_in(file):
    wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
    return int(file.read_text())


def test_a_passing_fault_is_retried_and_a_rejected_model_is_no_failure(airflow, with_stages, tmp_path):
    fail_once = f"[ -e {tmp_path}/tried ] || {{ touch {tmp_path}/tried; echo 'rank 1 is 100% lost' >&2; exit 1; }}"
    with_stages(train=fail_once, shard=LINGER.format(folder=tmp_path))

    run = airflow.run_dag("test", {"run_after": "2026-03-01T16:00Z"})

    assert run["state"] == "success"
    assert run["tasks"]["train"] == ["success", 2]
    assert run["xcom"]["day"] == "2026-03-01"
    assert run["xcom"]["promote"] == {"day": "2026-03-01", "status": "rejected"}
    assert "rank 1 is 100% lost" in airflow.log
    assert not psutil.pid_exists(pid_in(tmp_path / "orphan"))


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo 'no column named price' >&2; exit 2", "a retry cannot help"), ("echo hello", "instead of one JSON object")],
)
def test_a_lasting_fault_fails_without_a_retry(airflow, with_stages, script, message):
    with_stages(convert=script)

    run = airflow.run_dag("test", {"logical_date": "2026-03-01T16:00Z"})

    assert run["xcom"]["day"] == "2026-03-01"
    assert run["tasks"]["convert"] == ["failed", 1]
    assert run["tasks"]["check"][0] == "upstream_failed"
    assert message in airflow.log


@pytest.fixture
def running_task(airflow, with_stages, tmp_path):
    """Airflow's process, and those of a stage that exits 0 on SIGTERM and has a descendant that ignores it."""
    exit_well = f"finish() {{ {SUCCEED}; exit 0; }}; trap finish TERM"
    block = f"echo started >&2; echo $$ > {tmp_path}/stage; sleep 600 & wait"
    with_stages(retries=0, convert=f"{exit_well}\n{LINGER.format(folder=tmp_path)}\n{block}")
    with airflow.start_dag("test", FOR_A_DAY) as process:
        try:
            yield process, [pid_in(tmp_path / name) for name in ("stage", "orphan")]
        finally:
            process.kill()


def test_a_killed_task_fails_though_its_child_exits_well_and_leaves_no_process(airflow, running_task):
    process, pids = running_task

    process.send_signal(signal.SIGTERM)
    run = airflow.answer(process)

    assert run["tasks"]["convert"] == ["failed", 1]
    assert "convert was killed" in airflow.log
    assert not any(map(psutil.pid_exists, pids))


def test_no_process_survives_a_task_that_gets_sigkill(running_task):
    process, pids = running_task
    descendants = [psutil.Process(pid) for pid in pids]

    process.kill()

    assert psutil.wait_procs(descendants, timeout=120)[1] == []
