import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from daybreak.storage.artifacts import unique_name
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate
from daybreak.validation.metrics import evaluate
from tests.support import InlineCluster


def evaluated(folder, labels, scores, champion=None, weights=None, files=2, cluster=None):
    columns = {"label": np.int8(labels), "weight": np.ones(len(labels)) if weights is None else weights}
    columns |= {"candidate": np.float32(scores)} | ({} if champion is None else {"champion": np.float32(champion)})
    table, size, written = pa.table(columns), -(-len(labels) // files), []
    for start in range(0, len(table), size):
        written.append(locate(folder) / unique_name(".parquet"))
        write_table(written[-1], table[start : start + size])
    return evaluate(cluster or InlineCluster(), written, len(labels), champion is not None)


def simulated(rows, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(-1.5, 1, rows)
    scores = [np.float32(1 / (1 + np.exp(-logits - random.normal(0, 0.5, rows)))) for _ in range(2)]
    return random.random(rows) < 1 / (1 + np.exp(-logits)), *scores


@pytest.mark.parametrize(("rows", "decimals"), [(500, 1), (5000, 8), (600_000, 8), (600_000, 2)])
def test_weighted_metrics_equal_scikit_learns(tmp_path, rows, decimals):
    labels, scores, _ = simulated(rows)
    scores, weights = scores.round(decimals), np.random.default_rng(1).exponential(size=rows)
    found = evaluated(tmp_path, labels, scores, weights=weights, files=3).candidate
    logloss, rate = log_loss(labels, scores, sample_weight=weights), np.average(labels, weights=weights)

    assert found.auc == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), abs=1e-6)
    assert found.logloss == pytest.approx(logloss, abs=1e-6)
    assert found.ne == pytest.approx(logloss / log_loss(labels, np.full(rows, rate), sample_weight=weights), abs=1e-6)
    assert found.calibration == pytest.approx(np.average(scores, weights=weights) / rate, abs=1e-6)


@pytest.mark.slow
def test_auc_is_not_an_average_over_workers(tmp_path, cluster):
    assert evaluated(tmp_path, [0, 1, 0, 1], [0.1, 0.2, 0.8, 0.9], cluster=cluster).candidate.auc == 0.75


def test_one_class_has_a_logloss_and_no_auc(tmp_path):
    found = evaluated(tmp_path, [0, 0], [0.5, 0.5]).candidate

    assert (found.auc, found.logloss) == (None, pytest.approx(np.log(2)))


def test_errors_match_the_spread_over_repeated_holdouts(tmp_path):
    runs = [evaluated(tmp_path, *simulated(2000, seed), files=1) for seed in range(150)]
    spreads = {
        "auc_error": [run.candidate.auc for run in runs],
        "auc_difference_error": [run.candidate.auc - run.champion.auc for run in runs],
        "ne_difference_error": [run.candidate.ne - run.champion.ne for run in runs],
    }

    for name, values in spreads.items():
        assert np.mean([getattr(run, name) for run in runs]) == pytest.approx(np.std(values), rel=0.2)
