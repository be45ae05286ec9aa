"""Write a SavedModel that takes clean rows. It carries its vocabularies and transforms, and needs only TensorFlow."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import tensorflow as tf

from daybreak.export.encoder import Encoder, Term
from daybreak.export.signature import (
    COORDINATES,
    SERVING,
    SIGNATURE_FILE,
    Signature,
    describe_inputs,
    request_for,
    task_outputs,
)
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.vocabulary import some_admitted
from daybreak.rows.values import ARROW_TYPES
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import SCORE, Task, outputs_of


def export_model(
    model: Location,
    terms: Mapping[str, Term],
    tasks: Sequence[Task],
    score: str | None,
    origins: Mapping[str, str],
    has_coordinates: bool,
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
        return outputs_of(tasks, {name: tf.reduce_sum(each, 1) for name, each in logits(*values).items()}, score)

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name=tensor.input) for tensor in tensors]
    functions = {SERVING: serve} | ({COORDINATES: parts} if has_coordinates else {})
    traced = {
        name: tf.function(each, autograph=False).get_concrete_function(*specs) for name, each in functions.items()
    }
    request = request_for(tensors, sample_rows(schema, features))
    scores = traced[SERVING](*(tf.constant(request[spec.name], spec.dtype) for spec in specs))[SCORE].numpy().tolist()
    sample = {name: values.tolist() for name, values in request.items()}
    coordinates = list(terms) if COORDINATES in traced else []
    signature = Signature(
        tasks=task_outputs(tasks),
        score=score,
        inputs=tensors,
        sample_request=sample,
        sample_scores=scores,
        coordinates=coordinates,
    )
    variables = [variable for term in terms.values() for variable in term.variables]
    write_saved_model(model, traced, variables, list(encoder.lookups.values()), signature)


def write_saved_model(
    model: Location,
    functions: Mapping[str, object],
    variables: list[tf.Variable],
    lookups: list[tf.lookup.experimental.DenseHashTable],
    signature: Signature,
) -> None:
    """Save traced functions, under their signatures' names, with all that they read."""
    module = tf.Module()
    module.weights, module.lookups = variables, lookups
    with tempfile.TemporaryDirectory(prefix="daybreak-export-") as scratch:
        tf.saved_model.save(module, scratch, signatures=functions)
        Path(scratch, SIGNATURE_FILE).write_bytes(signature.to_bytes())
        copy_folder(locate(scratch), model / "saved_model")


def sample_rows(schema: Schema, features: Location) -> pa.Table:
    """Make two clean rows: one of known values, and one in which ids are missing."""
    known = {each.name: some_admitted(features / each.vocabulary) for each in schema.embedded if each.vocabulary}
    columns = {}
    for name, kind in schema.columns.items():
        values = [(known.get(name) or ["a"])[0], None] if kind.storage in ("text", "list") else [1.0, 0.0]
        size = kind.length or kind.storage.endswith("list")
        columns[name] = pa.array([[value] * size for value in values] if size else values, ARROW_TYPES[kind.storage])
    return pa.table(columns)
