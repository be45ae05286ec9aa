"""Write a SavedModel without tables or vocabularies. For each id it takes the row, and that row's vector."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from daybreak.embeddings.layer import DistributedEmbeddings
from daybreak.errors import PermanentError
from daybreak.export.encoder import Encoder, Term, is_item
from daybreak.export.lookup import TableLookup
from daybreak.export.saved_model import sample_rows, write_saved_model
from daybreak.export.signature import (
    SERVING,
    Signature,
    Tensor,
    Vectors,
    describe_inputs,
    describe_vectors,
    task_outputs,
)
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.loading.batch import Bag
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.tasks.task import SCORE, Task, outputs_of

_OWN_IDS = (
    "export.tables: beside looks vectors up by the features' own ids, and this model gives a DistributedEmbeddings "
    "others. Call it on the features as they come, or set export.tables: inside."
)


class GivenVectors:
    """Stands in for a network's tables: its layers of embeddings get their vectors from the request."""

    def __init__(self) -> None:
        self.columns: Mapping[str, tf.Tensor] = {}
        self.vectors: dict[tuple[int, str], tf.Tensor] = {}
        """By the `id` of a layer, and a column."""

    def __call__(self, layer: DistributedEmbeddings, ids: tf.Tensor, bags: Sequence[Bag]) -> tf.Tensor:
        """Give the vectors of the single ids, row by row, and then those of each list's items."""
        asked = tf.concat([tf.reshape(tf.cast(each, tf.int64), [-1]) for each in (ids, *(bag.ids for bag in bags))], 0)
        if not self.columns:  # the network is being built
            return tf.zeros([tf.size(asked), layer.width])

        def in_order(tensors: Mapping[str, tf.Tensor], shape: list[int]) -> tf.Tensor:
            single = [tensors[each.name] for each in layer.schema.single]
            parts = [tf.reshape(tf.stack(single, 1), shape)] if single else []
            parts += [tf.boolean_mask(tensors[each.name], is_item(each, self.columns)) for each in layer.schema.bags]
            return tf.concat(parts, 0)

        with tf.name_scope("own_ids"):
            check = tf.Assert(tf.reduce_all(tf.equal(asked, in_order(self.columns, [-1]))), [_OWN_IDS])
        with tf.control_dependencies([check]):
            vectors = {each.name: self.vectors[id(layer), each.name] for each in layer.schema.embedded}
            return in_order(vectors, [-1, layer.width])


def export_dense_model(
    model: Location,
    network: Term,
    layers: Sequence[DistributedEmbeddings],
    given: GivenVectors,
    tasks: Sequence[Task],
    score: str | None,
    origins: Mapping[str, str],
) -> None:
    """Write the folder's `saved_model`, for a network whose `layers` were built to ask `given`."""
    schema = require_manifest(model / "features" / SCHEMA_FILE, Schema)
    if any(each not in schema.embedded for layer in layers for each in layer.schema.embedded):
        raise PermanentError(_OWN_IDS)
    tensors, encoder = describe_inputs(schema, origins, takes_rows=True), Encoder(schema, None)
    vectors = describe_vectors(tensors, [(layer.schema, layer.width) for layer in layers])
    inputs: list[Tensor | Vectors] = [*tensors, *vectors]
    specs = [tf.TensorSpec(each.shape, each.dtype, name=each.input) for each in inputs]

    def serve(*values: tf.Tensor) -> dict[str, tf.Tensor]:
        given.columns = {each.column: value for each, value in zip(tensors, values, strict=False)}
        given.vectors = {_key(each, layers): value for each, value in zip(vectors, values[len(tensors) :], strict=True)}
        return outputs_of(tasks, network.logits(*encoder(dict(given.columns))), score)

    traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    signature = Signature(tasks=task_outputs(tasks), score=score, tables="beside", inputs=tensors, vectors=vectors)
    request = TableLookup(model, schema, signature).request(sample_rows(schema, model / "features"))
    try:
        scores = traced(*(tf.constant(request[spec.name], spec.dtype) for spec in specs))[SCORE]
    except tf.errors.InvalidArgumentError as error:
        if "own_ids" in error.message:
            raise PermanentError(_OWN_IDS) from None
        raise
    sample = {name: values.tolist() for name, values in request.items()}
    signature = signature.model_copy(update={"sample_request": sample, "sample_scores": scores.numpy().tolist()})
    write_saved_model(model, {SERVING: traced}, network.variables, [], signature)


def _key(vectors: Vectors, layers: Sequence[DistributedEmbeddings]) -> tuple[int, str]:
    return id(layers[vectors.layer]), vectors.column
