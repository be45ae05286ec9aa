"""The settings of each kind of model."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from daybreak.config.features import CategoricalFeature, FeaturesConfig, NumericFeature
from daybreak.config.section import OneOrMore, Section, Text

Names = Annotated[tuple[Text, ...], OneOrMore]


class FixedEffect(Section):
    kind: Literal["linear", "dlrm", "dcnv2", "custom"] = Field(
        default="linear", description="Logistic regression, or a network with the other settings under model and train."
    )
    features: Names | None = Field(default=None, description="Names or patterns. By default all but the entities.")
    l2: float = Field(default=1.0, gt=0, description="The penalty is l2 / 2 times each squared coefficient.")
    intercept: bool = Field(default=True, description="Whether it has one.")
    intercept_l2: float = Field(default=0.0, ge=0, description="The intercept's own penalty; 0 leaves it free.")
    offset: Text | None = Field(default=None, description="A column of logits, added as they are.")
    max_iterations: PositiveInt = Field(default=300, description="Of L-BFGS in each sweep. Each reads the rows once.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        changed = self.model_dump(exclude_defaults=True).keys() - {"kind", "features"}
        if changed and self.kind != "linear":
            raise ValueError(f"{min(changed)} is a setting of kind: linear. Remove it, or change the kind.")
        if self.features == () and (self.kind != "linear" or not self.intercept):
            raise ValueError("it has nothing to learn. Give it features.")
        return self


class RandomEffect(Section):
    entity: Text = Field(description="A column of ids. Each id gets a model of its own.")
    features: Names = Field(default=(), description="Names or patterns. With none, each id has only an intercept.")
    l2: float = Field(default=8.0, gt=0, description="The penalty is l2 / 2 times each squared coefficient.")
    intercept: bool = Field(default=True, description="Whether each id has one.")
    intercept_l2: float = Field(default=1.0, ge=0, description="The intercept's own penalty; 0 leaves it free.")
    min_rows: PositiveInt = Field(default=1, description="An id gets its first model in a run that has so many rows.")
    max_rows: PositiveInt | None = Field(default=None, description="An id with more learns a sample, weighted up.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.features and not self.intercept:
            raise ValueError(f"{self.entity} has nothing to learn. Give it features, or an intercept.")
        if self.max_rows and self.max_rows < self.min_rows:
            raise ValueError(f"max_rows is below min_rows, {self.min_rows}. Raise it.")
        return self


_OWNERS = {
    **dict.fromkeys(("cross_layers", "cross_rank", "structure"), "dcnv2"),
    **dict.fromkeys(("fixed", "random", "sweeps", "memory", "row_id"), "gdmix"),
    "build": "custom",
}
"""The keys that only one kind has."""


class ModelConfig(Section):
    kind: Literal["dlrm", "dcnv2", "gdmix", "custom"] = Field(default="dlrm", description="The kind of model.")
    embedding_dim: int = Field(default=16, ge=1, description="The width of every embedding.")
    bottom_mlp: tuple[PositiveInt, ...] | None = Field(
        default=None, min_length=1, description="Layer widths, ending in embedding_dim. By default 64, then that."
    )
    top_mlp: tuple[PositiveInt, ...] = Field(default=(256, 128, 1), min_length=1, description="Widths, ending in 1.")
    linear: bool = Field(default=True, description="Add a linear term in the inputs, which helps on small data.")
    cross_layers: int = Field(default=2, ge=1, description="DCNv2's cross layers.")
    cross_rank: PositiveInt | None = Field(default=None, description="Their rank. By default it is full.")
    structure: Literal["stacked", "parallel"] = Field(
        default="stacked", description="Whether DCNv2's top MLP follows the cross layers, or runs beside them."
    )
    build: Text | None = Field(default=None, description="package.module:function, which returns your Keras model.")
    fixed: FixedEffect = Field(default_factory=FixedEffect, description="GDMix's global model.")
    random: tuple[RandomEffect, ...] = Field(default=(), description="GDMix's models for each user, item and so on.")
    sweeps: PositiveInt = Field(default=3, description="How often GDMix fits each of them in turn.")
    memory: float = Field(default=1.0, gt=0, le=1, description="The share of earlier runs' evidence that GDMix keeps.")
    row_id: Text | None = Field(default=None, description="A column that names the rows in GDMix's files of scores.")

    @property
    def network(self) -> str | None:
        """The kind of neural network that it has, if any."""
        kind = self.fixed.kind if self.kind == "gdmix" else self.kind
        return None if kind == "linear" else kind

    @property
    def bottom_widths(self) -> tuple[int, ...]:
        return self.bottom_mlp or (64, self.embedding_dim)

    def effect_of(self, entity: str) -> RandomEffect:
        return next(effect for effect in self.random if effect.entity == entity)

    def differences(self, other: "ModelConfig") -> list[str]:
        """The keys in which the two describe different models, so that one cannot continue from the other."""
        ours, theirs = self._essentials(), other._essentials()
        return [key for key in ours if ours[key] != theirs[key]]

    def _essentials(self) -> dict[str, object]:
        """A linear coordinate may change its features, and how it is solved."""
        fixed = self.fixed.model_dump(exclude={"max_iterations", *([] if self.network else ["features"])})
        random = {each.entity: each.model_dump(exclude={"features", "min_rows", "max_rows"}) for each in self.random}
        others = self.model_dump(exclude={"sweeps", "memory", "row_id"})
        return others | {"bottom_mlp": self.bottom_widths, "fixed": fixed, "random": random}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (last := self.bottom_widths[-1]) != self.embedding_dim and self.network == "dlrm":
            raise ValueError(f"bottom_mlp ends in {last}; end it in embedding_dim, {self.embedding_dim}.")
        if self.top_mlp[-1] != 1:
            raise ValueError(f"top_mlp ends in {self.top_mlp[-1]}; end it in 1, the score.")
        for key in self.model_dump(exclude_defaults=True):
            if _OWNERS.get(key, self.kind) not in (self.kind, self.network):
                raise ValueError(f"{key} is a setting of kind: {_OWNERS[key]}. Remove it, or change the kind.")
        if self.network == "custom" and not re.fullmatch(r"\w+(\.\w+)*:\w+", self.build or ""):
            raise ValueError("kind: custom needs the function that makes the model, as build: my_package.models:build.")
        entities = [effect.entity for effect in self.random]
        if twice := [name for name in entities if entities.count(name) > 1]:
            raise ValueError(f"random has the entity {twice[0]!r} twice. Give one entry all its features.")
        return self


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
