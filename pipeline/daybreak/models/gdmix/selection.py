"""Which features each of GDMix's coordinates takes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from daybreak.config.model import ModelConfig
from daybreak.config.section import suggestion
from daybreak.errors import PermanentError
from daybreak.features.schema import Schema
from daybreak.ingest.formats.layout import BAG_INDICES
from daybreak.ingest.names import fold, resolve

FIXED = "fixed"


def coordinate_name(entity: str | None) -> str:
    return FIXED if entity is None else f"per_{entity}"


def selected(model: ModelConfig, names: Sequence[str]) -> dict[str | None, list[str]]:
    """By entity, with None for the fixed effect. A pattern passes over the entities and the offset."""
    special = {model.fixed.offset, *(effect.entity for effect in model.random)}
    ordinary = [name for name in names if name not in special]
    wishes = {None: model.fixed.features} | {effect.entity: effect.features for effect in model.random}
    return {
        entity: ordinary if wanted is None else _matching(wanted, names, ordinary, "random" if entity else FIXED)
        for entity, wanted in wishes.items()
    }


def network_schema(model: ModelConfig, schema: Schema) -> Schema:
    """The inputs of a model's neural network."""
    if model.kind != "gdmix":
        return schema
    names = selected(model, [each.name for each in schema.inputs])[None]
    inputs = tuple(each for each in schema.inputs if each.name in names)
    for each in inputs:
        if each.table and each.table not in names:
            raise PermanentError(f"{each.name} shares the table of {each.table}. Add that to model.fixed.features.")
    return Schema(inputs=inputs)


def _matching(wanted: Sequence[str], names: Sequence[str], ordinary: Sequence[str], key: str) -> list[str]:
    found = set()
    for wish in wanted:
        exact = resolve(wish, names) or resolve(wish + BAG_INDICES, names)
        matches = [exact] if exact else [name for name in ordinary if fnmatchcase(fold(name), fold(wish))]
        if not matches:
            raise PermanentError(
                f"model.{key} has the feature {wish!r}, which matches none under features."
                f"{suggestion(wish, names) or ' List it there, with its kind.'}"
            )
        found.update(matches)
    return [name for name in names if name in found]
