"""How tasks treat their child, in a real Airflow. A shell script stands in for the interpreter, to fail on cue."""

import json
import signal
from datetime import date
from itertools import pairwise

import psutil
import pytest

from daybreak.config.airflow import IMMATURE_EXIT_STATUS
from daybreak.registry.pointer import Event, Pointer
from daybreak.run.attempts import last_attempt
from daybreak.storage.uris import locate
from tests.airflow.configs import SUCCEED, config_in, stand_in, touch, wait_until
from tests.airflow.conftest import RUN_DAG

pytestmark = pytest.mark.slow

DAG_FILE = """
from airflow.providers.standard.operators.python import PythonOperator
from daybreak_airflow import retraining_dag

def elsewhere(arguments, **task):
    return PythonOperator(python_callable=lambda *given: list(given), op_args=arguments, **task)

dag = retraining_dag({config!r}, replace=dict(validate=elsewhere), default_args=dict(python={python!r}))
"""
REJECT = """echo '{"day": "2026-03-01", "status": "rejected", "reasons": ["AUC {{ 6 * 7 }} fell."]}'; exit"""
LINGER = """
( setsid sh -c 'trap "" TERM; echo $$ > {folder}/orphan; exec sleep 600' & )
until [ -s {folder}/orphan ]; do sleep 0.1; done
"""
REFUSE_AS_IMMATURE = f"echo 'Error: clicks end too soon.' >&2; exit {IMMATURE_EXIT_STATUS}"
FOR_A_DAY = {"run_conf": {"day": "2026-03-01"}}
SECRET = "s3cr3t-of-the-connection"


@pytest.fixture
def with_stages(airflow, tmp_path):
    """Installs a DAG whose named stages run the given shell commands, and whose others succeed."""

    def install(settings=None, **scripts):
        arguments = {"path": str(tmp_path / "notices"), "message": "{{ event }}: {{ message }}"}
        usual = {
            "retries": 1,
            "retry_minutes": 0,
            "notify": [{"notifier": "notifier.FileNotifier", "arguments": arguments}],
        }
        config_in(tmp_path, timezone="Asia/Tokyo", airflow=usual | (settings or {}))
        touch(tmp_path, "logs/2026-03-01/a.csv")
        airflow.dags = tmp_path / "dags"
        airflow.dags.mkdir()
        text = DAG_FILE.format(config=str(tmp_path / "daybreak.yaml"), python=str(stand_in(tmp_path, **scripts)))
        (airflow.dags / "retraining.py").write_text(text)

    return install


def pid_in(file):
    wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
    return int(file.read_text())


def test_a_passing_fault_is_retried_and_a_rejected_model_is_no_failure(airflow, with_stages, tmp_path, s3_endpoint):
    fail_once = f"[ -e {tmp_path}/tried ] || {{ touch {tmp_path}/tried; echo 'rank 1 is 100% lost' >&2; exit 1; }}"
    scripts = {"convert": f"env > {tmp_path}/environment", "shard": LINGER.format(folder=tmp_path)}
    with_stages({"aws_conn_id": "store"}, train=fail_once, run=REJECT, **scripts)
    touch(tmp_path, "models/test/champion.json")
    old = Pointer().after(Event(action="promote", version="2020-01-01-abc"))
    (tmp_path / "models/test/champion.json").write_bytes(old.to_bytes())
    connection = {"conn_type": "aws", "login": "key", "password": SECRET, "extra": {"endpoint_url": s3_endpoint}}
    options = {"run_after": "2026-03-01T16:00Z", "run_conf": {"start_fresh": True, "workers": 3, "dry_run": True}}

    run = airflow.run_dag("test", options, AIRFLOW_CONN_STORE=json.dumps(connection), AWS_SESSION_TOKEN="the worker's")

    assert (run["state"], run["asset_events"]) == ("success", 0)
    assert run["tasks"]["train"] == ["success", 2]
    assert [run["tasks"][task][0] for task in ("promoted", "rejected", "held")] == ["skipped", "success", "skipped"]
    assert "rank 1 is 100% lost" in airflow.log
    assert not psutil.pid_exists(pid_in(tmp_path / "orphan"))

    common = f"{tmp_path}/daybreak.yaml --day 2026-03-01 --set=train.warm_start=false --set=train.workers=3"
    common += f" --dag-run={run['run_id']} --json"
    commands = ["convert", "check", "encode", "shard", "train", "train", "run --no-promote"]
    assert (tmp_path / "commands").read_text().splitlines() == [f"-m daybreak {each} {common}" for each in commands]
    assert run["xcom"]["validate"] == ["validate", *common.split()]
    assert run["xcom"]["convert"] == {"stage": "convert", "day": "2026-03-01"}

    variables = (tmp_path / "environment").read_text()
    assert f"AWS_SECRET_ACCESS_KEY={SECRET}" in variables
    assert "AWS_SESSION_TOKEN=" not in variables
    assert "AIRFLOW_CONN" not in variables
    assert SECRET not in airflow.log + json.dumps(run)

    too_old, rejected = sorted((tmp_path / "notices").read_text().splitlines())
    assert too_old.startswith("champion_too_old: 2020-01-01-abc is ")
    assert rejected == "rejected: AUC {{ 6 * 7 }} fell."


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('echo "no column named price for $AWS_SECRET_ACCESS_KEY" >&2; exit 2', "no column named price for ***"),
        ("echo hello", "instead of one JSON object"),
        (REFUSE_AS_IMMATURE, "clicks end too soon"),
    ],
)
def test_a_lasting_fault_fails_without_a_retry_and_people_are_told(airflow, with_stages, tmp_path, script, message):
    with_stages({"aws_conn_id": "store"}, convert=script)
    connection = json.dumps({"conn_type": "aws", "login": "key", "password": SECRET})

    run = airflow.run_dag("test", {"logical_date": "2026-03-01T16:00Z"}, AIRFLOW_CONN_STORE=connection)

    assert (run["state"], run["xcom"]["day"]) == ("failed", "2026-03-01")
    assert run["tasks"]["convert"] == ["failed", 1]
    assert run["tasks"]["promote"][0] == run["tasks"]["promoted"][0] == "upstream_failed"
    assert (tmp_path / "notices").read_text().count("failed: convert") == 1
    assert message in (tmp_path / "notices").read_text()
    assert message in last_attempt(locate(tmp_path / "work/test"), date(2026, 3, 1)).reason


