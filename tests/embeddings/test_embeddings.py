import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from daybreak.distributed.horovod_build import ensure_horovod

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.full), pytest.param(2, marks=pytest.mark.full), 3])
def test_every_placement_equals_tensorflows_lookup_before_and_after_updates(ranks):
    command = [
        ensure_horovod(),
        "--gloo",
        "-np",
        str(ranks),
        sys.executable,
        Path(__file__).with_name("lookup_proof.py"),
    ]
    settings = {
        "HOROVOD_RENDEZVOUS_BIND": "127.0.0.1",
        "HOROVOD_GLOO_TIMEOUT_SECONDS": "300",
        "PATH": os.environ["PATH"],
    }
    finished = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)

    assert finished.returncode == 0, finished.stderr
    assert all(f"proved [{rank}, 10]" in finished.stdout for rank in range(ranks))


def traffic(features, ids, kind):
    """The rows that the first of two ranks sends in each collective of a step. The other rank is silent."""
    import tensorflow as tf

    from daybreak.distributed.collectives import Peers
    from daybreak.embeddings import DistributedEmbeddings, Input, Schema, plan_tables

    sent = []

    class Recorder(Peers):
        size = 2

        def joined(self, tensor, name):
            sent.append(len(tensor))
            return tensor

        def exchanged(self, tensor, counts, name):
            sent.append(len(tensor))
            return tensor, counts

    schema = Schema(inputs=tuple(Input(name=f"f{at}", kind="categorical", rows=100) for at in range(features)))
    plan = plan_tables({each.name: 100 for each in schema.inputs}, 4, 2, placement={"*": kind})
    layer = DistributedEmbeddings(schema, 4, peers=Recorder(), plan=plan)
    with tf.GradientTape() as tape:
        vectors = layer(np.tile(np.array(ids)[:, None], features), training=True)
    layer.apply_gradients(tape.gradient(vectors, layer.trainable_weights), 0.1)
    return sent


@pytest.mark.parametrize(("kind", "collectives"), [("rows", 3), ("replicated", 1)])
def test_an_id_travels_once_and_more_features_need_no_more_collectives(kind, collectives):
    ids = [7] * 90 + list(range(10, 20))

    assert traffic(1, ids, kind) == [11] * collectives
    assert traffic(30, ids, kind) == [330] * collectives
