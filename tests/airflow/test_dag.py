import json
from itertools import pairwise

import pytest

from daybreak.storage.s3 import S3Location
from daybreak_airflow.local import BUNDLES
from tests.airflow.configs import config_in

TASKS = ["day", "wait", "convert", "check", "encode", "shard", "train", "validate", "promote"]
FORMS = [
    {},
    {"day": "2026-03-01", "start_fresh": True, "workers": 24, "dry_run": True},
    *({"day": day} for day in ("2026-02-30", "today", 1)),
    *({"workers": workers} for workers in (0, 25, 1.5)),
    {"dry_run": "no"},
]
DESCRIBE = """
import json, os, runpy, shutil, sys, time
from airflow.dag_processing.bundles.manager import DagBundlesManager
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import conf
from airflow.sdk.exceptions import ParamValidationError
from airflow.serialization.serialized_objects import DagSerialization

def accepts(dag, form):
    try:
        [dag.params.get_param(key).resolve(value) for key, value in form.items()]
    except ParamValidationError:
        return False
    return True

def describe(dag):
    return {
        "stored": DagSerialization.to_dict(dag)["dag"],
        "upstream": {task.task_id: sorted(task.upstream_task_ids - {"day"}) for task in dag.tasks},
        "limits": {task.task_id: [task.pool, task.execution_timeout] for task in dag.tasks},
        "places": {task.task_id: [task.queue, task.executor_config] for task in dag.tasks},
        "configs": sorted({task.config_path for task in dag.tasks if hasattr(task, "config_path")}),
        "accepts": [form for form in json.loads(sys.argv[1]) if "workers" in dag.params and accepts(dag, form)],
    }

def parse():
    # The seconds of CPU that it takes, which other work on the machine does not change.
    started = time.process_time()
    found = runpy.run_path(f"{os.environ['AIRFLOW__CORE__DAGS_FOLDER']}/daybreak_retraining.py")
    return [name for name in found if name.startswith("dag:")], time.process_time() - started

connections = []
sys.addaudithook(lambda event, arguments: event.startswith(("socket.connect", "http")) and connections.append(event))
unfetched, seconds = parse()
assert not connections
DagBundlesManager().get_bundle("dags-folder").initialize()
connections.clear()
bag = DagBag()
dags = {name: describe(dag) for name, dag in bag.dags.items()}
found = {"dags": dags, "errors": bag.import_errors, "modules": list(sys.modules), "connections": list(connections)}

del os.environ["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"]
conf.invalidate_cache()
shutil.rmtree("daybreak-configs")
answer(found | {"unfetched": unfetched, "seconds": seconds, "without_bundle": parse()[0]})
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("airflow")


@pytest.fixture(scope="module")
def parsed(ask_new_airflow, home):
    stages = {"train": {"queue": "gpu", "executor_config": {"pod_template_file": "/pods/gpu.yaml"}}}
    settings = {"start_at": "03:30", "gpu_pool": "gpus", "train_timeout_hours": 2, "stages": stages}
    configs = {
        "a": {"name": "ads", "timezone": "Asia/Tokyo", "airflow": settings},
        "b": {"name": "feed"},
        "twin": {"name": "ads"},
        "remote": {"name": "remote"},
        "mute": {"name": "mute", "airflow": {"notify": [{"notifier": "pathlib.Path"}]}},
    }
    for folder, keys in configs.items():
        (home / folder).mkdir()
        config_in(home / folder, **keys)
    (home / "mute/daybreak.yaml").rename(home / "mute.yaml")
    (home / "typo.yaml").write_text("name: shop\nlable: click\n")
    remote = S3Location("s3://configs/remote.yaml")
    remote.create_bucket()
    remote.write((home / "remote/daybreak.yaml").read_bytes())
    listed = f"typo.yaml, a/daybreak.yaml,absent.yaml,{home}/b/daybreak.yaml:twin/daybreak.yaml,mute.yaml,{remote}"
    variables = {"DAYBREAK_CONFIGS": listed, "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(BUNDLES)}
    return ask_new_airflow(home, DESCRIBE, json.dumps(FORMS), **variables)


def test_every_dag_parses_and_a_broken_config_hides_no_other(parsed):
    expected = {name + kind for name in ("ads", "feed", "remote") for kind in ("", "_rollback", "_decide", "_cleanup")}

    assert parsed["errors"] == {}
    assert {name for name in parsed["dags"] if not name.startswith("broken_config_")} == expected


def test_a_later_config_of_the_same_name_takes_over_no_dag(parsed, home):
    used = {path for name, dag in parsed["dags"].items() if name.startswith("ads") for path in dag["configs"]}

    assert used == {str(home / "a/daybreak.yaml")}


def test_each_broken_config_is_an_unpaused_dag_that_names_the_cause(parsed):
    broken = {name.split("_")[2]: dag["stored"] for name, dag in parsed["dags"].items() if "broken" in name}

    assert "Did you mean 'label'" in broken["typo"]["description"]
    assert "There is no config at" in broken["absent"]["description"]
    assert "as has an earlier config" in broken["daybreak"]["description"]
    assert "pathlib.Path: it is not an Airflow notifier" in broken["mute"]["description"]
    assert {dag["is_paused_upon_creation"] for dag in broken.values()} == {False}


def test_the_stages_run_in_order_after_the_logs_have_come(parsed):
    expected = {task: [before] for before, task in pairwise(TASKS[1:])}

    assert expected.items() <= parsed["dags"]["ads"]["upstream"].items()


def test_the_dag_runs_daily_at_the_configs_time_and_a_waiting_run_holds_up_no_other(parsed):
    dag = parsed["dags"]["ads"]["stored"]

    assert dag["timetable"]["__type"].endswith(".CronDataIntervalTimetable")
    assert dag["timetable"]["__var"] == {"expression": "30 3 * * *", "timezone": "Asia/Tokyo"}
    assert (dag["timezone"], dag.get("catchup", False)) == ("Asia/Tokyo", False)
    assert dag.get("max_active_runs") != 1


def test_stages_have_time_limits_and_only_training_takes_a_gpu(parsed):
    limits = {task: parsed["dags"]["ads"]["limits"][task] for task in TASKS[2:]}

    assert limits == dict.fromkeys(TASKS[2:], ["default_pool", "4:00:00"]) | {"train": ["gpus", "2:00:00"]}  # noqa: RUF024


def test_a_stage_goes_to_its_own_queue_and_pod(parsed):
    places = parsed["dags"]["ads"]["places"]

    assert places.pop("train") == ["gpu", {"pod_template_file": "/pods/gpu.yaml"}]
    assert all(place == ["default", {}] for place in places.values())


def test_tasks_read_the_config_itself_by_its_full_address(parsed, home):
    assert parsed["dags"]["ads"]["configs"] == [f"{home}/a/daybreak.yaml"]
    assert parsed["dags"]["remote"]["configs"] == ["s3://configs/remote.yaml"]


def test_the_trigger_form_refuses_what_cannot_run(parsed):
    assert parsed["dags"]["ads"]["accepts"] == FORMS[:2]


def test_parsing_loads_no_heavy_library(parsed):
    assert not {"tensorflow", "keras", "pyspark", "pyarrow", "horovod"} & set(parsed["modules"])


def test_the_first_parse_takes_under_a_second(parsed):
    assert parsed["seconds"] < 1


def test_a_config_on_s3_is_fetched_by_the_bundle_and_never_by_a_parse(parsed):
    assert "dag:remote" not in parsed["unfetched"]
    assert "remote" in parsed["dags"]
    assert parsed["connections"] == []


def test_a_config_on_s3_still_makes_its_dags_without_the_bundle(parsed):
    assert "dag:remote" in parsed["without_bundle"]
