"""The example alert rules, judged by Prometheus itself."""

import subprocess

import pytest
import yaml

from tests.cluster.minio import program
from tests.support import ROOT

pytestmark = pytest.mark.full

RULES = ROOT / "deploy/alerts.yaml"
SAMPLES = {  # one each, as a task leaves them
    "health": {"sound": 0, "held": 1, "broken": 2},
    "next_day_calibration": {"sound": 1.05, "skewed": 0.7},
    "status_timestamp": {"sound": 0},
}
FIRING = {
    "10h": {"DaybreakFailing": "broken", "DaybreakNeedsAttention": "held", "DaybreakMiscalibrated": "skewed"},
    "31h": {"DaybreakSilent": "sound"},
}


def test_each_rule_fires_for_the_model_in_trouble_and_no_other(tmp_path):
    series = [
        {"series": f'airflow_daybreak_{name}{{model="{model}"}}', "values": str(value)}
        for name, values in SAMPLES.items()
        for model, value in values.items()
    ]
    expected = [
        {
            "expr": 'sum by (alertname, model) (ALERTS{alertstate="firing"})',
            "eval_time": time,
            "exp_samples": [
                {"labels": f'{{alertname="{name}",model="{model}"}}', "value": 1} for name, model in alerts.items()
            ],
        }
        for time, alerts in FIRING.items()
    ]
    case = {"interval": "1h", "input_series": series, "promql_expr_test": expected}
    (path := tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))

    done = subprocess.run([program("promtool"), "test", "rules", path], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr
