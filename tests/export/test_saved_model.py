"""The SavedModel encodes any clean row as training does."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daybreak.export.scorer import SavedModelScorer
from daybreak.export.signature import describe_inputs, request_for
from daybreak.features.transforms import encode_columns
from daybreak.loading.batch import batch_of
from daybreak.rows.values import ARROW_TYPES
from daybreak.storage.uris import locate
from tests.encoded import encoded
from tests.training.jobs import job_for, restored, trained_here

pytestmark = pytest.mark.slow
KNOWN = ["a", "007", "7", "é", " ", "a" * 17]
NUMBERS = (
    st.none() | st.sampled_from([0.0, 1.0, 3.0, 1e300, -1e-300]) | st.floats(allow_nan=False, allow_infinity=False)
)
IDS = st.none() | st.sampled_from(KNOWN) | st.text(min_size=1, max_size=20)
FEATURES = {
    "numeric": [
        {"name": "I1", "transform": "log"},
        {"name": "user-item.affinity", "transform": "standardise"},
        {"name": "class", "transform": "buckets", "buckets": 4},
    ],
    "categorical": ["User ID", {"name": "user_id", "hash_buckets": 1000}, {"name": "größe", "table": "User ID"}],
    "multi_hot": [{"name": "1st", "hash_buckets": 7}, {"name": "bag", "weights": "w", "combiner": "mean"}],
}
ROWS = st.lists(
    st.tuples(
        *[NUMBERS] * 3,
        *[IDS] * 3,
        st.none() | st.lists(IDS, max_size=3),
        st.lists(st.tuples(IDS, st.none() | st.floats(-9, 9)), max_size=3),
    ),
    min_size=1,
    max_size=5,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from daybreak.export.encoder import Encoder

    ids, lists = KNOWN * 10, [[value] for value in KNOWN * 10]
    numbers = {each["name"]: np.arange(60.0) % 5 for each in FEATURES["numeric"]}
    columns = numbers | {"User ID": ids, "user_id": ids, "größe": ids, "1st": lists, "bag": lists, "w": [[1.0]] * 60}
    data = encoded(locate(tmp_path_factory.mktemp("serving")), columns, FEATURES)
    trained_here(job := job_for(data, epochs=20))
    mapped = encoded(data.run, columns, FEATURES, tables="beside")
    trained_here(beside := job_for(mapped, epochs=20, tables="beside"))
    scorers = [SavedModelScorer(each.output) for each in (job, beside)]
    return data, restored(job), Encoder(data.schema, data.features), scorers


@given(ROWS)
@settings(max_examples=100)
def test_training_and_the_saved_model_agree_on_any_row_with_tables_inside_or_beside(model, rows):
    import tensorflow as tf

    data, state, encoder, (inside, beside) = model
    values = zip(
        *((*row[:-1], [item for item, _ in row[-1]], [weight for _, weight in row[-1]]) for row in rows), strict=True
    )
    kinds = data.schema.columns
    clean = pa.table(
        {name: pa.array(column, ARROW_TYPES[kinds[name].storage]) for name, column in zip(kinds, values, strict=True)}
    )
    targets = {"__label": np.zeros(len(clean)), "__weight": np.ones(len(clean))}
    batch = batch_of(pa.table(encode_columns(data.schema, data.features, clean) | targets), data.schema)
    tensors = describe_inputs(data.schema, {})
    request = request_for(tensors, clean)
    dense, ids, bags = encoder({each.column: tf.constant(request[each.input], each.dtype) for each in tensors})

    np.testing.assert_allclose(dense, batch.dense, rtol=1e-5, atol=1e-30)
    np.testing.assert_equal(tf.nest.map_structure(np.asarray, (ids, bags)), (batch.ids, batch.bags))
    expected = tf.sigmoid(state.model(batch.dense, batch.ids, batch.bags)["score"])
    np.testing.assert_allclose(inside.score(clean), expected, atol=1e-5)
    np.testing.assert_allclose(beside.score(clean), expected, atol=1e-5)


def test_empty_text_is_a_missing_id_with_tables_inside_or_beside(model):
    rows = pa.table({"User ID": ["", None, "never"], "user_id": ["", None, "a"], "1st": [["", "a"], ["a"], []]})
    inside, beside = (scorer.score(rows) for scorer in model[-1])

    np.testing.assert_allclose(beside, inside, atol=1e-6)
    assert beside[0] == pytest.approx(beside[1], abs=1e-6)


def test_a_feature_that_admitted_no_id_is_exported_and_all_its_ids_are_unseen(tmp_path):
    ids = [f"once {number}" for number in range(60)]
    data = encoded(locate(tmp_path), {"id": ids}, {"categorical": [{"name": "id", "min_count": 2}]})
    trained_here(job := job_for(data))

    scores = SavedModelScorer(job.output).score(pa.table({"id": [ids[0], "never"]}))

    assert 0 < scores[0] == scores[1] < 1
