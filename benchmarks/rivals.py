"""The reference workload in other libraries, with its data in memory. Prints rows per second.

python benchmarks/rivals.py mlps|torchrec DATA.npz; this file imports nothing of Daybreak's.
"""

import sys
import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np

BATCH, WIDTH, PAIRS = 4096, 16, 27 * 26 // 2
Step = Callable[[np.ndarray, np.ndarray, np.ndarray], object]


def mlps_step() -> Step:
    """The two MLPs as plain matrix products, with the gradients that DLRM needs of them: no lookup, dots or update."""
    import tensorflow as tf

    def mlp(*widths: int) -> list[tuple[tf.Variable, tf.Variable]]:
        kernels = (tf.random.normal(shape, stddev=shape[0] ** -0.5) for shape in pairwise(widths))
        return [(tf.Variable(kernel), tf.Variable(tf.zeros(kernel.shape[1]))) for kernel in kernels]

    def through(layers: list[tuple[tf.Variable, tf.Variable]], values: tf.Tensor) -> tf.Tensor:
        for kernel, bias in layers[:-1]:
            values = tf.nn.relu(tf.nn.bias_add(values @ kernel, bias))
        return tf.nn.bias_add(values @ layers[-1][0], layers[-1][1])

    bottom, top = mlp(13, 64, WIDTH), mlp(WIDTH + PAIRS, 256, 128, 1)
    numbers, hidden = tf.random.normal((BATCH, 13)), tf.random.normal((BATCH, WIDTH + PAIRS))

    @tf.function(autograph=False)
    def gradients(numbers: tf.Tensor, hidden: tf.Tensor) -> object:
        loss = tf.nn.l2_loss(through(bottom, numbers)) + tf.nn.l2_loss(through(top, hidden))
        return tf.gradients(loss, tf.nest.flatten([bottom, top, hidden]))

    return lambda *_: gradients(numbers, hidden)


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
    step = torchrec_step(sizes) if name == "torchrec" else mlps_step()
    steps = len(data["labels"]) // BATCH
    for number in range(steps):
        if number == 3:
            started = time.monotonic()
        step(*(data[key][number * BATCH : (number + 1) * BATCH] for key in ("numbers", "ids", "labels")))
    print((steps - 3) * BATCH / (time.monotonic() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
