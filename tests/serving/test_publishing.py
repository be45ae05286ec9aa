import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import urlopen

import psutil
import pytest
from typer.testing import CliRunner

from daybreak.cli.main import app
from daybreak.consumer import load_champion, load_version
from daybreak.errors import TransientError
from daybreak.registry import decisions
from daybreak.serving.publishing import publish_all, tf_serving
from daybreak.spark import InlineCluster
from daybreak.storage.artifacts import checksums
from daybreak.storage.uris import locate
from tests.runs import day, logged

FOLDER = "publish.tf_serving=serving"


@pytest.fixture
def daybreak(project, monkeypatch):
    """Run a command in this process, which knows the quick kind of model, and give its JSON."""
    monkeypatch.setattr("daybreak.cli.main.keep_stdout_for_results", lambda: None)
    monkeypatch.setattr("daybreak.cli.main.signal.signal", lambda *_: None)
    monkeypatch.setattr("daybreak.spark.Cluster", InlineCluster)

    def run(name, *arguments, setting=FOLDER):
        command = [name, str(project.path), *map(str, arguments), "--set", setting, "--json"]
        return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)

    return run


def numbers_in(folder):
    return sorted({int(entry.location.relative_to(folder).partition("/")[0]) for entry in folder.walk()})


def loaded_from(project, folder):
    """Name the version that TensorFlow Serving would load: that with the highest number."""
    found, registry = checksums(folder / str(numbers_in(folder)[-1])), project.registry
    return next(name for name in registry.names() if checksums(registry.folder(name) / "saved_model") == found)


def published(project, *settings):
    config = project.config(*settings)
    return publish_all(config.publish, project.registry, config.folder)


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_the_highest_version_follows_approval_rollback_force_and_runs(project, daybreak, bucket, store):
    folder = bucket / "ads" if store == "s3" else locate(project.folder / "serving")
    setting = {"setting": f"publish.tf_serving={folder}"}

    third = daybreak("propose", "--day", day(3), **setting)["version"]
    assert loaded_from(project, folder) == project.second
    daybreak("approve", "--version", third, "--champion", project.second, **setting)
    assert loaded_from(project, folder) == third
    daybreak("rollback", **setting)
    assert loaded_from(project, folder) == project.second
    daybreak("promote", "--force", "--version", third, "--reason", "It is sound.", **setting)
    assert loaded_from(project, folder) == third
    result = daybreak("run", "--from", day(4), "--to", day(4), **setting)
    assert loaded_from(project, folder) == result["version"] == result["published"][0]["champion"]
    assert str(numbers_in(folder)[-1]) == result["published"][0]["published_as"]
    assert len(numbers_in(folder)) == tf_serving.KEPT_VERSIONS
    assert store == "s3" or len(list(folder.path.iterdir())) == tf_serving.KEPT_VERSIONS


def test_a_failure_leaves_the_promotion_standing_and_a_repeat_catches_up(project, daybreak):
    (blocker := project.folder / "serving").write_text("a file")
    result = daybreak("run", "--day", day(3))

    assert (result["status"], project.registry.pointer().champion) == ("promoted", result["version"])
    assert "publish.tf_serving is not up to date" in result["notes"][-1]
    with pytest.raises(TransientError, match="tf_serving failed"):
        daybreak("publish")
    blocker.unlink()
    assert daybreak("run", "--day", day(3))["published"][0]["error"] is None
    assert loaded_from(project, locate(blocker)) == result["version"]


def test_the_health_shows_a_target_that_has_failed_or_has_missed_a_rollback(project, daybreak):
    def problems():
        return [each["reason"] for each in daybreak("status")["problems"] if "`daybreak publish " in each["remedy"]]

    (blocker := project.folder / "serving").write_text("a file")
    daybreak("run", "--day", day(2))
    (failed,) = problems()
    assert failed.startswith("publish.tf_serving is not up to date.")
    assert str(blocker) in failed
    blocker.unlink()
    daybreak("publish")
    assert problems() == []
    decisions.rollback(project.registry, None, False, "")  # as by a command that is killed before it publishes
    assert problems() == [f"publish.tf_serving is not known to have the champion, {project.first}."]


def test_gc_after_a_rollback_changes_nothing_that_is_published(project, daybreak):
    folder = locate(project.folder / "serving")
    daybreak("run", "--day", day(3))
    daybreak("rollback")
    before = checksums(folder)
    daybreak("gc")

    assert daybreak("publish")["published"][0]["champion"] == project.second
    assert checksums(folder) == before


