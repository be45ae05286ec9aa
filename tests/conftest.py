import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from daybreak.cli.demo.server import s3_server
from daybreak.config.operations import SparkConfig
from daybreak.spark import Cluster
from daybreak.storage.s3 import S3Location
from tests.storage.relay import http_relay

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", TF_CPP_MIN_LOG_LEVEL="3")
os.environ["CUDA_VISIBLE_DEVICES"] = "none"  # tests start more ranks than a host may have GPUs; the estimator undoes -1
pytest_plugins = ["tests.projects"]
PLANT = """
import os, pathlib, signal, time
if os.environ.get("HOROVOD_RANK") == "1":
    from daybreak.distributed.rank_progress import Report
    send, done = Report.send, set()
    def sending(report):
        if (report.state, report.step) in {moments} and (report.state, report.step) not in done:
            done.add((report.state, report.step))
            {fault}
        send(report)
    Report.send = sending
"""


@pytest.fixture(scope="session", autouse=True)
def s3_endpoint():
    """Started before anything else, so that Spark's workers inherit its address and no test can reach another.

    With a limit on attempts, a test whose store is dead does not wait for it to come back.
    """
    with s3_server() as endpoint:
        os.environ["AWS_MAX_ATTEMPTS"] = "3"
        yield endpoint


@pytest.fixture
def own_tmpdir(tmp_path_factory, monkeypatch):
    """`gc` also clears the temporary files of killed runs, which other tests may have left."""
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path_factory.mktemp("temporary")))
    return folder


@pytest.fixture
def bucket():
    location = S3Location(f"s3://test-{uuid.uuid4().hex}")
    location.create_bucket()
    return location


@pytest.fixture
def relay(s3_endpoint, bucket, monkeypatch):
    """Requests pass through it from here on, once the test's bucket has been made."""
    with http_relay(s3_endpoint) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server


@pytest.fixture(scope="session")
def cluster(s3_endpoint):
    with Cluster(SparkConfig(master="local[2]")) as shared:
        assert shared.slots == 2
        yield shared


@pytest.fixture(scope="session")
def public_data():
    if "DAYBREAK_DATA" not in os.environ:
        pytest.skip("DAYBREAK_DATA does not name a copy of the public data sets")
    return Path(os.environ["DAYBREAK_DATA"])


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Plant a fault in rank 1, through sitecustomize, at the moment when it reports a state and step."""

    def at(fault, *moments):
        (tmp_path / "sitecustomize.py").write_text(PLANT.format(moments=moments, fault=fault))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return at
