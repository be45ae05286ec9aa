import numpy as np
import pytest

from daybreak.features.schema import Input

pytestmark = pytest.mark.slow
X = np.random.default_rng(0).lognormal(size=(2000, 1)).astype(np.float32)


def adapted(*samples, is_inherited=True):
    from daybreak.models.ramps import Ramps

    ramps = Ramps([Input(name="x", kind="numeric", is_inherited=is_inherited)])
    for sample in samples:
        ramps.adapt(sample)
    return lambda values: ramps(np.array(values, np.float32)).numpy()


def test_ramps_do_not_depend_on_the_unit_and_a_weighted_sum_of_them_draws_a_curve():
    ramps, curve = adapted(X)(X), np.sin(2 * np.log(X[:, 0]))
    weights = np.linalg.lstsq(ramps, curve - curve.mean())[0]

    np.testing.assert_allclose(adapted(X * 1e6)(X * 1e6), ramps, atol=1e-4)
    assert np.std(ramps @ weights - curve) < 0.15 * np.std(curve)


def test_a_rare_flag_has_a_ramp_an_outlier_is_bounded_and_a_missing_number_is_zero():
    flags = np.float32(np.arange(2000) == 7)[:, None]
    off, on, huge, missing = adapted(flags)([[0], [1], [3e38], [np.nan]])

    assert np.count_nonzero(on - off) == 1
    assert (huge == on).all()
    assert not missing.any()


def test_ramps_stay_unless_the_number_was_constant_or_has_a_new_meaning():
    assert (adapted(X, X + 5)(X) == adapted(X)(X)).all()
    assert (adapted(X * 0, X * np.nan, X)(X) == adapted(X)(X)).all()
    assert (adapted(X + 5, X, is_inherited=False)(X) == adapted(X)(X)).all()