def test_publishing_again_changes_nothing_but_what_is_damaged(project):
    (first,), before = published(project, FOLDER), project.snapshot()

    assert (published(project, FOLDER), project.snapshot()) == ([first], before)
    (project.folder / f"serving/{first.published_as}/weights.json").write_text("rot")
    assert published(project, FOLDER) == [first]
    assert loaded_from(project, locate(project.folder / "serving")) == project.second


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_copy_that_is_cut_short_leaves_nothing_that_would_be_loaded(tmp_path, bucket, store):
    source, target = locate(tmp_path / "source"), (bucket if store == "s3" else locate(tmp_path)) / "serving/7"
    for name in ("saved_model.pb", "fingerprint.pb", "variables/variables.index"):
        (source / name).write(name.encode())
    files = checksums(source)
    (source / "variables/variables.index").write(b"rot")

    with pytest.raises(TransientError, match="differs"):
        tf_serving._put(source, files, target)
    assert not (target / "saved_model.pb").exists()
    assert not (tmp_path / "serving/7").exists()
    (source / "variables/variables.index").write(b"variables/variables.index")
    tf_serving._put(source, files, target)
    assert checksums(target) == files
    assert not list(tmp_path.glob("serving/.*"))


def test_a_rollback_during_publishing_is_published_too(project, monkeypatch):
    def put_and_roll_back(*arguments, put=tf_serving._put):
        put(*arguments)
        decisions.rollback(project.registry, project.first, False, "")

    monkeypatch.setattr(tf_serving, "_put", put_and_roll_back)

    assert published(project, FOLDER)[0].champion == project.first
    assert loaded_from(project, locate(project.folder / "serving")) == project.first


def test_others_versions_are_kept_and_a_higher_one_is_named(project):
    for number in (1, 2, 3, 20260301120000):
        locate(project.folder / f"serving/{number}/saved_model.pb").write(b"theirs")

    assert "has a version 20260301120000 that is not from this registry" in published(project, FOLDER)[0].error
    assert len(numbers_in(locate(project.folder / "serving"))) == 5


def test_mlflow_without_a_server_or_its_client_says_what_is_missing_and_stops_no_other_target(project, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    folder, unnamed = published(project, FOLDER, "publish.mlflow={model: ads}")
    (absent,) = published(project, "publish.mlflow={model: ads, tracking_uri: 'http://127.0.0.1'}")

    assert folder.error is None
    assert "MLFLOW_TRACKING_URI" in unnamed.error
    assert "daybreak[mlflow]" in absent.error


@pytest.fixture
def mlflow_server(tmp_path, monkeypatch):
    """Gives an address, and a function that starts MLflow's own server there. Until then, it refuses connections."""
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    for name, value in (quiet | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}).items():
        monkeypatch.setenv(name, value)
    reserved, started = socket.socket(), []
    reserved.bind(("127.0.0.1", 0))
    uri = f"http://127.0.0.1:{(port := reserved.getsockname()[1])}"

    def start():
        reserved.close()
        stores = {
            "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{tmp_path}/mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(tmp_path / "artifacts"),
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        }
        command = [sys.executable, "-m", "flask", "--app", "mlflow.server:app", "run", "--port", str(port)]
        started.append(subprocess.Popen(command, env=os.environ | stores, cwd=tmp_path))
        while started[0].poll() is None:
            with suppress(OSError), urlopen(f"{uri}/health"):
                return
            time.sleep(0.2)
        pytest.fail("MLflow's server has ended")

    yield uri, start
    for process in started:
        for each in (*psutil.Process(process.pid).children(recursive=True), process):
            each.kill()
        process.wait()


@pytest.mark.full
def test_mlflow_catches_up_follows_a_rollback_and_gives_the_model_back(project, daybreak, mlflow_server):
    (uri, start), rows = mlflow_server, logged(4).rows[:50].to_pandas()
    setting = {"setting": f"publish.mlflow={{model: ads, tracking_uri: '{uri}'}}"}
    missed = daybreak("run", "--day", day(3), **setting)
    assert (missed["status"], missed["published"][0]["published_as"]) == ("promoted", None)
    start()
    import mlflow

    def champions_scores():
        return mlflow.pyfunc.load_model("models:/ads@champion").predict(rows)

    mlflow.set_tracking_uri(uri)
    client, root = mlflow.MlflowClient(uri), project.registry.root.uri
    assert daybreak("publish", **setting) == daybreak("publish", **setting)
    assert champions_scores() == pytest.approx(load_champion(root).score(rows))
    daybreak("rollback", **setting)
    assert champions_scores() == pytest.approx(load_version(root, project.second).score(rows))
    runs = client.search_runs([client.get_experiment_by_name("ads").experiment_id], order_by=["start_time"])
    assert [run.data.tags["daybreak.status"] for run in runs] == ["promoted", "promoted", "rolled_back"]
    assert runs[2].data.metrics["auc"] == pytest.approx(missed["metrics"]["auc"])
    assert runs[2].data.params["train.learning_rate"] == "0.02"
    again = daybreak("promote", "--force", "--version", missed["version"], "--reason", "It is sound.", **setting)
    assert (again["published"][0]["published_as"], len(client.search_model_versions("name = 'ads'"))) == ("1", 2)
    assert champions_scores() == pytest.approx(load_version(root, missed["version"]).score(rows))
