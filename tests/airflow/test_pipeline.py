"""The shipped DAG file, the real stages and an S3 server."""

import sys
from pathlib import Path

import numpy as np
import pytest

from daybreak.record import fingerprint
from daybreak.registry.store import Registry
from tests.support import write_config

pytestmark = pytest.mark.slow

DAY = "2026-03-02"


def write_logs(folder, registry, unreadable=0, submitted=True):
    random = np.random.default_rng(0)
    items, prices = random.integers(20, size=5000), random.lognormal(size=5000)
    clicks = random.random(5000) < np.where(items < 10, 0.75, 0.1)
    prices = ["free"] * unreadable + [f"{price:.3f}" for price in prices[unreadable:]]
    lines = [f"{1772409600 + 17 * at},i{items[at]},{prices[at]},{clicks[at]:d}\n" for at in range(5000)]
    (folder / f"{DAY}.csv").write_text("ts,item,price,click\n" + "".join(lines))
    features = {"numeric": ["price"], "categorical": ["item"]}
    source = {"path": "{day}.csv", "timestamp": "ts"}
    # The config's own master would fail, so the stages can only have used spark-submit's session.
    submit = [str(Path(sys.executable).with_name("spark-submit")), "--master=local[2]", "--conf=spark.ui.enabled=false"]
    keys = {"spark": {"master": "nonsense"}, "airflow": {"spark_submit": submit, "retry_minutes": 0}}
    keys = keys if submitted else {"airflow": {"retry_minutes": 0}}
    write_config(folder, source=source, label="click", features=features, registry=str(registry), **keys)
    return folder / "daybreak.yaml"


def test_the_dag_takes_a_raw_file_to_a_promoted_model_in_s3(airflow, bucket, tmp_path):
    config = write_logs(tmp_path, bucket / "ads", submitted=False)

    run = airflow.run_dag("test", {"run_conf": {"day": DAY}}, DAYBREAK_CONFIGS=config)

    assert run["state"] == "success", airflow.log
    result = run["xcom"]["promote"]
    assert result["status"] == "promoted"
    assert result["metrics"]["auc"] > 0.75
    assert Registry(bucket / "ads").pointer().champion == result["version"]


@pytest.mark.full
def test_under_spark_submit_a_bad_day_fails_at_check_without_a_retry(airflow, bucket, tmp_path):
    config = write_logs(tmp_path, bucket / "ads", unreadable=500)

    run = airflow.run_dag("test", {"run_conf": {"day": DAY}}, DAYBREAK_CONFIGS=config)

    assert run["state"] == "failed"
    assert run["tasks"]["convert"] == ["success", 1]
    assert run["xcom"]["convert"]["rows"]["kept"] == 4500
    assert run["tasks"]["check"] == ["failed", 1]
    assert run["tasks"]["train"][0] == "upstream_failed"
    assert "500 of 5,000 rows (10.0%) could not be read" in airflow.log
    assert not list(bucket.walk())


def test_a_broken_config_is_a_dag_that_fails_with_the_cause(airflow, tmp_path):
    config = tmp_path / "ads.yaml"
    config.write_text("name: ads\nlable: click\n")

    run = airflow.run_dag(f"broken_config_ads_{fingerprint(str(config))[:6]}", {}, DAYBREAK_CONFIGS=config)

    assert run["tasks"] == {"load_config": ["failed", 1]}
    assert "Did you mean 'label'" in airflow.log
