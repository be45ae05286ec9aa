"""DeepFM (Guo et al., 2017). Beside this file, a config uses it with `model: {kind: custom, build: deepfm:build}`."""

import keras
from keras import layers, ops

from daybreak.embeddings import DistributedEmbeddings, Schema, keras_inputs

WIDTH = 16


def build(schema: Schema) -> keras.Model:
    """logit = sum_i w_i + sum_(i<j) e_i . e_j + mlp([e_1, ..., e_n, numbers]) + linear(numbers)"""
    inputs = keras_inputs(schema)
    numbers = [inputs[each.name] for each in (*schema.dense, *schema.vectors)]
    weights = DistributedEmbeddings(schema, 1)(inputs)  # [batch, features, 1]
    vectors = DistributedEmbeddings(schema, WIDTH)(inputs)  # [batch, features, WIDTH]

    first_order = ops.sum(weights, axis=1)
    pairs = ops.square(ops.sum(vectors, axis=1)) - ops.sum(ops.square(vectors), axis=1)
    second_order = ops.sum(pairs, axis=1, keepdims=True) / 2

    hidden = ops.concatenate([layers.Flatten()(vectors), *numbers], axis=1)
    for width in (64, 32):
        hidden = layers.Dense(width, activation="relu")(hidden)
    deep = layers.Dense(1)(ops.concatenate([hidden, *numbers], axis=1))

    return keras.Model(inputs, first_order + second_order + deep)
