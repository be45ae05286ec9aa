"""Which work the driver does itself."""

import shutil
import sys
import time
from threading import Barrier
from weakref import WeakSet

import pyarrow as pa
import pytest

from daybreak.config.operations import SparkConfig
from daybreak.evaluation.scoring import StoredModel, loaded
from daybreak.evaluation.unseen_days import look_at
from daybreak.ingest.convert import Converter
from daybreak.run.resources import ENCODING_COST, row_width
from daybreak.spark import Cluster, InlineCluster
from daybreak.spark.cluster import SMALL_FILE_BYTES, SMALL_VALUES
from daybreak.storage.uris import locate
from tests.runs import CONFIG, QUICK, ROWS, Project, day, logged


@pytest.fixture
def unstarted(monkeypatch):
    """A cluster with the default settings, in a process that cannot import Spark."""
    for name in ("pyspark", "pyspark.sql"):
        monkeypatch.setitem(sys.modules, name, None)
    return Cluster(SparkConfig())


@pytest.mark.parametrize("size", [{"file_bytes": SMALL_FILE_BYTES + 1}, {"values": SMALL_VALUES + 1}])
def test_large_work_goes_to_spark_even_after_small_work(unstarted, size):
    driver = unstarted.sized_for(file_bytes=SMALL_FILE_BYTES, values=SMALL_VALUES)

    assert isinstance(driver, InlineCluster)
    assert driver.sized_for(**size) is unstarted


@pytest.mark.usefixtures("unstarted")
@pytest.mark.parametrize("settings", [{"master": "yarn"}, {"master": "local[2]"}, {"conf": {"spark.ui.enabled": True}}])
def test_a_spark_that_the_config_sets_up_gets_all_the_work(settings):
    cluster = Cluster(SparkConfig(**settings))

    assert cluster.sized_for(values=1) is cluster


def test_so_does_spark_submits(unstarted, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")

    assert unstarted.sized_for(values=1) is unstarted


def test_the_driver_runs_a_task_on_each_core_at_once(unstarted, monkeypatch):
    monkeypatch.setattr("daybreak.spark.cluster.cores", lambda: 3)
    all_running = Barrier(3, timeout=60)

    def doubled(number):
        all_running.wait()
        return 2 * number

    assert unstarted.sized_for().map(doubled, range(6)) == [0, 2, 4, 6, 8, 10]


def test_the_drivers_threads_load_a_model_once(unstarted, monkeypatch, tmp_path):
    class SlowKind:
        def load(self, folder):
            time.sleep(0.05)
            return object()

    monkeypatch.setattr("daybreak.spark.cluster.cores", lambda: 4)

    scorers = unstarted.sized_for().map(loaded, [StoredModel(locate(tmp_path), SlowKind())] * 4)

    assert len(set(scorers)) == 1


def test_the_second_look_holds_one_model_at_a_time_in_the_driver(unstarted, monkeypatch, tmp_path):
    held, counts = WeakSet(), []

    class SlowKind:
        def load(self, folder):
            held.add(scorer := SlowKind())
            time.sleep(0.05)
            counts.append(len(held))
            return scorer

    monkeypatch.setattr("daybreak.spark.cluster.cores", lambda: 4)

    look_at(unstarted.sized_for(), None, [], {name: StoredModel(locate(tmp_path), SlowKind()) for name in "abcd"}, [])

    assert counts == [1, 1, 1, 1]


def test_a_large_days_small_holdout_is_scored_without_spark(tmp_path, unstarted, monkeypatch):
    project = Project(tmp_path, days=1, model=QUICK)
    project.run(1, until="train")
    width = row_width(Converter(project.config().logs, project.work, unstarted).convert(day(1), strict=True), ())
    monkeypatch.setattr("daybreak.spark.cluster.SMALL_VALUES", width * ROWS / 2)
    monkeypatch.setattr("daybreak.run.resources.ENCODING_COST", 1)

    assert project.run(1, cluster=unstarted).status == "promoted"


def test_a_day_that_is_small_to_encode_may_be_large_to_score(tmp_path, unstarted, monkeypatch):
    project = Project(tmp_path, days=1, model=QUICK)
    width = row_width(Converter(project.config().logs, project.work, unstarted).convert(day(1), strict=True), ())
    monkeypatch.setattr("daybreak.spark.cluster.SMALL_VALUES", 0.15 * width * ROWS)

    assert project.run(1, cluster=unstarted, until="train").stage == "train"
    with pytest.raises(ImportError, match="pyspark"):
        project.run(1, cluster=unstarted)


def test_a_small_day_needs_no_spark(project, unstarted):
    assert project.run(3, cluster=unstarted).status == "promoted"


@pytest.mark.parametrize(
    ("items", "history"), [(100, []), (1, [{"name": "seen", "by": "user", "of": "item", "last": 100}])]
)
def test_a_day_of_few_columns_is_not_small_if_they_hold_long_lists(tmp_path, unstarted, monkeypatch, items, history):
    monkeypatch.setattr("daybreak.spark.cluster.SMALL_VALUES", 50 * ROWS * ENCODING_COST)
    project, rows = Project(tmp_path, model=QUICK, features=CONFIG["features"] | {"history": history}), logged(1).rows
    tags = pa.repeat("|".join(map(str, range(items))), len(rows))
    project.write(1, rows.drop_columns("tags").append_column("tags", tags))

    with pytest.raises(ImportError, match="pyspark"):
        project.run(1, cluster=unstarted, until="encode")


@pytest.mark.slow
@pytest.mark.full
def test_the_driver_learns_and_measures_what_spark_does(tmp_path, cluster, monkeypatch):
    def examples(project):
        return [locate(file).read() for file in project.run(1, until="encode").files]

    monkeypatch.setattr("daybreak.spark.cluster.cores", lambda: cluster.slots)
    monkeypatch.setattr("daybreak.spark.cluster._has_session", lambda: False)
    here = Project(tmp_path / "here", days=1, model=QUICK)
    there = Project(shutil.copytree(here.folder, tmp_path / "there"))
    ours, theirs = here.run(1, cluster=Cluster(SparkConfig())), there.run(1, cluster=cluster)

    assert examples(here) == examples(there)
    assert (ours.rows, ours.metrics) == (theirs.rows, theirs.metrics)
