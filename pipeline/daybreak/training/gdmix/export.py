"""GDMix's part of the export."""

from collections.abc import Sequence

import tensorflow as tf

from daybreak.config.model import ModelConfig
from daybreak.features.schema import Schema
from daybreak.loading.batch import Bag
from daybreak.models.gdmix.coefficients import merged
from daybreak.models.gdmix.effects import EFFECTS_FILE, Effects
from daybreak.models.gdmix.selection import FIXED
from daybreak.storage.location import Location
from daybreak.storage.manifests import require_manifest
from daybreak.training.gdmix.avro import write_avro
from daybreak.training.gdmix.given import places_of
from daybreak.training.gdmix.serving import ServedEffect
from daybreak.training.gdmix.store import read_coefficients
from daybreak.training.serving import Term
from daybreak.training.start import restore


def export_effects(model: Location, config: ModelConfig, schema: Schema) -> dict[str, Term]:
    """Writes the Avro files, and returns each coordinate's term of the logit."""
    terms = {"offset": _offset(schema, config.fixed.offset)} if config.fixed.offset else {}
    terms |= {FIXED: _network(model / "checkpoint", schema)} if config.network else {}
    for effect in require_manifest(model / "checkpoint" / EFFECTS_FILE, Effects).effects:
        coefficients = merged(read_coefficients(model / "checkpoint", effect))
        write_avro(model / "avro", effect, coefficients, schema, model / "features")
        served = ServedEffect(effect, coefficients, schema)
        terms[effect.name] = Term(served, served.variables)
    return terms


def _offset(schema: Schema, name: str) -> Term:
    at = [each.name for each in schema.dense].index(name)
    return Term(lambda dense, *_: tf.where(tf.math.is_nan(dense[:, at]), 0.0, dense[:, at]), [])


def _network(folder: Location, schema: Schema) -> Term:
    state = restore(folder)
    numbers, single, lists = (places_of(state.schema, among) for among in (schema.dense, schema.single, schema.bags))

    def logits(dense: tf.Tensor, ids: tf.Tensor, bags: Sequence[Bag]) -> tf.Tensor:
        own = (tf.gather(matrix, tf.constant(at, tf.int32), axis=1) for matrix, at in ((dense, numbers), (ids, single)))
        return state.model(next(own), next(own), tuple(bags[at] for at in lists))

    return Term(logits, state.model.variables)
