"""The example's config on the demo's streams, whose labels are known."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from daybreak.cli.demo.streams import as_streams, write_streams
from daybreak.storage.uris import locate
from tests.ingest.converting import stored
from tests.runs import Project, day, logged
from tests.support import check_day, converter_for

pytestmark = pytest.mark.slow

EXAMPLE = yaml.safe_load((Path(__file__).parents[3] / "examples/events.yaml").read_text())
# The shuffle follows a hash of each raw row, which the label's column changes. One batch an epoch has no order.
TRAIN = {"learning_rate": 0.02, "batch_size": 8192, "epochs": 15}


@pytest.fixture(scope="module")
def days():
    return [as_streams(logged(number)) for number in (1, 2)]


@pytest.fixture(scope="module")
def project(tmp_path_factory, days, cluster):
    made = Project(tmp_path_factory.mktemp("streams"), source=EXAMPLE["source"], label="clicked", train=TRAIN)
    write_streams(made.folder / "data/events", days)
    made.converted = made.run(1, cluster=cluster, until="convert")
    return made


def test_streams_give_exactly_the_known_labels_and_counts(project, days, cluster):
    truth, result = days[0], project.converted.model_dump(mode="json")
    rows = stored(converter_for(project.config(), cluster).convert(day(1), strict=True))
    labels = truth.labelled.select(["impression", "click"]).to_pylist()

    assert sorted((row["impression"], row["__label"]) for row in rows) == sorted(tuple(row.values()) for row in labels)
    assert result["rows"] == {"read": len(truth.impressions), "kept": 6000, "rejected": 0, "filtered": truth.duplicates}
    assert result["shaping"]["duplicates"] == truth.duplicates > 0
    assert result["events"]["clicked"]["orphans"] == truth.orphans > 0


@pytest.mark.full
def test_the_model_is_that_of_the_labelled_log_and_scores_without_any_stream(project, days, tmp_path):
    labelled = Project(tmp_path, days=1, train=TRAIN)
    request = locate(labelled.write(2, days[1].impressions))

    ours, theirs = project.run(1), labelled.run(1)
    elsewhere = "source.events=[{name: clicked, path: nowhere, key: absent, within: 1h}]"
    scores = project.predict(request.uri, elsewhere, version=ours.version, number=2)

    assert (ours.rows.trained, ours.rows.holdout) == (theirs.rows.trained, theirs.rows.holdout)
    assert ours.metrics.auc > 0.65
    assert len(scores) == len(days[1].impressions)
    np.testing.assert_allclose(scores, labelled.predict(request.uri, version=theirs.version, number=2), atol=1e-3)


def test_a_stalled_stream_fails_the_check_of_even_a_first_day(project, cluster, tmp_path):
    stalled = Project(
        shutil.copytree(project.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("work", "models"))
    )
    for hour in ("05", "06", "07"):
        (stalled.folder / f"data/events/clicks/{day(1)}/{hour}.csv").unlink()

    sound, broken = (
        check_day(each.config(), converter_for(each.config(), cluster).convert(day(1), strict=True), [], [])
        for each in (project, stalled)
    )

    assert sound.passed
    assert len(broken.reasons) == 1
    assert "clicked has no events from 2026-03-01 13:00 to 2026-03-01 16:00" in broken.reasons[0]
