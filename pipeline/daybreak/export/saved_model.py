"""Write a SavedModel that takes clean rows. It carries its vocabularies and transforms, and needs only TensorFlow."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from daybreak.export.encoder import Encoder, Term
from daybreak.export.signature import COORDINATES, SERVING, SIGNATURE_FILE, Signature, Tensor, describe_inputs
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.vocabulary import read_admitted
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import SCORE, Task


def export_model(
    model: Location, terms: Mapping[str, Term], tasks: Sequence[Task], origins: Mapping[str, str], has_coordinates: bool
) -> None:
    """Write the folder's `saved_model`, whose logits are the sums of the terms. No 2 GB limit holds for variables.

    With `has_coordinates`, a second signature gives each term of the main task's logit.
    """
    features = model / "features"
    schema = require_manifest(features / SCHEMA_FILE, Schema)
    tensors, encoder = describe_inputs(schema, origins), Encoder(schema, features)

    def logits(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        encoded = encoder({tensor.column: value for tensor, value in zip(tensors, values, strict=True)})
        found = [term.logits(*encoded) for term in terms.values()]
        return {task.name: tf.stack([each[task.name] for each in found], 1) for task in tasks}

    def parts(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": logits(*values)[tasks[0].name]}

    def serve(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        found = logits(*values)
        return {task.name: task.predict(tf.reduce_sum(found[task.name], 1)) for task in tasks}

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name=tensor.input) for tensor in tensors]
    functions = {SERVING: serve} | ({COORDINATES: parts} if has_coordinates else {})
    traced = {
        name: tf.function(each, autograph=False).get_concrete_function(*specs) for name, each in functions.items()
    }
    module = tf.Module()
    module.weights = [variable for term in terms.values() for variable in term.variables]
    module.lookups = list(encoder.lookups.values())
    sample = _sample_request(schema, tensors, features)
    scores = traced[SERVING](*(tf.constant(sample[spec.name], spec.dtype) for spec in specs))[SCORE].numpy().tolist()
    coordinates = list(terms) if COORDINATES in traced else []
    signature = Signature(inputs=tensors, sample_request=sample, sample_scores=scores, coordinates=coordinates)
    with tempfile.TemporaryDirectory(prefix="daybreak-export-") as scratch:
        tf.saved_model.save(module, scratch, signatures=traced)
        Path(scratch, SIGNATURE_FILE).write_bytes(signature.to_bytes())
        copy_folder(locate(scratch), model / "saved_model")


def _sample_request(schema: Schema, tensors: list[Tensor], features: Location) -> dict[str, list[object]]:
    """Make two rows: one of known values, and one in which ids are missing."""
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
