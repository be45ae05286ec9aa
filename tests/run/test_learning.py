"""Settings that change what is learnt, judged by what the exported model predicts."""

import numpy as np
import pyarrow as pa
import pytest

from tests.projects import copy_of
from tests.runs import Project, logged

pytestmark = pytest.mark.slow


def test_scores_stay_calibrated_when_negatives_are_sampled(tmp_path):
    project = Project(tmp_path)
    project.write(1, logged(1, rows=30_000).rows)
    result = project.run(1, "train.negative_rate=0.2")

    assert result.rows.trained < 12_000
    assert result.metrics.calibration == pytest.approx(1, abs=0.12)


def test_rows_of_no_weight_teach_nothing_and_count_for_nothing(tmp_path):
    rows, project = logged(1, rows=16_000).rows, Project(tmp_path, weight="w")
    is_real = np.arange(len(rows)) % 2 == 0
    clicks = np.where(is_real, rows["click"], 1)
    project.write(1, rows.drop_columns("click").append_column("click", [clicks]).append_column("w", [is_real * 2.5]))
    metrics = project.run(1).metrics

    assert metrics.auc > 0.65
    assert metrics.calibration == pytest.approx(1, abs=0.15)


def test_a_list_with_large_weights_is_learnt_as_well_as_one_without(tmp_path):
    rows, random = logged(1, rows=8000).rows, np.random.default_rng(0)
    seconds = [f"{first}|{second}" for first, second in random.integers(200, 600, (len(rows), 2))]
    project = Project(tmp_path)
    project.write(1, rows.append_column("seconds", pa.array(seconds)))

    plain = project.run(1, mode="dry_run")
    weighted = project.run(1, "features.multi_hot=[{name: tags, separator: '|', weights: seconds}]")

    assert weighted.metrics.ne < plain.metrics.ne + 0.01


def test_a_champion_without_a_penalty_goes_on_without_one_unless_one_is_set(tmp_path):
    project = Project(tmp_path, days=2)
    first = project.run(1, "train.penalty=off")

    assert project.run(2, until="encode").parent == first.version
    assert project.run(2, "train.penalty=10", until="encode").parent is None


def test_each_reader_trains_the_same_model(two_network_days, tmp_path):
    for name, setting in {"petastorm": "train.reader=petastorm", "tfrecord": "train.format=tfrecord"}.items():
        result = Project(tmp_path / name, days=1).run(1, setting)

        assert result.metrics.logloss == pytest.approx(two_network_days.results[0].metrics.logloss, abs=1e-5)


@pytest.mark.parametrize("change", ["model.top_mlp=[8, 1]", "train.optimizer=adagrad"])
def test_another_network_starts_fresh_and_says_so(two_network_days, tmp_path, change, capsys):
    assert copy_of(two_network_days, tmp_path).run(3, change, until="encode").parent is None
    assert f"Starts fresh: {change.partition('=')[0]}" in capsys.readouterr().err
