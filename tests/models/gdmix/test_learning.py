"""What GDMix learns, against scikit-learn and the formulas."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from daybreak.config.tasks import TaskConfig
from daybreak.errors import TransientError
from daybreak.export.scorer import SavedModelScorer
from daybreak.storage.uris import locate
from daybreak.tasks.task import tasks_of
from tests.encoded import DAY
from tests.models.gdmix.fitting import FEATURES, RANDOM, columns, examples, flat, gdmix_job, matrix_of, one_hot, stored
from tests.training.jobs import train, trained_here

pytestmark = pytest.mark.slow
INTERCEPT = ("(INTERCEPT)", "")


@pytest.fixture
def work(tmp_path):
    return locate(tmp_path)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    data = examples(locate(tmp_path_factory.mktemp("first")))
    trained_here(job := gdmix_job(data, random=RANDOM, sweeps=2))
    return data, job


@pytest.mark.parametrize(
    ("workers", "intercept"), [(1, True), (1, False), pytest.param(3, True, marks=pytest.mark.full)]
)
def test_the_fixed_effect_has_the_coefficients_of_scikit_learn(work, workers, intercept):
    """With no memory, each rank streams its rows."""
    rows, fixed = (
        columns(),
        {"features": ["price", "user", "item", "device", "tags"], "l2": 0.5, "intercept": intercept},
    )
    job = gdmix_job(examples(work), fixed=fixed, train={"workers": workers, "memory_mb": 0})
    (train if workers > 1 else trained_here)(job)

    found = stored(job, "fixed")["global model"]
    names = [name for name in found if name != INTERCEPT]
    reference = LogisticRegression(C=2, fit_intercept=intercept, solver="newton-cholesky", tol=1e-12)
    reference.fit(matrix_of(rows, names), rows["__label"], rows["__weight"])
    assert len(names) == 1 + 40 + 9 + 3 + 3
    np.testing.assert_allclose([found[name] for name in names], reference.coef_[0], atol=1e-4)
    assert found.get(INTERCEPT, 0) == pytest.approx(reference.intercept_[0], abs=1e-4)


def amounts(unit):
    rows = columns()
    noise = np.random.default_rng(1).exponential(size=1500)
    return rows | {"__label": np.float32(unit * (9 + rows["price"] + rows["user"].astype(int) % 3 + noise))}


WATCH = tasks_of({"watch": TaskConfig(label="watch", kind="number")})


@pytest.mark.parametrize("unit", [0.001, pytest.param(1000, marks=pytest.mark.full)])
def test_an_amount_is_learnt_by_the_ridge_regression_of_scikit_learn(work, unit):
    """An entity's intercepts are one-hot columns under their own penalty, so one regression has all coordinates."""
    rows, effect = amounts(unit), {"entity": "user", "intercept_l2": 30}
    job = gdmix_job(
        examples(work, rows, tasks=WATCH), fixed={"features": ["price"], "l2": 30}, random=[effect], sweeps=20
    )
    fits = trained_here(job).fits

    matrix = np.column_stack([rows["price"], rows["user"][:, None] == np.unique(rows["user"])])
    reference = Ridge(alpha=30).fit(matrix, rows["__label"].astype(float), rows["__weight"])
    found = SavedModelScorer(job.output).predict(pa.table(rows))
    assert list(found) == ["score", "watch"]
    np.testing.assert_allclose(found["watch"], reference.predict(matrix), rtol=2e-4)
    assert stored(job, "fixed")["global model"]["price", ""] == pytest.approx(reference.coef_[0], rel=1e-3)
    assert "RMSE" in str(fits[-1])


