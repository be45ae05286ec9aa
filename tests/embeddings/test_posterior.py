import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

pytestmark = pytest.mark.slow


def test_one_pass_brings_rare_and_common_ids_near_the_penalised_regression():
    import tensorflow as tf

    from daybreak.embeddings.optimizers import Posterior, Update

    random, rule, size = np.random.default_rng(0), Posterior(tf.Variable(4.0)), 300
    ids = random.zipf(1.3, 6000) % size
    labels = random.random(6000) < expit(random.normal(0, 0.5, size)[ids])
    values, evidence = np.zeros(size, np.float32), np.zeros(size, np.float32)
    for rows in np.split(np.arange(6000), 200):
        gradient = np.bincount(ids[rows], expit(values[ids[rows]]) - labels[rows], size).astype(np.float32)
        descent, (evidence,) = rule.step(Update(tf.constant(gradient), [evidence], tf.ones([])))
        values = values - descent.numpy()
    exact = LogisticRegression(C=1 / 4, fit_intercept=False).fit(np.eye(size)[ids], labels).coef_[0]

    assert np.abs(values - exact).mean() < 0.15 * np.abs(exact).mean()


def test_fading_gives_the_posterior_of_less_evidence_under_the_new_penalty():
    import tensorflow as tf

    from daybreak.embeddings.optimizers import Posterior

    # Six observations of 2, each of precision 1, under a prior of precision 4; then three of them, under 1.
    value, evidence = Posterior(tf.Variable(4.0)).fade(tf.constant(12 / 10), tf.constant(6.0), kept=0.5, penalty=1.0)

    assert (float(value), float(evidence)) == pytest.approx((6 / 4, 3))
