import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.slow


@given(st.lists(st.integers(0, 9) | st.sampled_from([2**58, 2**60, 2**63 - 1]), max_size=20), st.booleans())
def test_distinct_keys_and_their_places_give_back_the_keys(keys, training):
    import tensorflow as tf

    from daybreak.embeddings.distinct_ids import distinct_keys

    distinct, places = map(np.asarray, distinct_keys(tf.constant(keys, tf.int64), training))

    assert sorted(distinct) == sorted(set(keys))
    assert distinct[places].tolist() == keys


@pytest.mark.parametrize(
    ("places", "sums"), [([2, 0, 2], [[2, 3], [0, 0], [4, 6]]), ([], [[0, 0]]), ([], np.zeros((0, 2)))]
)
def test_rows_add_up_by_place(places, sums):
    import tensorflow as tf

    from daybreak.embeddings.distinct_ids import sums_by_place

    rows = np.arange(2 * len(places), dtype=np.float32).reshape(-1, 2)

    np.testing.assert_array_equal(sums_by_place(rows, tf.constant(places, tf.int64), len(sums)), sums)