def test_with_poisson_an_amount_is_learnt_by_the_poisson_regression_of_scikit_learn(work):
    """The penalty applies to labels in the task's scale, so it means the same in any unit."""
    rows, effect = amounts(100_000), {"entity": "user", "intercept_l2": 30}
    fixed = {"features": ["price"], "l2": 30, "poisson": True}
    job = gdmix_job(data := examples(work, rows, tasks=WATCH), fixed=fixed, random=[effect], sweeps=20)
    fits = trained_here(job).fits

    labels, weights = rows["__label"].astype(float), rows["__weight"]
    scale = (weights @ labels**2) / (weights @ labels)
    matrix = np.column_stack([rows["price"], rows["user"][:, None] == np.unique(rows["user"])])
    reference = PoissonRegressor(alpha=30 / weights.sum(), tol=1e-9).fit(matrix, labels / scale, weights)
    expected = scale * reference.predict(matrix)
    np.testing.assert_allclose(SavedModelScorer(job.output).score(pa.table(rows)), expected, rtol=1e-3)
    intercept = stored(job, "fixed")["global model"][INTERCEPT]
    assert intercept == pytest.approx(reference.intercept_ + np.log(scale), abs=1e-3)
    assert 2 * fits[-1].loss == pytest.approx(np.average((expected - labels) ** 2, weights=weights), rel=1e-3)

    doubled = examples(work, rows | {"__label": 2 * rows["__label"]}, tasks=WATCH, parent=data)
    trained_here(child := gdmix_job(doubled, job, fixed=fixed, random=[effect]))
    assert 1.3 < SavedModelScorer(child.output).score(pa.table(rows)).mean() / expected.mean() < 1.7


def test_a_network_that_learns_an_amount_gives_its_term_in_the_labels_unit(work):
    rows = amounts(1000)
    job = gdmix_job(examples(work, rows, tasks=WATCH), fixed={"kind": "dlrm"}, random=[{"entity": "user"}])
    trained_here(job)

    scorer = SavedModelScorer(job.output)
    terms, scores = scorer.coordinates(pa.table(rows)), scorer.score(pa.table(rows))
    assert terms["fixed"].mean() == pytest.approx(rows["__label"].mean(), rel=0.1)
    np.testing.assert_allclose(scores, sum(terms.values()), rtol=1e-5)
    assert np.sqrt(np.mean((scores - rows["__label"]) ** 2)) < 0.9 * rows["__label"].std()


def test_the_saved_model_adds_up_the_stored_coefficients_and_the_last_fit_is_optimal(first):
    (_, job), rows = first, columns()
    models = {name: stored(job, name) for name in ("fixed", "per_user", "per_item")}
    owners = {"fixed": ["global model"] * 1500, "per_user": rows["user"], "per_item": rows["item"]}
    expected = {"offset": rows["prior"]} | {
        name: [
            sum(models[name][owner].get(key, 0) * value for key, value in row.items())
            for owner, row in zip(owners[name], one_hot(rows), strict=True)
        ]
        for name in models
    }

    scorer = SavedModelScorer(job.output)
    for name, logits in scorer.coordinates(pa.table(rows)).items():
        np.testing.assert_allclose(logits, expected[name], atol=1e-5)
    rates = expit(np.sum(list(expected.values()), 0))
    np.testing.assert_allclose(scorer.score(pa.table(rows)), rates, atol=1e-5)
    model, variances = models["per_item"]["4"], stored(job, "per_item", "variances")["4"]
    matrix, weights = matrix_of(rows, model), rows["__weight"] * (rows["item"] == "4")
    penalties = np.array([1 if name == INTERCEPT else 8 for name in model])
    gradient = matrix.T @ (weights * (rates - rows["__label"])) + penalties * list(model.values())
    np.testing.assert_allclose(gradient, 0, atol=1e-4)
    np.testing.assert_allclose(
        list(variances.values()), 1 / (matrix.T**2 @ (weights * rates * (1 - rates)) + penalties)
    )


def test_an_unseen_or_missing_entity_adds_nothing(first):
    rows = pa.table({"user": ["new", None, "7"], "item": ["3", "3", "new"], "price": [1.0, None, 2.0]})

    found = SavedModelScorer(first[1].output).coordinates(rows)

    assert (found["per_user"] != 0).tolist() == [False, False, True]
    assert (found["per_item"] != 0).tolist() == [True, True, False]


def test_yesterday_is_todays_prior_and_an_absent_entity_keeps_its_model(first, work):
    (data, parent), rows = first, columns(seed=1, users=20)
    trained_here(job := gdmix_job(examples(work, rows, parent=data), parent, random=RANDOM, sweeps=2))

    for key in ("means", "variances"):
        assert stored(job, "per_user", key)["33"] == stored(parent, "per_user", key)["33"]
    model, before, variances = (
        stored(job, "per_item")["4"],
        *(stored(parent, "per_item", key)["4"] for key in ("means", "variances")),
    )
    residuals = (
        (SavedModelScorer(job.output).score(pa.table(rows)) - rows["__label"])
        * rows["__weight"]
        * (rows["item"] == "4")
    )
    pull = [(model[name] - before[name]) / variances[name] for name in model]
    np.testing.assert_allclose(matrix_of(rows, model).T @ residuals, np.negative(pull), atol=1e-3)
    assert min(np.abs(pull)) > 0.01


