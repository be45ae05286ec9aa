"""Run on every rank: each placement and optimizer against TensorFlow's own lookup, and rules worked in NumPy."""

import json
import sys

import numpy as np
import tensorflow as tf

from daybreak.embeddings import Bag, DistributedEmbeddings, Input, Schema, plan_tables, rule_for

WIDTH, BATCH, RATE = 6, 7, 0.1
SCHEMA = Schema(
    inputs=(
        Input(name="user", kind="categorical", rows=11),
        Input(name="tiny", kind="categorical", rows=2),
        Input(name="friend", kind="categorical", rows=11, table="user"),
        Input(name="tags", kind="multi_hot", rows=8, combiner="mean"),
        Input(name="words", kind="multi_hot", rows=5, combiner="sum"),
    )
)
SIZES = {each.name: each.rows for each in SCHEMA.tables}
MIXED = {"user": "rows", "tiny": "whole", "tags": "columns", "words": "replicated"}
CASES = [
    *(({"*": kind}, "global_adam", False) for kind in ("replicated", "whole", "columns", "rows")),
    *((MIXED, name, False) for name in ("sgd", "momentum", "adagrad", "adam")),
    (MIXED, "rowwise_adagrad", False),
    (MIXED, "rowwise_adagrad", True),
]


def descend(name, gradient, state, step):
    if name == "sgd":
        return gradient
    if name == "momentum":
        state[0] = 0.9 * state[0] + gradient
        return state[0]
    if name.endswith("adagrad"):
        state[0] = 0.5 * state[0] + (gradient**2 if name == "adagrad" else (gradient**2).mean(1, keepdims=True))
        return gradient / np.sqrt(state[0] + 1e-8)
    state[:] = 0.9 * state[0] + 0.1 * gradient, 0.999 * state[1] + 0.001 * gradient**2
    return np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * state[0] / (np.sqrt(state[1]) + 1e-8)


def reference(tables, ids, bags):
    found = [tf.gather(tables[each.table or each.name], ids[:, at]) for at, each in enumerate(SCHEMA.single)]
    for each, bag in zip(SCHEMA.bags, bags, strict=True):
        items, weights = (tf.RaggedTensor.from_row_splits(x, bag.offsets).to_sparse() for x in (bag.ids, bag.weights))
        pooled = tf.nn.embedding_lookup_sparse(tables[each.name], items, weights, combiner=each.combiner)
        found.append(tf.pad(pooled, [[0, len(ids) - len(pooled)], [0, 0]]))
    return tf.stack(found, 1)


def random_batch(random):
    ids = np.stack([random.integers(each.rows, size=BATCH) for each in SCHEMA.single], 1)
    bags = []
    for each in SCHEMA.bags:
        offsets = np.cumsum([0, 0, 2, *random.integers(4, size=BATCH - 2)])
        weights = random.uniform(0.5, 2, offsets[-1]).astype(np.float32)
        bags.append(Bag(offsets, random.integers(each.rows, size=offsets[-1]), weights))
    return ids, bags


def prove(peers, placement, optimizer, is_eager):
    random = np.random.default_rng(0)
    plan = plan_tables(SIZES, WIDTH, peers.size, placement=placement, host_tables=["words"] * (placement is MIXED))
    layer = DistributedEmbeddings(SCHEMA, WIDTH, peers=peers, plan=plan, optimizer=rule_for(optimizer, 0.5))
    tables = {name: random.normal(size=(rows, WIDTH)).astype(np.float32) for name, rows in SIZES.items()}
    states = {name: np.zeros((2, *table.shape)) for name, table in tables.items()}
    for name, table in tables.items():
        layer.assign(name, np.arange(len(table)), table)

    def step(ids, bags, slopes):
        with tf.GradientTape() as tape:
            vectors = layer(ids, bags, training=True)
        layer.apply_gradients(tape.gradient(vectors, layer.trainable_weights, slopes), RATE)
        return vectors

    arrays = (*random_batch(random), np.zeros((1, 5, WIDTH), np.float32))
    specs = tf.nest.map_structure(lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), arrays)
    run = step if is_eager else tf.function(step, input_signature=specs, autograph=False)
    for number in (1, 2, 3):
        (ids, bags), slopes = random_batch(random), random.normal(size=(BATCH, 5, WIDTH)).astype(np.float32)
        # At the second step the last rank has no rows.
        sharers = max(1, peers.size - (number == 2))
        start, stop = (min(BATCH, BATCH * rank // sharers) for rank in (peers.rank, peers.rank + 1))
        found = run(ids[start:stop], [bag.rows(start, stop) for bag in bags], tf.constant(slopes[start:stop]))
        variables = {name: tf.Variable(table) for name, table in tables.items()}
        with tf.GradientTape() as tape:
            expected = reference(variables, ids, bags)
        np.testing.assert_allclose(found, expected[start:stop], rtol=1e-4, atol=1e-5)
        for name, sparse in tape.gradient(expected, variables, tf.constant(slopes)).items():
            rows = slice(None) if optimizer == "global_adam" else np.unique(sparse.indices)
            state = states[name][:, rows]
            tables[name][rows] -= RATE * descend(optimizer, tf.convert_to_tensor(sparse).numpy()[rows], state, number)
            states[name][:, rows] = state


if __name__ == "__main__":
    from daybreak.embeddings import horovod_ranks

    ranks = horovod_ranks()
    for case in CASES:
        prove(ranks, *case)
    sys.stdout.write(f"proved {json.dumps([ranks.rank, len(CASES)])}\n")
