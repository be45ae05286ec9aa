"""Stored coefficients, in today's columns and on the rank that needs them."""

import numpy as np

from daybreak.features.schema import Input, Schema
from daybreak.features.vocabulary import new_values
from daybreak.models.gdmix.coefficients import NONE, Coefficients, merged
from daybreak.models.gdmix.design import INTERCEPT_COLUMN, Design, Numbers
from daybreak.models.gdmix.effects import Effect
from daybreak.storage.location import Location
from daybreak.training.gdmix.store import BATCH_ROWS, read_coefficients
from daybreak.training.team import Team

GONE = -1


def own_share(folder: Location, effect: Effect, team: Team) -> Coefficients:
    """Every rank has the fixed effect."""
    parts = read_coefficients(folder, effect)
    if effect.entity is None:
        return merged(parts)
    return merged(part.where(part.keys // effect.design.width % team.size == team.rank) for part in parts)


def inherited(stored: Coefficients, before: Design, now: Effect, schema: Schema, features: Location) -> Coefficients:
    """Those of a feature that has gone or changed are dropped, as are those of an id whose row another has taken."""
    entities, columns = np.divmod(stored.keys, before.width)
    columns = _moved_columns(before, now.design, schema, features)[columns]
    kept = columns != GONE
    if now.entity:
        (entity,) = (each for each in schema.inputs if each.name == now.entity)
        if not _means_the_same(entity, schema):
            return NONE
        kept &= ~np.isin(entities, _new_rows(entity, features))
    return merged([stored._replace(keys=entities * now.design.width + columns).where(kept)])


def _moved_columns(before: Design, now: Design, schema: Schema, features: Location) -> Numbers:
    moved, old, new = np.full(before.width, GONE), before.columns, now.columns
    moved[INTERCEPT_COLUMN] = INTERCEPT_COLUMN
    for each in now.inputs:
        if each.name in old and _means_the_same(each, schema):
            span, taken = old[each.name], _new_rows(each, features)
            moved[span.start : span.stop] = new[each.name].start + np.arange(len(span))
            moved[span.start + taken[taken < len(span)]] = GONE
    return moved


def _means_the_same(each: Input, schema: Schema) -> bool:
    return all(other.is_inherited for other in schema.inputs if other.name in (each.name, each.table))


def _new_rows(each: Input, features: Location) -> Numbers:
    batches = new_values(features / each.vocabulary, BATCH_ROWS) if each.vocabulary else ()
    return np.concatenate([np.zeros(0, np.int64), *(np.asarray(batch["row"]) for batch in batches)])
