"""The index of a GDMix model's stored coefficients."""

from daybreak.config.model import ModelConfig
from daybreak.features.schema import Schema
from daybreak.models.gdmix.design import Design
from daybreak.models.gdmix.fits import Fit
from daybreak.models.gdmix.selection import coordinate_name, selected
from daybreak.record import Record
from daybreak.storage.manifests import Manifest

EFFECTS_FILE = "effects.json"


class Effect(Record):
    entity: str | None
    """None for the fixed effect."""
    design: Design
    files: tuple[str, ...] = ()
    """Beside the index. Each has whole entities, in order."""

    @property
    def name(self) -> str:
        return coordinate_name(self.entity)


class Effects(Manifest):
    effects: tuple[Effect, ...]
    fits: tuple[Fit, ...] = ()


def unfitted_effects(model: ModelConfig, schema: Schema) -> list[Effect]:
    """A network is no part of them."""
    intercepts = {None: model.fixed.intercept} | {effect.entity: effect.intercept for effect in model.random}
    return [
        Effect(
            entity=entity,
            design=Design(
                inputs=tuple(each for each in schema.inputs if each.name in names), has_intercept=intercepts[entity]
            ),
        )
        for entity, names in selected(model, [each.name for each in schema.inputs]).items()
        if entity or not model.network
    ]
