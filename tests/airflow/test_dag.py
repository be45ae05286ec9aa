import json
from itertools import pairwise

import pytest

from tests.support import write_config

TASKS = ["day", "convert", "check", "encode", "shard", "train", "validate", "promote"]
DESCRIBE = """
import sys
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk.exceptions import ParamValidationError
from airflow.serialization.serialized_objects import DagSerialization

def accepts(dag, day):
    try:
        dag.params.get_param("day").resolve(day)
    except ParamValidationError:
        return False
    return True

def describe(dag):
    return {
        "stored": DagSerialization.to_dict(dag)["dag"],
        "upstream": {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks},
        "configs": sorted({task.config_path for task in dag.tasks if hasattr(task, "config_path")}),
        "accepts": [day for day in (None, "2026-03-01", "2026-02-30", "today", 1) if dag.params and accepts(dag, day)],
    }

bag = DagBag()
dags = {name: describe(dag) for name, dag in bag.dags.items()}
answer({"dags": dags, "errors": bag.import_errors, "modules": list(sys.modules)})
"""
RESOLVE = """
import json, sys
from datetime import datetime
from daybreak_airflow.days import data_day

cases = json.loads(sys.argv[1])
answer({
    name: data_day(asked, start and datetime.fromisoformat(start), datetime.fromisoformat(after), zone)
    for name, (asked, start, after, zone, _) in cases.items()
})
"""
RUNS = {
    "scheduled": (None, "2026-03-01T00:00Z", "2026-03-02T00:00Z", "UTC", "2026-03-01"),
    "scheduled, east": (None, "2026-02-28T15:00Z", "2026-03-01T15:00Z", "Asia/Tokyo", "2026-03-01"),
    "a day of 25 hours": (None, "2026-10-24T22:00Z", "2026-10-25T23:00Z", "Europe/Paris", "2026-10-25"),
    "backfill": (None, "2026-01-05T00:00Z", "2026-03-02T09:00Z", "UTC", "2026-01-05"),
    "dateless, west": (None, None, "2026-03-02T03:00Z", "America/New_York", "2026-02-28"),
    "dateless, east": (None, None, "2026-03-01T16:00Z", "Asia/Tokyo", "2026-03-01"),
    "asked for": ("2025-12-24", "2026-03-01T00:00Z", "2026-03-02T00:00Z", "UTC", "2025-12-24"),
}


@pytest.fixture(scope="module")
def parsed(airflow_without_database):
    home = airflow_without_database.home
    for folder, name, zone in (("a", "ads", "Asia/Tokyo"), ("b", "feed", "UTC"), ("twin", "ads", "UTC")):
        (home / folder).mkdir()
        keys = {"source": {"path": "{day}.csv"}, "label": "click", "features": {"numeric": ["price"]}}
        write_config(home / folder, name=name, timezone=zone, **keys)
    (home / "typo.yaml").write_text("name: shop\nlable: click\n")
    configs = f"typo.yaml, a/daybreak.yaml,absent.yaml,{home}/b/daybreak.yaml:twin/daybreak.yaml"
    return airflow_without_database.ask(DESCRIBE, DAYBREAK_CONFIGS=configs)


def test_every_dag_parses_and_a_broken_config_hides_no_other(parsed):
    assert parsed["errors"] == {}
    assert {name for name in parsed["dags"] if not name.startswith("broken_config_")} == {"ads", "feed"}


def test_each_broken_config_is_an_unpaused_dag_that_names_the_cause(parsed):
    broken = {name.split("_")[2]: dag["stored"] for name, dag in parsed["dags"].items() if "broken" in name}

    assert "Did you mean 'label'" in broken["typo"]["description"]
    assert "There is no config at" in broken["absent"]["description"]
    assert "as has an earlier config" in broken["daybreak"]["description"]
    assert {dag["is_paused_upon_creation"] for dag in broken.values()} == {False}


def test_the_stages_run_in_order_after_the_day_is_resolved(parsed):
    expected = {task: sorted({"day", before}) for before, task in pairwise(TASKS)}

    assert parsed["dags"]["ads"]["upstream"] == {"day": []} | expected


def test_the_dag_runs_daily_in_the_configs_zone_one_run_at_a_time(parsed):
    dag = parsed["dags"]["ads"]["stored"]

    assert dag["timetable"]["__type"].endswith(".CronDataIntervalTimetable")
    assert dag["timetable"]["__var"] == {"expression": "0 0 * * *", "timezone": "Asia/Tokyo"}
    assert (dag["timezone"], dag["max_active_runs"], dag.get("catchup", False)) == ("Asia/Tokyo", 1, False)


def test_a_relative_config_path_is_made_absolute(parsed, airflow_without_database):
    assert parsed["dags"]["ads"]["configs"] == [f"{airflow_without_database.home}/a/daybreak.yaml"]


def test_the_trigger_form_takes_a_real_day_or_none(parsed):
    assert parsed["dags"]["ads"]["accepts"] == [None, "2026-03-01"]


def test_parsing_loads_no_heavy_library(parsed):
    assert not {"tensorflow", "keras", "pyspark", "pyarrow", "horovod"} & set(parsed["modules"])


def test_each_kind_of_run_gets_its_day_in_the_configs_zone(airflow_without_database):
    days = airflow_without_database.ask(RESOLVE, json.dumps(RUNS))

    assert days == {name: case[-1] for name, case in RUNS.items()}
