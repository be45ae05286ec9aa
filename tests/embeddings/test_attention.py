"""Lists that are pooled by attention to the candidate."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from daybreak.config.features import FeaturesConfig
from daybreak.export.scorer import SavedModelScorer
from daybreak.rows.lists import from_lengths
from daybreak.storage.uris import locate
from tests.encoded import encoded
from tests.training.jobs import job_for, trained_here

ITEMS, KINDS = 48, 8


def test_attention_needs_a_candidate():
    with pytest.raises(ValueError, match=r"past has combiner: attention.*Set its table to the feature under categ"):
        FeaturesConfig(categorical=["item"], multi_hot=[{"name": "past", "combiner": "attention"}])


@pytest.mark.slow
def test_the_item_that_is_like_the_candidate_counts_most_and_an_empty_list_gives_zeros():
    from daybreak.embeddings.attention import attend

    items, candidates = np.float32([[7, 1, 100, 0], [8, 1, 0, 100], [9, 1, 0, 100]]), np.float32([[5, 9, 100, 0]] * 3)
    share, match = expit(5), 2 * np.log((np.exp(5) + 1) / 2) / 5

    pooled = attend(items, np.ones(3, np.float32), np.array([0, 0, 2]), candidates, np.arange(4) == 0)

    np.testing.assert_allclose(
        pooled, [[match, 1, 100 * share, 100 * (1 - share)], [0, 0, 0, 0], [0, 1, 0, 100]], rtol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(("biases", "moved"), [(1, [2, 3]), (3, [3])])
def test_no_gradient_and_so_no_evidence_reaches_a_bias_or_the_first_half_of_the_columns(biases, moved):
    import tensorflow as tf

    from daybreak.embeddings.attention import attend

    items, candidates = embeddings = tf.unstack(tf.random.stateless_normal([2, 3, 4], [0, 0]))
    with tf.GradientTape() as tape:
        tape.watch(embeddings)
        pooled = attend(items, tf.ones(3), np.array([0, 0, 2]), candidates, np.arange(4) < biases)

    for gradient in tape.gradient(pooled, embeddings):
        assert np.flatnonzero(np.any(gradient, 0)).tolist() == moved


def clicks(rows, seed):
    """A row is likely to be clicked if one of its past items is of the candidate's kind, which no column tells."""
    random = np.random.default_rng(seed)
    item, lengths = random.integers(ITEMS, size=rows), random.integers(8, size=rows)
    past, owners = random.integers(ITEMS, size=lengths.sum()), np.repeat(np.arange(rows), lengths)
    has_like = np.bincount(owners, past % KINDS == item[owners] % KINDS, rows) > 0
    return {
        "item": item.astype(str),
        "past": from_lengths(lengths, pa.array(past.astype(str))),
        "__label": np.int8(random.random(rows) < expit(3 * has_like - 1.5)),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "tables"), [({}, "inside"), pytest.param({"kind": "dcnv2"}, "beside", marks=pytest.mark.full)]
)
def test_attention_finds_at_the_defaults_what_mean_pooling_does_not(tmp_path, model, tables):
    def auc(combiner):
        features = {"categorical": ["item"], "multi_hot": [{"name": "past", "table": "item", "combiner": combiner}]}
        data, unseen = encoded(locate(tmp_path), clicks(4500, 1), features, tables=tables), clicks(2000, 2)
        job = job_for(data, model=model | {"embedding_dim": 16, "bottom_mlp": None}, tables=tables, epochs=None)
        trained_here(job)
        return roc_auc_score(unseen["__label"], SavedModelScorer(job.output).score(pa.table(unseen)))

    assert auc("attention") > max(0.75, auc("mean") + 0.05)
