"""The solver of many entities at once, against one SciPy call for each."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.entities import generated, one_by_one, together
from daybreak.config.gdmix import RandomEffect
from daybreak.models.gdmix.random_effect import bounded_weights


@given(st.integers(0, 1000), st.sampled_from([0.1, 1.0, 30.0]), st.sampled_from([1.0, 20.0]))
def test_each_entity_reaches_the_objective_that_scipy_does(seed, l2, spread):
    rows = generated(3, seed, spread)

    np.testing.assert_allclose(together(rows, l2)[0], one_by_one(rows, l2), rtol=1e-6)


def test_what_an_entity_learns_does_not_depend_on_its_neighbours():
    rows = generated(200)

    np.testing.assert_allclose(together(rows.of(slice(0, 3)), 1.0)[0], together(rows, 1.0)[0][:3], rtol=1e-12)


@pytest.mark.parametrize(
    ("bounds", "has_model", "expected"),
    [
        ({}, False, [1, 2, 0, 3, 4, 5, 6]),
        ({"min_rows": 3}, False, [0, 0, 0, 3, 4, 5, 6]),
        ({"min_rows": 3}, True, [1, 2, 0, 3, 4, 5, 6]),
        ({"max_rows": 2}, False, [1, 2, 0, 6, 8, 0, 0]),
    ],
)
def test_bounds_count_only_rows_that_are_learnt(bounds, has_model, expected):
    entities, weights = np.array([2, 2, 2, 5, 5, 5, 5]), np.array([1.0, 2, 0, 3, 4, 5, 6])

    found = bounded_weights(RandomEffect(entity="id", **bounds), entities, weights, np.full(7, has_model))

    assert found.tolist() == expected
