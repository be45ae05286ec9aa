"""The reference workload in other libraries, with its data in memory. Prints rows per second.

python benchmarks/rivals.py keras|mlps|torchrec DATA.npz; this file imports nothing of Daybreak's.
"""

import sys
import time
from collections.abc import Callable

import numpy as np

BATCH, WIDTH, PAIRS = 4096, 16, 27 * 26 // 2
Step = Callable[[np.ndarray, np.ndarray, np.ndarray], object]


def keras_model(table_rows: list[int], with_tables: bool):
    import keras
    import keras_rs

    def mlp(*widths: int) -> keras.Sequential:
        return keras.Sequential(
            [*(keras.layers.Dense(each, "relu") for each in widths[:-1]), keras.layers.Dense(widths[-1])]
        )

    numbers, other = keras.Input((13,)), keras.Input((26,), dtype="int32") if with_tables else keras.Input((PAIRS,))
    summary, pairs = mlp(64, WIDTH)(numbers), other
    if with_tables:
        vectors = [keras.layers.Embedding(rows, WIDTH)(other[:, index]) for index, rows in enumerate(table_rows)]
        pairs = keras_rs.layers.DotInteraction()([summary, *vectors])
    model = keras.Model([numbers, other], mlp(256, 128, 1)(keras.ops.concatenate([summary, pairs], 1)))
    model.compile(keras.optimizers.Adagrad(0.03), keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def keras_step(table_rows: list[int], with_tables: bool) -> Step:
    import tensorflow as tf

    model = keras_model(table_rows, with_tables)
    step, constant = tf.function(model.train_step), tf.random.normal((BATCH, PAIRS))
    model.train_on_batch(
        [np.zeros((BATCH, 13)), np.zeros((BATCH, 26), np.int32) if with_tables else constant], np.zeros(BATCH)
    )
    return lambda numbers, ids, labels: float(step(((numbers, ids if with_tables else constant), labels))["loss"])


def torchrec_step(table_rows: list[int]) -> Step:
    import torch
    from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
    from torchrec.models.dlrm import DLRM
    from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

    names = [f"C{index}" for index in range(len(table_rows))]
    configs = [
        EmbeddingBagConfig(name=name, embedding_dim=WIDTH, num_embeddings=rows, feature_names=[name])
        for name, rows in zip(names, table_rows, strict=True)
    ]
    tables = FusedEmbeddingBagCollection(configs, torch.optim.Adagrad, {"lr": 0.03}, device=torch.device("cpu"))
    model = DLRM(tables, 13, [64, WIDTH], [256, 128, 1])
    optimizer = torch.optim.Adagrad([*model.dense_arch.parameters(), *model.over_arch.parameters()], 0.03)
    lengths = torch.ones(BATCH * len(names), dtype=torch.int32)

    def step(numbers: np.ndarray, ids: np.ndarray, labels: np.ndarray) -> None:
        sparse = KeyedJaggedTensor(names, torch.from_numpy(ids.T.ravel()), lengths=lengths)
        logits = model(torch.from_numpy(numbers), sparse).squeeze(1)
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(labels)).backward()
        optimizer.step()

    return step


def main(name: str, path: str) -> None:
    data = dict(np.load(path))
    sizes = data.pop("table_rows").tolist()
    step = torchrec_step(sizes) if name == "torchrec" else keras_step(sizes, with_tables=name == "keras")
    steps = 10 if name == "keras" else len(data["labels"]) // BATCH
    for number in range(steps):
        if number == 3:
            started = time.monotonic()
        step(*(data[key][number * BATCH : (number + 1) * BATCH] for key in ("numbers", "ids", "labels")))
    print((steps - 3) * BATCH / (time.monotonic() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
