"""`make cluster-test`: Spark standalone and Horovod over ssh, on hosts that die and are cut off."""

import json
import os
import re
import sys
from contextlib import suppress
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from daybreak_airflow.credentials import child_environment
from tests.airflow.configs import wait_until
from tests.cluster.minio import KEYS
from tests.cluster.network import ADDRESSES, ENDPOINT, MASTER, SPARK_CLASS, WORKERS, Network
from tests.runs import CONFIG, Project, day, logged

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.timeout(3600)]

ROWS, FILES = 9000, 3
SECRET = KEYS["AWS_SECRET_ACCESS_KEY"]
SUBMIT = (SPARK_CLASS.with_name("spark-submit"), f"--master={MASTER}", files("daybreak") / "cli/submit.py")
UPLOAD = """
import pathlib
from daybreak.storage.s3 import S3Location
(bucket := S3Location("s3://shared")).create_bucket()
for file in pathlib.Path("logs").rglob("*.csv"):
    (bucket / str(file)).write(file.read_bytes())
"""
TRAIN = CONFIG["train"] | {"workers": 2, "batch_size": 24, "checkpoint_every_steps": 50}


@pytest.fixture
def network(tmp_path):
    if os.geteuid():
        pytest.skip("network namespaces need root")
    network = Network(tmp_path)
    try:
        network.open()
        yield network
    finally:
        network.close()


def from_connection():
    """What a task gives its stage, for a connection with keys and a role."""
    connection = SimpleNamespace(login=KEYS["AWS_ACCESS_KEY_ID"], password=KEYS["AWS_SECRET_ACCESS_KEY"])
    given = child_environment(connection, {"endpoint_url": ENDPOINT, "role_arn": "arn:minio:iam:::role/daybreak"})
    return {"AWS_SESSION_TOKEN": None} | {name: value for name, value in given.items() if name.startswith("AWS_")}


class Command:
    def __init__(self, network, name, *arguments, launcher=(sys.executable, "-m", "daybreak")):
        self.network, self.name = network, name
        self.process = network.start("driver", name, *launcher, *arguments, "--json", **from_connection())

    def require_no_secret_in_arguments(self):
        commands = [each for host in ADDRESSES for each in self.network.commands_on(host).values()]
        assert not [each for each in commands if SECRET in each]

    def when(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None, 1500)
        assert self.process.poll() is None, self.network.log(self.name)

    def end(self, status=0):
        assert self.process.wait() == status, self.network.log(self.name)
        lines = (self.network.folder / f"{self.name}.out").read_text().splitlines()
        return json.loads(lines[-1]) if lines else None


def test_a_cluster_that_loses_hosts_gives_the_predictions_of_a_local_run(network, tmp_path):
    source = {"path": "s3://shared/logs/{day}/*.csv", "timestamp": "ts"}
    local = Project(tmp_path, source=source, train=TRAIN)
    rows = logged(1, ROWS).rows
    parts = [local.write(1, rows.slice(at * ROWS // FILES, ROWS // FILES), f"{at}.csv") for at in range(FILES)]
    upload = network.start("driver", "upload", sys.executable, "-c", UPLOAD, **from_connection())
    assert upload.wait() == 0, network.log("upload")
    hosts = {"hosts": [f"{ADDRESSES[host]}:1" for host in WORKERS], "ssh_identity_file": str(tmp_path / "user_key")}
    deadlines = {"network_interface": "eth0", "timeout_seconds": 40, "save_timeout_seconds": 90}
    stores = {"workdir": "s3://shared/work", "registry": "s3://shared/models"}
    spread = Project(
        tmp_path / "spread", source=source, train=TRAIN | hosts | deadlines, spark={"master": MASTER}, **stores
    )
    expected = Command(network, "local", "run", local.path, "--day", day(1)).end()

    # An executor starts Python only for a task, so the worker is killed with one in its hands.
    # Here shard finds that nothing has been done yet. It must use spark-submit's master, and not the config's.
    wrong_master = "--set=spark.master=nonsense"
    encode = Command(network, "shard", "shard", spread.path, "--day", day(1), wrong_master, launcher=SUBMIT)
    encode.when(lambda: any("pyspark.daemon" in each for each in network.commands_on("a").values()))
    encode.require_no_secret_in_arguments()
    for pid, command in network.commands_on("a").items():
        with suppress(psutil.NoSuchProcess):
            if "sshd" not in command:
                psutil.Process(pid).kill()
    assert encode.end()["stage"] == "shard"
    assert "Removing worker" in network.log("master")
    assert re.search(r"Starting task \d+\.1 ", network.log("shard")), "no task was tried again"
    network.start_spark_worker("a")

    cut_off = Command(network, "cut-off", "train", spread.path, "--day", day(1))
    cut_off.when(lambda: any((tmp_path / "s3").glob("shared/work/*/runs/*/checkpoints/latest.json")))
    cut_off.require_no_secret_in_arguments()
    network.link("b", "down")
    cut_off.end(status=1)
    assert f"Rank 1 on {ADDRESSES['b']}" in network.log("cut-off")
    assert not (tmp_path / "s3/shared/models/champion.json").exists()
    wait_until(
        lambda: not any("daybreak.training" in each for host in WORKERS for each in network.commands_on(host).values())
    )
    network.link("b", "up")

    applications = network.log("master").count("Registered app")
    assert Command(network, "resumed", "train", spread.path, "--day", day(1), launcher=SUBMIT).end()["stage"] == "train"
    assert "Resuming from" in (tmp_path / "resumed.out").read_text()
    assert network.log("master").count("Registered app") == applications > 0, "training held executors"

    result = Command(network, "again", "run", spread.path, "--day", day(1)).end()
    assert (result["status"], result["rows"]) == ("promoted", expected["rows"])
    assert result["rows"]["trained"] + result["rows"]["holdout"] == ROWS
    logs = [file for pattern in ("*.log", "*.out", "*/spark/*/*/std*") for file in tmp_path.glob(pattern)]
    assert any(file.name == "stderr" for file in logs)
    assert not [file for file in logs if SECRET in file.read_text()]
    scoring = [
        Command(network, f"predict-{at}", "predict", each.path, parts[-1]) for at, each in enumerate((spread, local))
    ]
    ours, theirs = (np.array(command.end()["scores"]) for command in scoring)
    print(f"The largest difference in {len(ours):,} predictions is {np.abs(ours - theirs).max():.2g}.")
    assert theirs.std() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
