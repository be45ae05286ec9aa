"""What earlier releases stored opens whole in this one."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv

from daybreak.consumer import load_champion
from daybreak.errors import PermanentError
from daybreak.registry import decisions
from daybreak.run.garbage_collection import collect_garbage
from daybreak.run.pages import history_page
from tests.promises import beside, ranker
from tests.runs import Project, day

pytestmark = pytest.mark.slow


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def release(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("kind", ["dlrm", "gdmix", "custom"])
def test_a_project_predicts_the_same_and_goes_on_from_its_champion(release, kind):
    project, expected = Project(release / kind), json.loads((release / kind / "expected.json").read_text())
    first, second = (result["version"] for result in expected["results"])
    scores = project.predict(project.folder / f"logs/{day(3)}/part.csv")
    repeated, judged = project.run(2), project.run(2, until="validate")

    np.testing.assert_allclose(scores[:200], expected["scores"], atol=1e-5)
    assert repeated.version == judged.version == second
    assert judged.metrics.auc == expected["results"][1]["metrics"]["auc"]
    assert b"A decision to keep." in history_page(project.registry, project.work)
    third = project.run(3, "train.learning_rate=1e-9", "gate.min_positives=2")
    assert (third.parent, third.rows.trained) == (second, 2000)
    assert third.metrics.auc == pytest.approx(third.champion_metrics.auc, abs=0.05 if kind == "gdmix" else 0.005)
    collect_garbage(project.config(), dry_run=False)
    assert decisions.rollback(project.registry, first, False, "").champion == first


@pytest.mark.parametrize("kind", ["dlrm", "gdmix"])
def test_the_consumer_gives_the_scores_that_the_release_did(release, kind):
    project, expected = Project(release / kind), json.loads((release / kind / "expected.json").read_text())
    rows = csv.read_csv(project.folder / f"logs/{day(3)}/part.csv")[:200].to_pylist()

    np.testing.assert_allclose(load_champion(project.registry.root.uri).score(rows), expected["scores"], atol=1e-5)


@pytest.mark.parametrize("archive", beside.ARCHIVES, ids=lambda path: path.name)
def test_a_model_with_its_tables_beside_predicts_the_same_and_its_chains_go_on(archive, tmp_path):
    project = beside.unpacked(archive, tmp_path)
    earlier = project.registry.names()

    np.testing.assert_allclose(
        beside.scores_of(project), json.loads((tmp_path / "expected.json").read_text()), atol=1e-5
    )
    third = project.registry.version(project.run(3).version)
    assert {path.partition("/")[0] for path in third.links if "/tables/" in path} == set(earlier)


@pytest.mark.parametrize("archive", ranker.ARCHIVES, ids=lambda path: path.name)
def test_a_model_with_tasks_history_and_a_vector_predicts_the_same_and_goes_on(archive, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    project, expected = Project(tmp_path), json.loads((tmp_path / "expected.json").read_text())
    champion, found = project.registry.pointer().champion, ranker.predictions_of(project)

    np.testing.assert_allclose([found[name] for name in expected], [*expected.values()], rtol=1e-4)
    third = project.run(3, "train.learning_rate=1e-9")
    assert third.parent == champion
    assert third.metrics.auc == pytest.approx(third.champion_metrics.auc, abs=0.005)


@pytest.mark.full
def test_a_project_moves_its_tables_beside_and_goes_on_from_its_champion(release):
    project = Project(release / "dlrm")
    champion = project.registry.pointer().champion
    third = project.run(3, "train.learning_rate=1e-9", "gate.min_positives=2", "export.tables=beside")

    assert third.parent == champion
    assert third.metrics.auc == pytest.approx(third.champion_metrics.auc, abs=0.005)


@pytest.mark.parametrize(
    "pattern",
    [
        "models/*/champion.json",
        "models/*/versions/*/version.json",
        "models/*/outcomes/*",
        "work/*/clean/*/*/manifest.json",
        "work/*/runs/*/plan.json",
    ],
)
def test_a_newer_format_is_refused(release, pattern):
    for file in (release / "dlrm").glob(pattern):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99, "unknown": 1}))

    with pytest.raises(PermanentError, match=r"has format version 99.*Upgrade Daybreak"):
        Project(release / "dlrm").run(2)


def test_an_unknown_key_at_any_depth_of_any_manifest_is_no_damage(release):
    def with_a_key(value, name=""):
        is_record = isinstance(value, dict) and name in ("", "model", "rows", "split", "evaluation", "meaning")
        return {key: with_a_key(item, key) for key, item in value.items()} | {"later": 1} if is_record else value

    project, expected = Project(release / "dlrm"), json.loads((release / "dlrm/expected.json").read_text())
    for file in (*project.folder.glob("work/**/*.json"), *project.folder.glob("models/*/outcomes/*.json")):
        file.write_text(json.dumps(with_a_key(json.loads(file.read_text()))))
    for file in project.folder.glob("models/*/versions/*/version.json"):
        file.write_text(json.dumps(with_a_key(json.loads(file.read_text()))))

    assert project.run(2, until="validate").version == project.run(2).version == expected["results"][1]["version"]


def test_spark_stages_load_and_their_run_goes_on(release, cluster):
    from daybreak.distributed.launcher import ranks_in_this_process
    from daybreak.spark_ml import KerasEstimator, KerasModel
    from tests.spark_ml.models import arrays

    folder, rows = release / "spark_ml", arrays()["x"][:20]
    model, stage = KerasModel.load(str(folder / "model")).getModel(), KerasEstimator.load(str(folder / "estimator"))
    frame = cluster.session.createDataFrame([(row, 1.0) for row in rows.tolist()], "x array<float>, amount double")
    with ranks_in_this_process():
        later = stage.setStore(folder / "store").fit(frame).getModel()

    np.testing.assert_allclose(model(rows), json.loads((folder / "expected.json").read_text()), atol=1e-5)
    assert int(later.optimizer.iterations) == int(model.optimizer.iterations) + 1
