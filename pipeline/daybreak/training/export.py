"""Write a SavedModel that takes clean rows. It carries its vocabularies and transforms, and needs only TensorFlow."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from daybreak.features.schema import Schema
from daybreak.features.vocabulary import read_admitted
from daybreak.storage.artifacts import copy_files
from daybreak.storage.location import Location
from daybreak.storage.uris import locate
from daybreak.training.serving import Encoder
from daybreak.training.signature import SIGNATURE_FILE, Signature, Tensor, describe_inputs
from daybreak.training.state import State


def export(state: State, features: Location, origins: Mapping[str, str], folder: Location) -> None:
    tensors, encoder = describe_inputs(state.schema, origins), Encoder(state.schema, features)

    def serve(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        dense, ids, bags = encoder({tensor.column: value for tensor, value in zip(tensors, values, strict=True)})
        vectors = tf.gather(state.sparse[0], state.tables.rows_of(ids, bags))
        return {"score": tf.sigmoid(state.network(dense, state.tables.pooled(vectors, ids, bags)))}

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name=tensor.input) for tensor in tensors]
    serving = tf.function(serve, autograph=False).get_concrete_function(*specs)
    module = tf.Module()
    module.weights = [state.sparse[0], *(variables[0] for variables in state.dense.values())]
    module.lookups = list(encoder.lookups.values())
    sample = _sample_request(state.schema, tensors, features)
    scores = serving(*(tf.constant(sample[spec.name], spec.dtype) for spec in specs))["score"].numpy().tolist()
    with tempfile.TemporaryDirectory(prefix="daybreak-export-") as scratch:
        tf.saved_model.save(module, scratch, signatures={"serving_default": serving})
        signature = Signature(inputs=tensors, sample_request=sample, sample_scores=scores)
        Path(scratch, SIGNATURE_FILE).write_bytes(signature.to_bytes())
        local = locate(scratch)
        copy_files(local, folder, [entry.location.relative_to(local) for entry in local.walk()])


def _sample_request(schema: Schema, tensors: list[Tensor], features: Location) -> dict[str, list[object]]:
    """Two rows: one of known values, and one in which ids are missing."""
    known = {
        each.name: read_admitted(features / each.vocabulary)["value"][:1].to_pylist()
        for each in schema.tables
        if each.vocabulary
    }
    request: dict[str, list[object]] = {}
    for tensor in tensors:
        values = [(known.get(tensor.column) or ["a"])[0], ""] if tensor.dtype == "string" else [1.0, 0.0]
        request[tensor.input] = [[value] if len(tensor.shape) == 2 else value for value in values]
    return request
