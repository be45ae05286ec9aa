"""GDMix's settings."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from daybreak.config.features import CategoricalFeature, FeaturesConfig, NumericFeature
from daybreak.config.models import ModelSettings, NetworkSettings, settings_classes
from daybreak.config.section import OneOrMore, Section, Text
from daybreak.config.tasks import TaskConfig
from daybreak.config.training import TrainConfig

ENTITY_DEFAULTS = {"min_count": 1, "max_age_days": 365}
"""An entity's penalty already deals with rare ids, and its model is worth keeping through a long absence."""
Names = Annotated[tuple[Text, ...], OneOrMore]


class FixedEffect(Section):
    kind: Literal["linear", "dlrm", "dcnv2", "custom"] = Field(
        default="linear", description="A regression, or a network with the other settings under model and train."
    )
    features: Names | None = Field(default=None, description="Names or patterns. By default all but the entities.")
    l2: float = Field(default=1.0, gt=0, description="The penalty is l2 / 2 times each squared coefficient.")
    intercept: bool = Field(default=True, description="Whether it has one.")
    intercept_l2: float = Field(default=0.0, ge=0, description="The intercept's own penalty; 0 leaves it free.")
    offset: Text | None = Field(default=None, description="A column of logits, added as they are.")
    max_iterations: PositiveInt = Field(default=300, description="Of L-BFGS in each sweep. Each reads the rows once.")
    poisson: bool = Field(default=False, description="For a number, all coordinates add up to the mean's logarithm.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        changed = self.model_dump(exclude_defaults=True).keys() - {"kind", "features"}
        if changed and self.kind != "linear":
            raise ValueError(f"{min(changed)} is a setting of kind: linear. Remove it, or change the kind.")
        if self.features == () and (self.kind != "linear" or not self.intercept):
            raise ValueError("it has nothing to learn. Give it features.")
        if self.poisson and not self.intercept:
            raise ValueError("poisson needs the intercept. Remove one of the two keys.")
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


class GdmixSettings(ModelSettings):
    """The keys of a network that is the fixed effect stand in the same section."""

    may_have_tables_beside: ClassVar[bool] = False
    kind: Literal["gdmix"]
    fixed: FixedEffect = Field(default_factory=FixedEffect, description="The global model.")
    random: tuple[RandomEffect, ...] = Field(default=(), description="The models for each user, item and so on.")
    sweeps: PositiveInt = Field(default=3, description="How often each of them is fitted in turn.")
    memory: float = Field(default=1.0, gt=0, le=1, description="The share of earlier runs' evidence that is kept.")
    row_id: Text | None = Field(default=None, description="A column that names the rows in the files of scores.")
    fixed_model: NetworkSettings = Field(exclude=True)

    @property
    def network(self) -> NetworkSettings | None:
        return None if self.fixed.kind == "linear" else self.fixed_model

    @property
    def entities(self) -> tuple[str, ...]:
        return tuple(effect.entity for effect in self.random)

    @property
    def id_column(self) -> str | None:
        return self.row_id

    def check_tasks(self, tasks: Mapping[str, TaskConfig]) -> None:
        if len(tasks) > 1:
            raise ValueError(
                f"model.kind: gdmix learns one task, and there are {len(tasks)}: {', '.join(tasks)}. "
                "Keep one, or change the kind."
            )

    def effect_of(self, entity: str) -> RandomEffect:
        return next(effect for effect in self.random if effect.entity == entity)

    def search_space(self, train: TrainConfig) -> dict[str, Sequence[object]]:
        penalties = (0.5, 1, 2, 4, 8, 16, 32, 64)
        space = self.network.search_space(train) if self.network else {"model.fixed.l2": penalties}
        for at, effect in enumerate(self.random):
            keys = [*(["l2"] if effect.features else []), *(["intercept_l2"] if effect.intercept else [])]
            space |= {f"model.random.{at}.{key}": penalties for key in keys}
        return space | {"model.memory": (0.8, 0.9, 0.95, 1)}

    def essentials(self) -> dict[str, object]:
        """Leave out how coordinates are solved, and the features of the linear ones."""
        fixed = self.fixed.model_dump(exclude={"max_iterations", *([] if self.network else ["features"])})
        random = {each.entity: each.model_dump(exclude={"features", "min_rows", "max_rows"}) for each in self.random}
        return self.fixed_model.essentials() | {"kind": self.kind, "fixed": fixed, "random": random}

    def with_own_columns(self, features: FeaturesConfig) -> FeaturesConfig:
        """Add the entities and the offset."""
        entities, offset = self.entities, self.fixed.offset
        if not entities and not offset:
            return features
        for feature in (*features.numeric, *features.multi_hot, *features.vectors):
            if feature.name in entities:
                raise ValueError(f"the entity {feature.name!r} needs one id a row. List it under features.categorical.")
        if offset and offset in (*entities, *(feature.name for feature in features.entries)):
            raise ValueError(f"{offset!r} is model.fixed.offset, which is added as it is. Remove it from the features.")
        listed = {feature.name: feature for feature in features.categorical}
        for name in entities:
            patterns = (each for each in features.categorical if each.is_pattern and fnmatchcase(name, each.name))
            feature = listed.get(name) or next(patterns, CategoricalFeature(name=name)).model_copy(
                update={"name": name}
            )
            unset = {key: value for key, value in ENTITY_DEFAULTS.items() if key not in feature.model_fields_set}
            listed[name] = feature if feature.table else feature.model_copy(update=unset)
        numeric = (*features.numeric, *([NumericFeature(name=offset, transform="none")] if offset else []))
        return features.model_copy(update={"numeric": numeric, "categorical": tuple(listed.values())})

    @classmethod
    def keys_in(cls, section: dict[str, Any]) -> set[str]:
        return {*cls.model_fields, *_fixed_class(section)[1].model_fields} - {"fixed_model"}

    @model_validator(mode="before")
    @classmethod
    def _gather_the_networks_keys(cls, section: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        own = {key: value for key, value in section.items() if key in cls.model_fields}
        kind, settings = _fixed_class(section)
        others = {key: value for key, value in section.items() if key not in own}
        return own | {"fixed_model": settings.model_validate(others | {"kind": kind}, context=info.context)}

    @model_serializer(mode="wrap")
    def _with_the_networks_keys(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        network = self.fixed_model.model_dump(mode=info.mode, exclude_defaults=info.exclude_defaults)
        return network | dict(dump(self))

    @model_validator(mode="after")
    def _distinct_entities(self) -> Self:
        if twice := [name for name in self.entities if self.entities.count(name) > 1]:
            raise ValueError(f"random has the entity {twice[0]!r} twice. Give one entry all its features.")
        return self


def _fixed_class(section: dict[str, Any]) -> tuple[str, type[NetworkSettings]]:
    """Find the fixed effect's kind and its class. A linear one takes the keys of all networks, and ignores them."""
    fixed = section.get("fixed")
    kind = str(fixed.get("kind", "linear") if isinstance(fixed, dict) else "linear")
    found = settings_classes().get(kind)
    return kind, found if found and issubclass(found, NetworkSettings) else NetworkSettings
