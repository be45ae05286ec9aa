"""`make cluster-test`: Spark standalone and Horovod over ssh, on hosts that die and are cut off."""

import json
import os
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from tests.airflow.configs import wait_until
from tests.cluster.network import ADDRESSES, MASTER, WORKERS, Network
from tests.runs import CONFIG, Project, day, logged

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.timeout(3600)]

ROWS, FILES = 9000, 3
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


class Command:
    def __init__(self, network, name, *arguments):
        self.network, self.name = network, name
        self.process = network.start("driver", name, sys.executable, "-m", "daybreak", *arguments, "--json")

    def when(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None, 1500)
        assert self.process.poll() is None, self.network.log(self.name)

    def end(self, status=0):
        assert self.process.wait() == status, self.network.log(self.name)
        return json.loads((self.network.folder / f"{self.name}.out").read_text() or "null")


def test_a_cluster_that_loses_hosts_gives_the_predictions_of_a_local_run(network, tmp_path):
    source = {"path": "s3://shared/logs/{day}/*.csv", "timestamp": "ts"}
    local = Project(tmp_path, source=source, train=TRAIN)
    rows = logged(1, ROWS).rows
    files = [local.write(1, rows.slice(at * ROWS // FILES, ROWS // FILES), f"{at}.csv") for at in range(FILES)]
    assert network.start("driver", "upload", sys.executable, "-c", UPLOAD).wait() == 0, network.log("upload")
    hosts = {"hosts": [f"{ADDRESSES[host]}:1" for host in WORKERS], "ssh_identity_file": str(tmp_path / "user_key")}
    deadlines = {"network_interface": "eth0", "timeout_seconds": 40, "save_timeout_seconds": 90}
    stores = {"workdir": "s3://shared/work", "registry": "s3://shared/models"}
    spread = Project(
        tmp_path / "spread", source=source, train=TRAIN | hosts | deadlines, spark={"master": MASTER}, **stores
    )
    reference = Command(network, "local", "run", local.path, "--day", day(1))

    # An executor starts Python only for a task, so the worker is killed with one in its hands.
    encode = Command(network, "encode", "encode", spread.path, "--day", day(1))
    encode.when(lambda: any("pyspark.daemon" in each for each in network.commands_on("a").values()))
    for pid, command in network.commands_on("a").items():
        with suppress(psutil.NoSuchProcess):
            if "sshd" not in command:
                psutil.Process(pid).kill()
    encoded = encode.end()
    assert encoded["trained"] + encoded["holdout"] == ROWS
    assert "Removing worker" in network.log("master")
    network.start_spark_worker("a")

    cut_off = Command(network, "cut-off", "train", spread.path, "--day", day(1))
    cut_off.when(lambda: any((tmp_path / "s3").glob("shared/work/*/runs/*/checkpoints/latest.json")))
    network.link("b", "down")
    cut_off.end(status=1)
    assert f"Rank 1 on {ADDRESSES['b']}" in network.log("cut-off")
    assert not (tmp_path / "s3/shared/models/champion.json").exists()
    wait_until(
        lambda: not any("daybreak.training" in each for host in WORKERS for each in network.commands_on(host).values())
    )
    network.link("b", "up")

    result, expected = Command(network, "again", "run", spread.path, "--day", day(1)).end(), reference.end()
    assert "Resuming from" in network.log("again")
    assert (result["status"], result["rows"]) == ("promoted", expected["rows"])
    scoring = [
        Command(network, f"predict-{at}", "predict", each.path, files[-1]) for at, each in enumerate((spread, local))
    ]
    ours, theirs = (np.array(command.end()["scores"]) for command in scoring)
    print(f"The largest difference in {len(ours):,} predictions is {np.abs(ours - theirs).max():.2g}.")
    assert theirs.std() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
