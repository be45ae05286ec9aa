"""Nothing pretended: a scheduler on Postgres, MinIO under the shipped policy, the real stages, and a browser."""

import os
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from unittest import mock

import boto3
import pytest
from pyarrow import BufferOutputStream, csv

from daybreak.cli.demo.logs import generate_days
from daybreak.registry.store import Registry
from daybreak.storage.s3 import S3Location
from tests.airflow.browser import logged_in
from tests.airflow.configs import wait_until
from tests.airflow.server import up
from tests.cluster.minio import KEYS, SETTINGS, free_port, is_listening, minio_command, program
from tests.runs import CONFIG, ROWS
from tests.support import write_config

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.timeout(3600)]

POLICY = Path(__file__).parents[2] / "deploy/s3-policy.json"
LOGS = S3Location("s3://my-logs")


@pytest.fixture
def postgres():
    """It listens only on a socket in a private folder. It refuses to run as root."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    control, user = program("pg_ctl", *folders), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.geteuid())

        def pg_ctl(*arguments):
            subprocess.run([control, "-D", f"{folder}/data", *arguments], user=user, cwd=folder, check=True)

        pg_ctl("initdb", "-o", "--username=airflow --encoding=UTF8 --auth=trust --no-sync")
        pg_ctl("start", "-l", f"{folder}/log", "-o", f"-k {folder} -c listen_addresses= -c fsync=off")
        try:
            yield f"postgresql+psycopg2://airflow@/postgres?host={folder}"
        finally:
            pg_ctl("stop", "-m", "immediate")


@pytest.fixture
def connection(tmp_path):
    """Airflow's: temporary keys that may do only what the policy allows. The test itself has MinIO's root keys."""
    endpoint = f"http://127.0.0.1:{(port := free_port())}"
    with subprocess.Popen(minio_command(tmp_path / "s3", f"127.0.0.1:{port}"), env=os.environ | SETTINGS) as minio:
        try:
            wait_until(lambda: is_listening(port))
            with mock.patch.dict(os.environ, KEYS | {"AWS_ENDPOINT_URL": endpoint}):
                LOGS.create_bucket()
                S3Location("s3://my-daybreak").create_bucket()
                role = {"RoleArn": "arn:minio:iam:::role/daybreak", "RoleSessionName": "proof"}
                sts = boto3.Session().client("sts", endpoint_url=endpoint)
                keys = sts.assume_role(**role, Policy=POLICY.read_text(), DurationSeconds=7200)["Credentials"]
                extra = {"endpoint_url": endpoint, "aws_session_token": keys["SessionToken"]}
                yield {
                    "conn_type": "aws",
                    "login": keys["AccessKeyId"],
                    "password": keys["SecretAccessKey"],
                    "extra": extra,
                }
        finally:
            minio.kill()


def deliver(first, count):
    for logged in islice(generate_days(first, ROWS, users=50, items=30), count):
        csv.write_csv(logged.rows, sink := BufferOutputStream())
        (LOGS / f"{logged.day}/part.csv").write(sink.getvalue().to_pybytes())
    return [first + timedelta(number) for number in range(count)]


def test_a_backfill_a_manual_run_and_a_scheduled_run_leave_the_right_champion(postgres, connection, tmp_path):
    program("chromium")
    days = deliver(datetime.now(UTC).date() - timedelta(4), 4)
    for day in days[:3]:
        (LOGS / f"{day}/_SUCCESS").write(b"")
    stores = {"workdir": "s3://my-daybreak/work", "registry": "s3://my-daybreak/models/test"}
    settings = {"aws_conn_id": "store", "retries": 0, "wait": {"marker": "_SUCCESS", "poll_seconds": 20}}
    source = {"path": f"{LOGS}/{{day}}/*.csv", "timestamp": "ts"}
    config = write_config(tmp_path, **CONFIG | stores | {"source": source, "airflow": settings})
    registry = Registry(config.registry_location)
    variables = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": postgres, "AWS_SECRET_ACCESS_KEY": "wrong"}

    with up(tmp_path / "daybreak.yaml", tmp_path / "airflow", AIRFLOW_CONN_STORE=connection, **variables) as server:
        server.api("dags/test", "PATCH", is_paused=False)
        [scheduled] = wait_until(lambda: server.runs("test", "scheduled"))
        server.api("backfills", "POST", dag_id="test", from_date=f"{days[0]}T00:00Z", to_date=f"{days[1]}T00:00Z")
        scheduled.reach("wait", "deferred")
        backfill = server.runs("test", "backfill")
        assert [(run.finish()["convert"], run.xcom("day")) for run in backfill] == [
            ("success", str(day)) for day in days[:2]
        ]
        assert registry.pointer().champion == backfill[1].xcom("promote")["version"]

        with logged_in(server, tmp_path) as browser:
            form = browser.trigger_form("test")
            form.locator("input[name=element_day]").fill(str(days[2]))
            form.get_by_role("spinbutton", name="Workers").press_sequentially("1")
            form.get_by_role("button", name="Trigger").click()
            [manual] = wait_until(lambda: server.runs("test", "manual"))
            browser.rest()
            assert manual.finish()["promoted"] == "success"
            assert manual.xcom("promote")["day"] == str(days[2])
            assert len(manual.xcom("train")["rows_by_rank"]) == 1

            (LOGS / f"{days[3]}/_SUCCESS").write(b"")
            assert scheduled.finish()["promoted"] == "success"
            result = scheduled.xcom("promote")
            assert (result["day"], result["parent"]) == (str(days[3]), manual.xcom("promote")["version"])
            assert registry.pointer().champion == server.announced()[-1]["version"] == result["version"]
            registry.verified(registry.version(result["version"]))

            server.api(f"{backfill[0].path}/clear", "POST", dry_run=False)
            assert backfill[0].finish()["promoted"] == "skipped"
            assert (backfill[0].xcom("day"), registry.pointer().champion) == (str(days[0]), result["version"])

            browser.open(server.api(f"{scheduled.path}/taskInstances/validate/links")["extra_links"]["Report"])
            browser.sees(result["version"], "report")
            browser.open("dags/test")
            browser.page.get_by_role("link", name="Models").click()
            browser.sees(f"Champion{result['version']}")
            browser.sees("Healthy", "models", within="h1")

    logs = "".join(file.read_text() for file in (tmp_path / "airflow").rglob("*.log"))
    assert "train on 2 ranks: " in logs
    assert connection["password"] not in logs
    assert connection["extra"]["aws_session_token"] not in logs
