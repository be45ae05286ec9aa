"""The figures as OpenTelemetry carries them, and the example alert rules as Prometheus judges them."""

import re
import subprocess

import pytest
import yaml

from daybreak.run.status import Expectations, Records
from tests.airflow.receivers import Otlp, receiving
from tests.cli.test_tasks import TASKS, project_with
from tests.cluster.minio import program
from tests.runs import day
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
SEND = """
import datetime, sys
from airflow.sdk.observability import stats
from airflow.sdk.observability.metrics import stats_utils
from daybreak.run.status import ModelStatus
from daybreak_airflow import metrics

stats.initialize(factory=stats_utils.get_stats_factory(), export_legacy_names=True)  # as a task's process does
metrics.send_status(ModelStatus.model_validate_json(sys.argv[1]))
metrics.send_stage("test", "convert", datetime.timedelta(seconds=2), {"rows": {"read": 6000}})
answer(None)
"""
SHOW_TASKS = """
import datetime, json, sys
from daybreak.run.status import ModelStatus
from daybreak_airflow import approval, metrics

gauges, result = [], json.loads(sys.argv[2])
metrics.stats.gauge = lambda name, value, tags=None: gauges.append([name, value, tags])
metrics.send_status(ModelStatus.model_validate_json(sys.argv[1]))
metrics.send_stage("test", "validate", datetime.timedelta(seconds=2), result)
answer([gauges, approval._body(result, datetime.datetime(2026, 3, 3), "link")])
"""


def test_opentelemetry_gets_every_figure_that_the_rules_name(two_days, ask_new_airflow, tmp_path):
    now = Records(two_days.registry, two_days.work, Expectations("test.yaml", day(3), 3)).status()
    with receiving(Otlp) as collector:
        otel = {"AIRFLOW__METRICS__OTEL_ON": "true", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
        endpoint = f"http://127.0.0.1:{collector.port}"
        ask_new_airflow(tmp_path, SEND, now.model_dump_json(), OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, **otel)

    sent = {metric.name.replace(".", "_"): metric for metric in collector.received}
    assert set(re.findall(r"airflow_daybreak_\w+", RULES.read_text())) <= sent.keys()
    [age], [rows] = (sent[f"airflow_daybreak_{name}"].gauge.data_points for name in ("champion_age_days", "rows_read"))
    assert (age.as_int, age.attributes[0].value.string_value, rows.as_int) == (1, "test", 6000)
    assert "airflow_daybreak_stage_duration" in sent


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


def test_each_task_has_its_own_gauges_and_its_own_lines_in_a_request(ask_new_airflow, tmp_path):
    project = project_with(tmp_path, {name: TASKS[name] for name in ("watch", "click")}, days=2)
    project.run(1)
    result = project.run(2)
    now = Records(project.registry, project.work, Expectations()).status()

    gauges, request = ask_new_airflow(tmp_path, SHOW_TASKS, now.model_dump_json(), result.model_dump_json())

    watch, click = result.tasks.values()
    assert ["daybreak.task_champion_rmse", watch.rmse, {"model": "test", "task": "watch"}] in gauges
    assert ["daybreak.by_model.test.task_candidate_auc.click", click.auc, None] in gauges
    assert {"daybreak.task_next_day_auc", "daybreak.champion_concordance"} <= {name for name, *_ in gauges}
    assert "daybreak.champion_auc" not in {name for name, *_ in gauges}
    assert f"| `watch`, candidate | – | – | {watch.concordance:.4f} | {watch.rmse:.4f} |" in request
    assert f"Its AUC for `click` differs by **{result.task_gains['click'].value:+.4f}**" in request
