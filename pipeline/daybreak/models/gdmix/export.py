"""GDMix's logits inside the SavedModel. They mirror the matrices of `design`."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from daybreak.config.gdmix import GdmixSettings
from daybreak.export.encoder import Term
from daybreak.features.schema import Schema
from daybreak.loading.batch import Bag
from daybreak.models.base import NetworkKind
from daybreak.models.gdmix.avro import MODEL_CLASSES, POISSON_CLASS, write_avro
from daybreak.models.gdmix.coefficients import Coefficients, merged, read_coefficients
from daybreak.models.gdmix.design import EFFECTS_FILE, FIXED, INTERCEPT_COLUMN, Effect, Effects
from daybreak.models.gdmix.offsets import places_of
from daybreak.storage.manifests import require_manifest
from daybreak.training.checkpoint import read_index
from daybreak.training.job import Job
from daybreak.training.learner import restore
from daybreak.training.network import Logits


def export_effects(job: Job, settings: GdmixSettings, network: NetworkKind | None) -> dict[str, Term]:
    """Write the Avro files, and return each coordinate's term of the logit."""
    model, schema, task = job.output, job.inputs(), job.tasks[0].name
    terms = {"offset": _offset(task, schema, settings.fixed.offset)} if settings.fixed.offset else {}
    terms |= {FIXED: _network(network, job, schema)} if network else {}
    for effect in require_manifest(model / "checkpoint" / EFFECTS_FILE, Effects).effects:
        coefficients = merged(read_coefficients(model / "checkpoint", effect))
        whole, model_class = coefficients, MODEL_CLASSES[job.tasks[0].kind]
        if settings.fixed.poisson and job.tasks[0].metrics.is_amount:  # Avro has the task's scale in the intercept
            shift = np.log(job.tasks[0].scale) * (effect.entity is None) * (coefficients.keys == INTERCEPT_COLUMN)
            whole, model_class = coefficients._replace(means=coefficients.means + shift), POISSON_CLASS
        write_avro(model / "avro", effect, whole, schema, model / "features", model_class)
        served = ServedEffect(task, effect, coefficients, schema)
        terms[effect.name] = Term(served, served.variables)
    return terms


def _offset(task: str, schema: Schema, name: str) -> Term:
    at = [each.name for each in schema.dense].index(name)
    return Term(lambda dense, *_: {task: tf.where(tf.math.is_nan(dense[:, at]), 0.0, dense[:, at])}, [])


def _network(kind: NetworkKind, job: Job, schema: Schema) -> Term:
    (task,) = read_index(folder := job.output / "checkpoint").tasks
    state = restore(kind.build, folder, [task])
    numbers, single, lists = (places_of(state.schema, among) for among in (schema.numbers, schema.single, schema.bags))

    def logits(dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag]) -> Logits:
        own = (tf.gather(matrix, tf.constant(at, tf.int32), axis=1) for matrix, at in ((dense, numbers), (ids, single)))
        return {task.name: task.scale * state.model(next(own), next(own), tuple(bags[at] for at in lists))[task.name]}

    return Term(logits, state.model.variables)


Entries = tuple[tf.Tensor, tf.Tensor, tf.Tensor]
"""Rows, columns and values."""


class ServedEffect:
    """Coefficients are found by binary search in their keys. One that is absent adds nothing."""

    def __init__(self, task: str, effect: Effect, coefficients: Coefficients, schema: Schema) -> None:
        self._task, self._entity, self._design, self._schema = task, effect.entity, effect.design, schema
        keys, means = np.append(coefficients.keys, np.iinfo(np.int64).max), np.append(coefficients.means, 0)
        self.variables = [tf.Variable(keys, trainable=False), tf.Variable(means, trainable=False)]

    def __call__(self, dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag]) -> Logits:
        schema, design, (known, means) = self._schema, self._design, self.variables
        lists = (self._items(at, bags[at], start) for at, start in zip(*design.places(schema.bags), strict=True))
        rows, keys, values = (tf.concat(parts, 0) for parts in zip(self._plain(dense, ids), *lists, strict=True))
        if self._entity:
            keys += tf.gather(ids[:, [each.name for each in schema.single].index(self._entity)], rows) * design.width
        places = tf.searchsorted(known, keys, out_type=tf.int64)
        terms = tf.where(tf.equal(tf.gather(known, places), keys), tf.gather(means, places) * values, np.float64(0))
        return {self._task: tf.cast(tf.math.unsorted_segment_sum(terms, rows, tf.shape(ids)[0]), tf.float32)}

    def _plain(self, dense: tf.Tensor, ids: tf.Tensor) -> Entries:
        design, count = self._design, tf.shape(ids, tf.int64)[0]
        (places, starts), (single, firsts) = design.places(self._schema.numbers), design.places(self._schema.single)
        numbers, ids = tf.gather(dense, places, axis=1), tf.gather(ids, single, axis=1)
        is_missing, intercept = tf.math.is_nan(numbers), tf.fill([count, 1], np.int64(INTERCEPT_COLUMN))
        columns = tf.concat([intercept, ids + firsts, tf.cast(is_missing, tf.int64) + starts], 1)
        values = tf.concat([tf.ones([count, 1 + len(single)]), tf.where(is_missing, 1.0, numbers)], 1)
        rows = tf.repeat(tf.range(count), 1 + len(single) + len(places))
        return rows, tf.reshape(columns, [-1]), tf.cast(tf.reshape(values, [-1]), tf.float64)

    def _items(self, at: int, bag: Bag, start: int) -> Entries:
        rows, values = tf.ragged.row_splits_to_segment_ids(bag.offsets), tf.cast(bag.weights, tf.float64)
        if self._schema.bags[at].combiner != "sum":
            sums = tf.math.unsorted_segment_sum(tf.abs(values), rows, tf.size(bag.offsets) - 1)
            values = tf.math.divide_no_nan(values, tf.gather(sums, rows))
        return rows, bag.ids + start, values
