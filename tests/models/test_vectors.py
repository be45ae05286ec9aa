"""Models with a vector, on items that they have never seen."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from daybreak.export.scorer import SavedModelScorer
from daybreak.export.signature import SIGNATURE_FILE, Signature
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from tests.encoded import DAY, encoded
from tests.training.jobs import job_for, logits, trained_here

pytestmark = pytest.mark.slow
IDS = {"categorical": ["user", "item"]}
FEATURES = IDS | {"vectors": ["title"]}
USERS, ITEMS, TOPICS, LENGTH = 30, 200, 3, 12
DEFAULTS = {"embedding_dim": 16, "bottom_mlp": None}


def clicks(day, rows=4500, unit=1.0):
    """Each day has new items. A user's tastes decide the click, and no item is liked more than another overall."""
    world, random = np.random.default_rng(0), np.random.default_rng(day)
    tastes, wording = world.normal(size=(USERS // 2, TOPICS)), world.normal(size=(TOPICS, LENGTH))
    topics = random.normal(size=(ITEMS, TOPICS))
    titles = np.float32(unit * (50 + topics @ wording + random.normal(0, 0.5, (ITEMS, LENGTH))))
    user, item = random.integers(USERS, size=rows), random.integers(ITEMS, size=rows)
    rates = expit((np.vstack([tastes, -tastes])[user] * topics[item]).sum(1))
    return {
        "user": user.astype(str),
        "item": (item + day * ITEMS).astype(str),
        "title": pa.array([title if at % 20 else None for at, title in enumerate(titles)]).take(item),
        "__label": np.int8(random.random(rows) < rates),
    }


def two_towers(schema):
    """A custom model: the user's embedding, times a projection of the item's vector."""
    import keras

    from daybreak.embeddings import DistributedEmbeddings, keras_inputs

    inputs = keras_inputs(schema)
    user = DistributedEmbeddings(schema, 4)(inputs)[:, 0]
    item = keras.layers.Dense(4)(keras.ops.concatenate([inputs["title"], inputs["title__missing"]], 1))
    return keras.Model(inputs, keras.ops.sum(user * item, axis=1))


def auc_on_new_items(job, unit=1.0):
    rows = clicks(9, 2000, unit)
    return roc_auc_score(rows["__label"], SavedModelScorer(job.output).score(pa.table(rows)))


@pytest.fixture
def work(tmp_path):
    return locate(tmp_path)


def test_a_vector_that_is_added_to_a_running_model_ranks_new_items_on_their_first_day(work):
    first = encoded(work, clicks(1), IDS)
    second = encoded(work, clicks(2), FEATURES, first, DAY + timedelta(1))
    trained_here(without := job_for(first, model=DEFAULTS))
    trained_here(added := job_for(second, without, model=DEFAULTS))
    signature = require_manifest(added.output / "saved_model" / SIGNATURE_FILE, Signature)

    assert auc_on_new_items(without) < 0.55
    assert auc_on_new_items(added) > 0.7
    assert [(each.dtype, each.shape) for each in signature.inputs if each.column == "title"] == [
        ("float32", (None, LENGTH))
    ]


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "settings", "unit"),
    [
        (DEFAULTS, {"reader": "petastorm"}, 1e-12),
        (DEFAULTS | {"kind": "dcnv2"}, {"format": "tfrecord", "tables": "beside"}, 1e12),
        ({"kind": "custom", "build": "tests.models.test_vectors:two_towers"}, {"learning_rate": 0.02}, 1),
        ({"kind": "gdmix", "random": [{"entity": "user", "features": ["title"]}]}, {}, 1),
        ({"kind": "gdmix", "fixed": {"kind": "dlrm", "features": ["user", "title"]}}, {}, 1),
    ],
)
def test_every_kind_of_model_learns_from_a_vector_at_any_scale(work, model, settings, unit):
    form, tables = settings.get("format", "parquet"), settings.get("tables", "inside")
    data = encoded(work, clicks(1, 9000, unit), FEATURES, form=form, tables=tables)

    trained_here(job := job_for(data, model=model, epochs=2, **settings))

    assert auc_on_new_items(job, unit) > 0.7


@pytest.mark.full
@pytest.mark.parametrize("kind", ["dlrm", "dcnv2"])
def test_a_vector_that_is_added_moves_no_score_until_it_is_learnt(work, kind):
    from daybreak.distributed.collectives import Peers
    from daybreak.loading.batch import batch_of
    from daybreak.models.kinds import kind_of
    from daybreak.training.learner import start

    rows = clicks(1, 500)
    first = encoded(work, rows, IDS)
    trained_here(parent := job_for(first, model={"kind": kind}))
    second = encoded(work, rows, FEATURES, first)
    job = kind_of(parent.model).prepare(job_for(second, parent, model={"kind": kind}))
    batch, state = batch_of(second.table(), second.schema), start(kind_of(job.model).build, job, Peers())[0]

    np.testing.assert_allclose(state.model(*batch[2:])["score"], logits(parent, first), atol=1e-5)


@pytest.mark.full
def test_the_saved_model_takes_a_nan_for_a_missing_vector_and_refuses_another_length(work):
    import tensorflow as tf

    trained_here(job := job_for(encoded(work, clicks(1, 500), FEATURES)))
    model = tf.saved_model.load((job.output / "saved_model").uri)

    def score(title):
        ids = dict.fromkeys(("user", "item"), tf.constant(["1"]))
        return model.signatures["serving_default"](title=tf.constant([title], tf.float32), **ids)["score"].numpy()

    missing = SavedModelScorer(job.output).score(pa.table({"user": ["1"], "item": ["1"]}))
    assert missing == score([np.nan] * LENGTH) == score([50] * (LENGTH - 1) + [np.nan]) != score([50] * LENGTH)
    with pytest.raises((tf.errors.InvalidArgumentError, TypeError), match=r"[sS]hape"):
        score([50])
