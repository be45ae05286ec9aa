"""Write a SavedModel that takes clean rows. It carries its vocabularies and transforms, and needs only TensorFlow."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import tensorflow as tf

from daybreak.export.encoder import Encoder, Term
from daybreak.export.history import HistoryLookup
from daybreak.export.signature import (
    COORDINATES,
    SERVING,
    SIGNATURE_FILE,
    WITH_HISTORY,
    Signature,
    Tensor,
    describe_inputs,
    request_for,
    task_outputs,
)
from daybreak.features.history.carried import read_carried
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.features.vocabulary import some_admitted
from daybreak.rows.values import ARROW_TYPES
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.task import SCORE, Task, outputs_of

Columns = dict[str, tf.Tensor]


def export_model(
    model: Location,
    terms: Mapping[str, Term],
    tasks: Sequence[Task],
    score: str | None,
    origins: Mapping[str, str],
    has_coordinates: bool,
) -> None:
    """Write the folder's `saved_model`, whose logits are the sums of the terms. No 2 GB limit holds for variables.

    With `has_coordinates`, a second signature gives each term of the main task's logit. The default one looks
    up the history that the model carries, and `with_history` takes it from the caller.
    """
    features = model / "features"
    schema = require_manifest(features / SCHEMA_FILE, Schema)
    encoder, histories = Encoder(schema, features), list(map(HistoryLookup, read_carried(features).tables))
    tensors, with_history = describe_inputs(schema, origins, takes_keys=True), describe_inputs(schema, origins)

    def logits(columns: Columns) -> Columns:
        encoded = encoder(columns | {each.name: each(columns) for each in histories if each.name not in columns})
        found = [term.logits(*encoded) for term in terms.values()]
        return {task.name: tf.stack([each[task.name] for each in found], 1) for task in tasks}

    def parts(columns: Columns) -> Columns:
        return {"logits": logits(columns)[tasks[0].name]}

    def serve(columns: Columns) -> Columns:
        return outputs_of(tasks, {name: tf.reduce_sum(each, 1) for name, each in logits(columns).items()}, score)

    traced = {SERVING: _traced(serve, tensors)}
    traced |= {WITH_HISTORY: _traced(serve, with_history)} if histories else {}
    traced |= {COORDINATES: _traced(parts, with_history)} if has_coordinates else {}
    request = request_for(tensors, sample_rows(schema, features))
    scores = (
        traced[SERVING](*(tf.constant(request[each.input], each.dtype) for each in tensors))[SCORE].numpy().tolist()
    )
    sample = {name: values.tolist() for name, values in request.items()}
    coordinates = list(terms) if COORDINATES in traced else []
    signature = Signature(
        tasks=task_outputs(tasks),
        score=score,
        takes_plain_ids=True,
        inputs=tensors,
        with_history=with_history if histories else [],
        sample_request=sample,
        sample_scores=scores,
        coordinates=coordinates,
    )
    variables = [variable for term in terms.values() for variable in term.variables]
    variables += [variable for each in histories for variable in each.variables]
    write_saved_model(model, traced, variables, list(encoder.lookups.values()), signature)


def _traced(function: Callable[[Columns], Columns], tensors: Sequence[Tensor]) -> Any:
    def call(*values: tf.Tensor) -> Columns:
        return function({tensor.column: value for tensor, value in zip(tensors, values, strict=True)})

    specs = (tf.TensorSpec(tensor.shape, tensor.dtype, name=tensor.input) for tensor in tensors)
    return tf.function(call, autograph=False).get_concrete_function(*specs)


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
    for name, kind in (schema.columns | schema.request_columns).items():
        values = [(known.get(name) or ["a"])[0], None] if kind.storage in ("text", "list") else [1.0, 0.0]
        size = kind.length or kind.storage.endswith("list")
        columns[name] = pa.array([[value] * size for value in values] if size else values, ARROW_TYPES[kind.storage])
    return pa.table(columns)
