"""The sensor alone, in a DAG of the user's own, deferred and not."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.airflow.configs import config_in, touch

pytestmark = pytest.mark.slow

DAG_FILE = """
from airflow.sdk import DAG
from daybreak_airflow import LogsSensor

with DAG("own", default_args=dict(day="2026-03-01", poke_interval=0.1, soft_fail=True)) as dag:
    for deferrable in (True, False):
        for case, timeout in dict(late=2, refused=600, comes=600).items():
            name = f"{case}_{'deferred' if deferrable else 'here'}"
            config = f"FOLDER/{name}/daybreak.yaml"
            LogsSensor(task_id=name, config_path=config, timeout=timeout, deferrable=deferrable, aws_conn_id="store")
"""
LISTING = "<ListBucketResult>{}</ListBucketResult>"
OBJECT = "<Contents><Key>2026-03-01/a.csv</Key><Size>1</Size><ETag>a</ETag></Contents>"


@pytest.fixture
def store():
    """Each bucket is empty at the first look, so that the sensor goes on to wait. Then it fills, or refuses."""
    seen = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            bucket = self.path.partition("?")[0].strip("/")
            status, body = 200, LISTING.format(OBJECT if bucket in seen else "")
            if bucket in seen and bucket.startswith("refused"):
                status, body = 403, "<Error><Code>AccessDenied</Code></Error>"
            seen.add(bucket)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_late_logs_and_a_store_that_refuses_end_differently(airflow, store, tmp_path):
    for way in ("deferred", "here"):
        for case in ("refused", "comes"):
            (folder := tmp_path / f"{case}_{way}").mkdir()
            config_in(folder, source={"path": f"s3://{case}-{way}/{{day}}/*.csv"})
        touch(tmp_path, f"late_{way}/logs/2026-03-01/a.csv")
        config_in(tmp_path / f"late_{way}", airflow={"wait": {"marker": "_SUCCESS"}})
    airflow.dags = tmp_path / "dags"
    airflow.dags.mkdir()
    (airflow.dags / "own.py").write_text(DAG_FILE.replace("FOLDER", str(tmp_path)))

    run = airflow.run_dag(
        "own", {}, AIRFLOW_CONN_STORE=f'{{"conn_type": "aws", "extra": {{"endpoint_url": "{store}"}}}}'
    )

    expected = {"late": "skipped", "refused": "failed", "comes": "success"}
    assert run["tasks"] == {f"{case}_{way}": [expected[case], 1] for case in expected for way in ("deferred", "here")}
    assert "are late. logs/2026-03-01/_SUCCESS is missing." in airflow.log
    assert "S3 refused s3://refused-deferred/2026-03-01. AccessDenied" in airflow.log
