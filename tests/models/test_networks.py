import numpy as np
import pytest

from daybreak.config.models import Dcnv2Settings
from daybreak.config.training import TrainConfig
from daybreak.features.schema import Input, Schema
from daybreak.tasks.task import ONE_TASK

pytestmark = pytest.mark.slow
SCHEMA = Schema(inputs=tuple(Input(name=name, kind="categorical", rows=9) for name in "abc"))
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("is_native", [True, False])
def test_the_dot_interaction_and_its_gradient_equal_keras_rs(is_native, monkeypatch):
    import keras_rs
    import tensorflow as tf

    from daybreak.models.dlrm import dot_interaction

    monkeypatch.setattr("daybreak.native.operations.are_usable", lambda: is_native)
    vectors, slopes = (tf.constant(RANDOM.normal(size=shape), tf.float32) for shape in ((5, 4, 3), (5, 9)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(vectors)
        ours = dot_interaction(vectors[:, 0], vectors[:, 1:], training=True)
        theirs = tf.concat([vectors[:, 0], keras_rs.layers.DotInteraction()(tf.unstack(vectors, axis=1))], 1)

    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(tape.gradient(ours, vectors, slopes), tape.gradient(theirs, vectors, slopes), atol=1e-5)


@pytest.mark.parametrize("rank", [None, 3])
@pytest.mark.parametrize("structure", ["stacked", "parallel"])
def test_dcnv2_equals_keras_rs_cross_layers_under_an_mlp(rank, structure):
    import keras_rs

    from daybreak.models.dcnv2 import DCNv2
    from daybreak.training.network import NetworkSpec

    config = Dcnv2Settings(
        kind="dcnv2", embedding_dim=2, bottom_mlp=(4,), top_mlp=(5, 1), cross_rank=rank, structure=structure
    )
    network = DCNv2(NetworkSpec(config, SCHEMA, ONE_TASK, TrainConfig()))
    for weight in network.weights.values():
        weight.assign(RANDOM.normal(0, 0.5, weight.shape))
    w = {name: weight.numpy() for name, weight in network.weights.items()}
    embeddings = RANDOM.normal(size=(6, 3, 2)).astype(np.float32)
    first = crossed = np.hstack([np.tile(w["bottom_0/kernel"] + w["bottom_0/bias"], (6, 1)), embeddings.reshape(6, 6)])
    for at in range(2):
        cross = keras_rs.layers.FeatureCross(projection_dim=rank)
        cross(first, crossed)
        cross.set_weights([value for name, value in w.items() if name.startswith(f"cross_{at}")])
        crossed = np.asarray(cross(first, crossed))

    def layer(name, values):
        return values @ w[f"{name}/kernel"] + w[f"{name}/bias"]

    if structure == "stacked":
        deep = layer("top_1", np.maximum(0, layer("top_0", crossed)))
    else:
        deep = layer("top_0", np.hstack([crossed, np.maximum(0, layer("deep_0", first))]))
    linear = w["linear_numbers/kernel"] + embeddings.reshape(6, 6) @ w["linear_embeddings/kernel"]
    gated = embeddings[:, :, 1:] * w["pairs/gates"]
    linear += sum(gated[:, first] * gated[:, second] for first, second in ((0, 1), (0, 2), (1, 2)))

    np.testing.assert_allclose(
        network.logits(np.zeros((6, 0), np.float32), embeddings)["score"], (deep + linear)[:, 0], atol=1e-4
    )
