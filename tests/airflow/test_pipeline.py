"""The shipped DAG file, the real stages and an S3 server."""

import numpy as np
import pytest

from daybreak.record import fingerprint
from tests.support import daybreak_json, write_config

pytestmark = pytest.mark.slow

DAY = "2026-03-02"


def write_logs(folder, registry, unreadable=0):
    random = np.random.default_rng(0)
    items, prices = random.integers(20, size=5000), random.lognormal(size=5000)
    clicks = random.random(5000) < np.where(items < 10, 0.75, 0.1)
    prices = ["free"] * unreadable + [f"{price:.3f}" for price in prices[unreadable:]]
    lines = [f"{1772409600 + 17 * at},i{items[at]},{prices[at]},{clicks[at]:d}\n" for at in range(5000)]
    (folder / f"{DAY}.csv").write_text("ts,item,price,click\n" + "".join(lines))
    features = {"numeric": ["price"], "categorical": ["item"]}
    source = {"path": "{day}.csv", "timestamp": "ts"}
    write_config(folder, source=source, label="click", features=features, registry=str(registry))
    return folder / "daybreak.yaml"


def test_a_raw_file_becomes_the_champion_in_s3(airflow, bucket, tmp_path):
    config = write_logs(tmp_path, bucket / "ads")

    run = airflow.run_dag("test", {"run_conf": {"day": DAY}}, DAYBREAK_CONFIGS=config)

    assert run["state"] == "success", airflow.log[-5000:]
    result, models = run["xcom"]["promote"], daybreak_json("models", config)
    assert (result["day"], result["status"]) == (DAY, "promoted")
    assert result["metrics"]["auc"] > 0.75
    assert run["xcom"]["convert"]["rows"]["kept"] == 5000
    assert "files" not in run["xcom"]["convert"]
    assert models["champion"] == result["version"]
    assert "saved_model.pb" in {entry.location.name for entry in (bucket / "ads").walk()}


def test_a_bad_day_fails_at_check_without_a_retry(airflow, bucket, tmp_path):
    config = write_logs(tmp_path, bucket / "ads", unreadable=500)

    run = airflow.run_dag("test", {"run_conf": {"day": DAY}}, DAYBREAK_CONFIGS=config)

    assert run["state"] == "failed"
    assert run["tasks"]["convert"] == ["success", 1]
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
