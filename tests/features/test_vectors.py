"""What is fitted to a vector, and what is inherited."""

import numpy as np
import pyarrow as pa
import pytest

from daybreak.errors import PermanentError
from daybreak.loading.batch import batch_of
from daybreak.storage.uris import locate
from tests.encoded import encoded

FEATURES = {"numeric": ["price"], "vectors": ["title"]}


def with_titles(folder, titles, length=None, **options):
    columns = {"price": np.zeros(len(titles)), "title": pa.array(titles, pa.list_(pa.float32()))}
    return encoded(locate(folder), columns, FEATURES | {"vectors": [{"name": "title", "length": length}]}, **options)


def titles_of(data):
    """As a model gets them, in order of their first number."""
    dense = batch_of(data.table(), data.schema).dense
    return dense[np.argsort(dense[:, 1]), 1:]


def test_each_number_is_standardised_whatever_an_outlier_does_and_a_missing_vector_stays_so(tmp_path):
    data = with_titles(tmp_path, [[1, 30, 5], [3, 10, 5], [1e30, 0, 5], None])

    np.testing.assert_allclose(titles_of(data), [[-1, 1, 0], [1, -1, 0], [10, -2, 0], [np.nan] * 3])


def test_the_length_and_the_scales_are_inherited_until_the_length_changes(tmp_path):
    parent = with_titles(tmp_path, [[1, 30], [3, 10]])

    same = with_titles(tmp_path, [[4, 20], [1, 2, 3]], parent=parent)
    absent = with_titles(tmp_path, [None], parent=parent)
    longer = with_titles(tmp_path, [[4, 20], [1, 2, 3], [3, 4, 5]], length=3, parent=parent)

    np.testing.assert_allclose(titles_of(same), [[2, 0], [np.nan] * 2])
    np.testing.assert_allclose(titles_of(absent), [[np.nan] * 2])
    np.testing.assert_allclose(titles_of(longer), [[-1] * 3, [1] * 3, [np.nan] * 3])
    assert [data.schema.vectors[0].is_inherited for data in (same, absent, longer)] == [True, True, False]


def test_a_vector_that_no_row_has_yet_needs_its_length(tmp_path):
    with pytest.raises(PermanentError, match=r"No training row has a vector in 'title'.*length: 64"):
        with_titles(tmp_path, [None])
    stated = with_titles(tmp_path, [None], length=2)

    np.testing.assert_allclose(titles_of(with_titles(tmp_path, [[1, 30], [3, 10]], parent=stated)), [[-1, 1], [1, -1]])
