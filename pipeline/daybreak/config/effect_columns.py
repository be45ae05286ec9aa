"""GDMix's entities and offset are inputs too, whether or not `features` lists them."""

from fnmatch import fnmatchcase

from daybreak.config.features import CategoricalFeature, FeaturesConfig, NumericFeature
from daybreak.config.model import ModelConfig

ENTITY_DEFAULTS = {"min_count": 1, "max_age_days": 365}
"""An entity's penalty already deals with rare ids, and its model is worth keeping through a long absence."""


def with_effect_columns(features: FeaturesConfig, model: ModelConfig) -> FeaturesConfig:
    entities, offset = [effect.entity for effect in model.random], model.fixed.offset
    if not entities and not offset:
        return features
    for feature in (*features.numeric, *features.multi_hot):
        if feature.name in entities:
            raise ValueError(f"the entity {feature.name!r} needs one id a row. List it under features.categorical.")
    if offset and offset in (*entities, *(feature.name for feature in features.entries)):
        raise ValueError(f"{offset!r} is model.fixed.offset, which is added as it is. Remove it from the features.")
    listed = {feature.name: feature for feature in features.categorical}
    for name in entities:
        patterns = (each for each in features.categorical if each.is_pattern and fnmatchcase(name, each.name))
        feature = listed.get(name) or next(patterns, CategoricalFeature(name=name)).model_copy(update={"name": name})
        unset = {key: value for key, value in ENTITY_DEFAULTS.items() if key not in feature.model_fields_set}
        listed[name] = feature if feature.table else feature.model_copy(update=unset)
    numeric = (*features.numeric, *([NumericFeature(name=offset, transform="none")] if offset else []))
    return features.model_copy(update={"numeric": numeric, "categorical": tuple(listed.values())})
