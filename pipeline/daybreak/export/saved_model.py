"""Write a SavedModel that takes clean rows. It carries its vocabularies and transforms, and needs only TensorFlow."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from daybreak.config.models import ModelConfig
from daybreak.export.encoder import Encoder, Term
from daybreak.export.signature import COORDINATES, SCORE, SIGNATURE_FILE, Signature, Tensor, describe_inputs
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.vocabulary import read_admitted
from daybreak.models.gdmix.export import export_effects
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.training.learner import restore


def export_model(model: Location, config: ModelConfig, origins: Mapping[str, str]) -> None:
    """From the folder's `checkpoint` and `features` to its `saved_model`. No 2 GB limit holds for variables."""
    features = model / "features"
    schema = require_manifest(features / SCHEMA_FILE, Schema)
    tensors, encoder = describe_inputs(schema, origins), Encoder(schema, features)
    terms = export_effects(model, config, schema) if config.kind == "gdmix" else {"network": _network(model)}

    def parts(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        encoded = encoder({tensor.column: value for tensor, value in zip(tensors, values, strict=True)})
        return {"logits": tf.stack([term.logits(*encoded) for term in terms.values()], 1)}

    def serve(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"score": tf.sigmoid(tf.reduce_sum(parts(*values)["logits"], 1))}

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name=tensor.input) for tensor in tensors]
    functions = {SCORE: serve} | ({COORDINATES: parts} if config.kind == "gdmix" else {})
    traced = {
        name: tf.function(each, autograph=False).get_concrete_function(*specs) for name, each in functions.items()
    }
    module = tf.Module()
    module.weights = [variable for term in terms.values() for variable in term.variables]
    module.lookups = list(encoder.lookups.values())
    sample = _sample_request(schema, tensors, features)
    scores = traced[SCORE](*(tf.constant(sample[spec.name], spec.dtype) for spec in specs))["score"].numpy().tolist()
    coordinates = list(terms) if COORDINATES in traced else []
    signature = Signature(inputs=tensors, sample_request=sample, sample_scores=scores, coordinates=coordinates)
    with tempfile.TemporaryDirectory(prefix="daybreak-export-") as scratch:
        tf.saved_model.save(module, scratch, signatures=traced)
        Path(scratch, SIGNATURE_FILE).write_bytes(signature.to_bytes())
        copy_folder(locate(scratch), model / "saved_model")


def _network(model: Location) -> Term:
    predictor = restore(model / "checkpoint").model
    return Term(predictor, predictor.variables)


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