def test_an_id_that_takes_an_evicted_ones_row_starts_afresh_and_features_may_come_and_go(first, work):
    (data, parent), rows = first, columns(seed=1)
    rows |= {name: np.char.add("new ", rows[name]) for name in ("user", "device")} | {"size": rows["price"] ** 2}
    features = FEATURES | {"numeric": ["size", *FEATURES["numeric"]]}
    later = examples(work, rows, features, parent=data, day=DAY + timedelta(100))
    trained_here(job := gdmix_job(later, parent, random=RANDOM, sweeps=2))

    assert [each.rows for each in later.schema.tables] == [each.rows for each in data.schema.tables]
    assert all(name.startswith("new ") for name in stored(job, "per_user"))
    rates, variances = SavedModelScorer(job.output).score(pa.table(rows)), flat(job, "variances")
    curvatures = rows["__weight"] * rates * (1 - rates)
    for key, ours, prior in (
        (("per_user", "new 7", *INTERCEPT), rows["user"] == "new 7", 1),
        (("fixed", "global model", "device", "new tv"), rows["device"] == "new tv", 1),
        (
            ("per_item", "4", *INTERCEPT),
            rows["item"] == "4",
            1 / stored(parent, "per_item", "variances")["4"][INTERCEPT],
        ),
    ):
        assert 1 / variances[key] == pytest.approx(prior + curvatures[ours].sum(), rel=0.05)
    assert ("fixed", "global model", "size", "") in variances


@pytest.mark.parametrize(("intercept_l2", "largest"), [(1, 4), (0, 50)])
def test_an_entity_with_only_negatives_gets_finite_coefficients(work, intercept_l2, largest):
    rows = columns()
    rows["__label"] *= rows["user"] != "7"
    trained_here(job := gdmix_job(examples(work, rows), random=[RANDOM[0] | {"intercept_l2": intercept_l2}]))

    assert -largest < stored(job, "per_user")["7"][INTERCEPT] < -1


def test_a_job_killed_on_two_ranks_and_resumed_on_three_equals_an_unbroken_one_on_one(work, bucket, plant):
    model = {"random": [RANDOM[0] | {"max_rows": 30, "min_rows": 30}, RANDOM[1]], "sweeps": 2}
    expected = trained_here(unbroken := gdmix_job(examples(work), **model))
    in_s3 = examples(bucket, form="tfrecord")
    plant("os.kill(os.getpid(), signal.SIGKILL)", ("saving", 4))
    with pytest.raises(TransientError, match="Rank 1 died at step 4"):
        train(gdmix_job(in_s3, **model))
    plant("pass")
    found = train(resumed := gdmix_job(in_s3, train={"workers": 3, "memory_mb": 0}, **model))

    assert (found.resumed_at_step, found.rows_by_rank) == (4, [500] * 3)
    assert [fit.training_auc for fit in found.fits] == pytest.approx(
        [fit.training_auc for fit in expected.fits], abs=1e-4
    )
    assert 20 < len(stored(resumed, "per_user")) < 40
    for key in ("means", "variances"):
        assert flat(resumed, key) == pytest.approx(flat(unbroken, key), abs=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("fixed", [{"offset": "prior"}, {"kind": "dlrm"}])
def test_ranks_with_no_rows_and_no_entities_take_part(work, fixed):
    rows = {name: values[:2] for name, values in columns().items()} | {"__label": np.int8([0, 1])}
    alone, together = (
        gdmix_job(examples(work, rows), random=RANDOM, fixed=fixed, train={"workers": count}) for count in (1, 3)
    )
    trained_here(alone)

    assert train(together).rows_by_rank == [1, 1, 0]
    assert stored(together, "per_user").keys() == set(rows["user"])
    np.testing.assert_allclose(
        *(SavedModelScorer(job.output).score(pa.table(rows)) for job in (alone, together)), atol=1e-5
    )
