import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from daybreak.config.gate import GateConfig
from daybreak.evaluation import ranking
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.metrics import Metrics
from daybreak.spark import InlineCluster
from daybreak.storage.artifacts import unique_name
from daybreak.storage.tables import write_table
from daybreak.storage.uris import locate


def evaluated(
    folder, labels, scores, champion=None, weights=None, files=2, cluster=None, device=None, group=None, **keys
):
    models = {"candidate": np.float32(scores)} | ({} if champion is None else {"champion": np.float32(champion)})
    columns = {"label": np.int8(labels), "weight": np.ones(len(labels)) if weights is None else weights} | models
    columns |= {name: each for name, each in {"slice:device": device, "group": group}.items() if each is not None}
    table, size, written = pa.table(columns), -(-len(labels) // files), []
    for start in range(0, len(table), size):
        written.append(locate(folder) / unique_name(".parquet"))
        write_table(written[-1], table[start : start + size])
    config = GateConfig(
        slices=() if device is None else ["device"], group_by=None if group is None else "user", max_slice_values=3
    )
    return evaluate(cluster or InlineCluster(), written, list(models), config, **keys)[0]


def simulated(rows, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(-1.5, 1, rows)
    scores = [np.float32(1 / (1 + np.exp(-logits - random.normal(0, 0.5, rows)))) for _ in range(2)]
    return random.random(rows) < 1 / (1 + np.exp(-logits)), *scores


def by_scikit_learn(labels, scores, weights, groups=None):
    logloss, rate = log_loss(labels, scores, sample_weight=weights), np.average(labels, weights=weights)
    mixed = [] if groups is None else [groups == each for each in set(groups[labels]) & set(groups[~labels]) - {0}]
    within = [roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows]) for rows in mixed]
    expected = {
        "auc": roc_auc_score(labels, scores, sample_weight=weights),
        "pr_auc": average_precision_score(labels, scores, sample_weight=weights),
        "logloss": logloss,
        "ne": logloss / log_loss(labels, np.full(len(labels), rate), sample_weight=weights),
        "calibration": np.average(scores, weights=weights) / rate,
        "group_auc": np.average(within, weights=[weights[rows].sum() for rows in mixed]) if mixed else None,
    }
    return pytest.approx(dict(Metrics()) | expected, abs=1e-6)


@pytest.mark.parametrize(("rows", "decimals"), [(500, 1), (5000, 8), (100_000, 8), (100_000, 2)])
def test_weighted_metrics_equal_scikit_learns(tmp_path, monkeypatch, rows, decimals):
    monkeypatch.setattr(ranking, "ROWS_PER_TASK", rows // 7)
    labels, scores, _ = simulated(rows)
    scores, weights = scores.round(decimals), np.random.default_rng(1).exponential(size=rows).round(1)
    found = evaluated(tmp_path, labels, scores, weights=weights, files=3)

    assert dict(found.candidate) == by_scikit_learn(labels, scores, weights)


@pytest.mark.parametrize("where", ["inline", pytest.param("spark", marks=pytest.mark.slow)])
def test_slices_and_grouped_auc_equal_scikit_learns(tmp_path, monkeypatch, request, where):
    monkeypatch.setattr(ranking, "ROWS_PER_TASK", 300)
    random, (labels, ours, theirs) = np.random.default_rng(2), simulated(1200)
    ours, weights, users = ours.round(2), random.exponential(size=1200), random.integers(12, size=1200)
    devices = random.choice(np.array(["phone", None, "laptop", "rare"]), 1200, p=[0.5, 0.3, 0.19, 0.01])
    cluster = request.getfixturevalue("cluster") if where == "spark" else None
    groups = pa.array(users, pa.uint64(), mask=users == 0)
    found = evaluated(tmp_path, labels, ours, theirs, weights, 3, cluster, pa.array(devices), groups)

    assert [each.value for each in found.slices] == ["phone", None, "laptop"]
    for part, rows in [(found, slice(None)), *((each, devices == each.value) for each in found.slices)]:
        assert (part.rows, part.positives) == (len(labels[rows]), labels[rows].sum())
        assert dict(part.candidate) == by_scikit_learn(labels[rows], ours[rows], weights[rows], users[rows])
        assert dict(part.champion) == by_scikit_learn(labels[rows], theirs[rows], weights[rows], users[rows])


@pytest.mark.slow
def test_auc_is_not_an_average_over_workers(tmp_path, cluster):
    assert evaluated(tmp_path, [0, 1, 0, 1], [0.1, 0.2, 0.8, 0.9], cluster=cluster).candidate.auc == 0.75


def test_one_class_has_a_logloss_and_no_auc(tmp_path):
    found = evaluated(tmp_path, [0, 0], [0.5, 0.5], device=["a", "b"], group=pa.nulls(2, pa.uint64())).candidate

    assert (found.auc, found.group_auc, found.logloss) == (None, None, pytest.approx(np.log(2)))


def test_a_slice_that_one_file_lacks_is_measured_on_the_others(tmp_path):
    found = evaluated(tmp_path, [0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], device=["a", "a", "b", "b"])

    assert [(each.value, each.candidate.auc) for each in found.slices] == [("a", 1), ("b", 0)]


def test_one_models_bad_scores_leave_the_others_metrics_and_errors(tmp_path):
    labels, scores, broken = simulated(1000)
    broken[7] = np.nan
    found = evaluated(tmp_path, labels, scores, broken)

    assert found.champion.auc is None
    assert found.of_candidate("auc") == evaluated(tmp_path, labels, scores).of_candidate("auc")


def test_constant_scores_have_an_auc_of_exactly_a_half(tmp_path):
    weights = np.random.default_rng(3).exponential(size=999)

    assert evaluated(tmp_path, simulated(999)[0], np.full(999, 0.2), weights=weights).candidate.auc == 0.5


def test_errors_match_the_spread_over_repeated_holdouts(tmp_path):
    users = np.arange(2000, dtype=np.uint64) % 100
    runs = [evaluated(tmp_path, *simulated(2000, seed), files=1, group=users) for seed in range(120)]

    for metric in ("auc", "logloss", "ne", "calibration", "group_auc"):
        for found in ([run.of_candidate(metric) for run in runs], [run.difference(metric) for run in runs]):
            spread = np.std([each.value for each in found])
            assert np.mean([each.error for each in found]) == pytest.approx(spread, rel=0.2), metric


def test_clustered_errors_match_the_spread_where_a_users_rows_are_alike(tmp_path):
    def holdout(seed):
        random, users = np.random.default_rng(seed), np.arange(1500, dtype=np.uint64) % 100
        tastes, *guesses = random.normal(size=(3, 100))[:, users]
        labels = random.random(1500) < 1 / (1 + np.exp(-tastes))
        return labels, *(1 / (1 + np.exp(-tastes - guess)) for guess in guesses), None, 3, None, None, users

    gains = [evaluated(tmp_path, *holdout(seed), clustered=True).difference("auc") for seed in range(80)]
    spread = np.std([gain.value for gain in gains])

    assert np.mean([gain.error for gain in gains]) == pytest.approx(spread, rel=0.2)
    assert evaluated(tmp_path, *holdout(0)).difference("auc").error < 0.7 * spread


def test_one_group_proves_no_difference(tmp_path):
    found = evaluated(tmp_path, [0, 1], [0.9, 0.1], [0.1, 0.9], group=np.uint64([1, 1])).gain("group_auc")

    assert found.value == -1
    assert found.high > 0
