"""Which work the driver does itself."""

import shutil
import sys

import pyarrow as pa
import pytest

from daybreak.config.operations import SparkConfig
from daybreak.spark import Cluster, InlineCluster
from daybreak.spark.cluster import SMALL_FILE_BYTES, SMALL_VALUES
from daybreak.storage.uris import locate
from tests.runs import CONFIG, QUICK, ROWS, Project, logged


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


def test_a_small_day_needs_no_spark(project, unstarted):
    assert project.run(3, cluster=unstarted).status == "promoted"


@pytest.mark.parametrize(
    ("items", "history"), [(100, []), (1, [{"name": "seen", "by": "user", "of": "item", "last": 100}])]
)
def test_a_day_of_few_columns_is_not_small_if_they_hold_long_lists(tmp_path, unstarted, monkeypatch, items, history):
    monkeypatch.setattr("daybreak.spark.cluster.SMALL_VALUES", 50 * ROWS)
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