@pytest.mark.full
def test_openlineage_hears_of_a_chain_from_the_logs_to_the_registry(airflow, with_stages, ask_new_airflow, tmp_path):
    with_stages({"notify": []}, promote=REJECT)
    transport = json.dumps({"type": "file", "log_file_path": f"{tmp_path}/lineage", "append": True})
    variables = {"AIRFLOW__OPENLINEAGE__TRANSPORT": transport, "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": 120}
    script = "from airflow.utils.db import upgradedb; upgradedb()\n" + RUN_DAG  # plugins load once, as Airflow starts

    ask_new_airflow(
        airflow.home, script, "test", json.dumps(FOR_A_DAY), AIRFLOW__CORE__DAGS_FOLDER=airflow.dags, **variables
    )

    events = map(json.loads, (tmp_path / "lineage").read_text().splitlines())
    ended = {event["job"]["name"]: event for event in events if event["eventType"] == "COMPLETE"}

    def names(task, side):
        return [(each["namespace"], each["name"]) for each in ended[f"test.{task}"][side]]

    assert names("convert", "inputs") == [("file", f"{tmp_path}/logs/{{day}}/*.csv")]
    for before, after in pairwise(["convert", "encode", "train", "promote"]):
        assert names(before, "outputs")[0] in names(after, "inputs")
    assert names("promote", "outputs") == [("file", f"{tmp_path}/models/test")]


def test_convert_waits_for_a_stream_that_is_behind_and_not_yet_late(airflow, with_stages, tmp_path):
    twice = f"[ $(wc -l < {tmp_path}/commands) -gt 2 ] || {{ {REFUSE_AS_IMMATURE}; }}"
    with_stages({"wait": {"timeout_hours": 10**6, "poll_seconds": 0.1}}, convert=twice, promote=REJECT)

    run = airflow.run_dag("test", FOR_A_DAY)

    assert (run["state"], run["tasks"]["convert"]) == ("success", ["success", 1])
    assert (tmp_path / "commands").read_text().count("daybreak convert") == 3


def test_a_task_that_is_killed_while_it_waits_for_a_stream_fails(airflow, with_stages):
    with_stages({"retries": 0, "wait": {"timeout_hours": 10**6}}, convert=REFUSE_AS_IMMATURE)
    process = airflow.start_dag("test", FOR_A_DAY)
    wait_until(lambda: (airflow.home / "output.log").exists() and "for the event streams to catch up" in airflow.log)

    process.send_signal(signal.SIGTERM)

    assert airflow.answer(process)["tasks"]["convert"] == ["failed", 1]
    assert "convert was killed" in airflow.log


def test_a_connection_that_does_not_exist_is_named_and_not_retried(airflow, with_stages, tmp_path):
    with_stages({"aws_conn_id": "absent"})

    run = airflow.run_dag("test", FOR_A_DAY)

    assert run["tasks"]["day"] == ["failed", 1]
    assert "Airflow has no connection 'absent'" in (tmp_path / "notices").read_text()


@pytest.mark.parametrize(
    ("conf", "message"), [({"dryrun": True}, "has 'dryrun'"), ({"day": "2999-01-01"}, "not ended")]
)
def test_a_mistyped_key_or_a_future_day_runs_nothing(airflow, with_stages, tmp_path, conf, message):
    with_stages()

    run = airflow.run_dag("test", {"run_conf": conf})

    assert run["tasks"]["day"] == ["failed", 1]
    assert message in (tmp_path / "notices").read_text()
    assert not (tmp_path / "commands").exists()


def test_a_stage_that_hangs_is_ended(airflow, with_stages, tmp_path):
    with_stages({"retries": 0, "train_timeout_hours": 0.0005}, train=f"sleep 600 & echo $! > {tmp_path}/sleep; wait")

    run = airflow.run_dag("test", FOR_A_DAY)

    assert run["tasks"]["train"] == ["failed", 1]
    assert not any(psutil.pid_exists(int(file.read_text())) for file in tmp_path.glob("sleep"))


@pytest.fixture
def running_task(airflow, with_stages, tmp_path):
    """Airflow's process, and those of a stage that exits 0 on SIGTERM and has a descendant that ignores it."""
    exit_well = f"finish() {{ {SUCCEED}; exit 0; }}; trap finish TERM"
    block = f"echo started >&2; echo $$ > {tmp_path}/stage; sleep 600 & wait"
    with_stages({"retries": 0}, convert=f"{exit_well}\n{LINGER.format(folder=tmp_path)}\n{block}")
    return airflow.start_dag("test", FOR_A_DAY), [pid_in(tmp_path / name) for name in ("stage", "orphan")]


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
