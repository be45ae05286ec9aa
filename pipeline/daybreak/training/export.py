"""Write a SavedModel that takes clean rows. It carries its vocabularies and transforms, and needs only TensorFlow."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from daybreak.features.schema import Schema
from daybreak.features.vocabulary import read_admitted
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.location import Location
from daybreak.storage.uris import locate
from daybreak.training.serving import Encoder
from daybreak.training.signature import SIGNATURE_FILE, Signature, Tensor, describe_inputs
from daybreak.training.start import restore


def export(model: Location, origins: Mapping[str, str]) -> None:
    """From the folder's `checkpoint` and `features` to its `saved_model`. No 2 GB limit holds for variables."""
    state, features, folder = restore(model / "checkpoint"), model / "features", model / "saved_model"
    schema = state.embeddings.schema
    tensors, encoder = describe_inputs(schema, origins), Encoder(schema, features)

    def serve(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        dense, ids, bags = encoder({tensor.column: value for tensor, value in zip(tensors, values, strict=True)})
        return {"score": tf.sigmoid(state.network(dense, state.embeddings(ids, bags)))}

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name=tensor.input) for tensor in tensors]
    serving = tf.function(serve, autograph=False).get_concrete_function(*specs)
    module = tf.Module()
    module.weights = [weight.value for weight in (*state.embeddings.weights, *state.network.weights)]
    module.lookups = list(encoder.lookups.values())
    sample = _sample_request(schema, tensors, features)
    scores = serving(*(tf.constant(sample[spec.name], spec.dtype) for spec in specs))["score"].numpy().tolist()
    with tempfile.TemporaryDirectory(prefix="daybreak-export-") as scratch:
        tf.saved_model.save(module, scratch, signatures={"serving_default": serving})
        signature = Signature(inputs=tensors, sample_request=sample, sample_scores=scores)
        Path(scratch, SIGNATURE_FILE).write_bytes(signature.to_bytes())
        copy_folder(locate(scratch), folder)


def _sample_request(schema: Schema, tensors: list[Tensor], features: Location) -> dict[str, list[object]]:
    """Two rows: one of known values, and one in which ids are missing."""
    known = {
        each.name: read_admitted(features / each.vocabulary)["value"][:1].to_pylist()
        for each in schema.embedded
        if each.vocabulary
    }
    request: dict[str, list[object]] = {}
    for tensor in tensors:
        values = [(known.get(tensor.column) or ["a"])[0], ""] if tensor.dtype == "string" else [1.0, 0.0]
        request[tensor.input] = [[value] if len(tensor.shape) == 2 else value for value in values]
    return request
