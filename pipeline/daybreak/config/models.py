"""The `model` section: a class of settings for each kind of model. Defining one makes its kind known to configs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny, TypeAdapter, ValidationInfo, model_validator

from daybreak.config.features import FeaturesConfig
from daybreak.config.section import Section, Text, suggestion
from daybreak.config.tasks import TaskConfig
from daybreak.config.training import TrainConfig
from daybreak.record import STORED


class ModelSettings(Section):
    """What the pipeline may ask of any kind's settings."""

    may_have_tables_beside: ClassVar[bool] = True
    kind: str

    @property
    def network(self) -> "NetworkSettings | None":
        """The neural network that the model is, or has."""
        return None

    @property
    def entities(self) -> tuple[str, ...]:
        """The id columns that the model takes, whether or not `features` lists them."""
        return ()

    @property
    def id_column(self) -> str | None:
        """The column that names the rows in the model's own files of scores."""
        return None

    def is_penalised(self, train: TrainConfig) -> bool:
        """Tell whether a new model's embeddings would be learnt under a penalty, and not by `train.optimizer`."""
        if self.network and train.penalty == "auto":
            return self.network.has_linear_part and train.optimizer == "adam"
        return bool(self.network and train.penalty)

    def with_own_columns(self, features: FeaturesConfig) -> FeaturesConfig:
        """Add the inputs that these settings name."""
        return features

    def check_tasks(self, tasks: Mapping[str, TaskConfig]) -> None:
        """Refuse tasks that such a model cannot learn."""

    def search_space(self, train: TrainConfig) -> dict[str, Sequence[object]]:
        """Give the config's keys that `daybreak tune` searches for such a model, each with its values in order."""
        return {}

    def essentials(self) -> dict[str, object]:
        """Pick the settings that must be the same for a model to continue from another."""
        return self.model_dump()

    def differences(self, other: "ModelSettings") -> list[str]:
        ours, theirs = self.essentials(), other.essentials()
        return [key for key in ours if ours[key] != theirs.get(key)]

    @classmethod
    def keys_in(cls, section: dict[str, Any]) -> set[str]:
        """Name the keys that this kind takes in such a section."""
        return set(cls.model_fields)


class NetworkSettings(ModelSettings):
    """What all networks share."""

    embedding_dim: int = Field(default=16, ge=1, description="The width of every embedding.")
    bottom_mlp: tuple[PositiveInt, ...] | None = Field(
        default=None, min_length=1, description="Layer widths, ending in embedding_dim. By default 64, then that."
    )
    top_mlp: tuple[PositiveInt, ...] = Field(default=(256, 128, 1), min_length=1, description="Widths, ending in 1.")
    linear: bool = Field(default=True, description="Add a bias for each id, a curve for each number, and pairs.")
    experts: int | None = Field(
        default=None, ge=2, description="MMoE: so many shared copies of top_mlp's first layer, which each task mixes."
    )

    @property
    def network(self) -> "NetworkSettings":
        return self

    @property
    def has_linear_part(self) -> bool:
        return self.linear

    @property
    def bottom_widths(self) -> tuple[int, ...]:
        return self.bottom_mlp or (64, self.embedding_dim)

    def search_space(self, train: TrainConfig) -> dict[str, Sequence[object]]:
        """Search the penalty where there is one. Setting the epochs would stop a first run choosing them."""
        return {
            **({"train.penalty": (3, 5, 10, 20, 40)} if self.is_penalised(train) else {"train.epochs": (1, 2, 4)}),
            **({"train.learning_rate": (0.001, 0.002, 0.003, 0.006)} if train.optimizer.endswith("adam") else {}),
            **({} if self.bottom_mlp else {"model.embedding_dim": (8, 16, 32)}),
        }

    def essentials(self) -> dict[str, object]:
        return super().essentials() | {"bottom_mlp": self.bottom_widths}

    @model_validator(mode="after")
    def _ends_in_a_score(self) -> Self:
        if self.top_mlp[-1] != 1:
            raise ValueError(f"top_mlp ends in {self.top_mlp[-1]}; end it in 1, the score.")
        if self.experts and len(self.top_mlp) == 1:
            raise ValueError("experts are as wide as top_mlp's first hidden layer, and it has none. Add one.")
        return self


class DlrmSettings(NetworkSettings):
    kind: Literal["dlrm"] = "dlrm"

    @model_validator(mode="after")
    def _vectors_are_equally_wide(self) -> Self:
        if (last := self.bottom_widths[-1]) != self.embedding_dim:
            raise ValueError(f"bottom_mlp ends in {last}; end it in embedding_dim, {self.embedding_dim}.")
        return self


class Dcnv2Settings(NetworkSettings):
    kind: Literal["dcnv2"]
    cross_layers: int = Field(default=2, ge=1, description="How many cross layers there are.")
    cross_rank: PositiveInt | None = Field(default=None, description="Their rank. By default it is full.")
    structure: Literal["stacked", "parallel"] = Field(
        default="stacked", description="Whether the top MLP follows the cross layers, or runs beside them."
    )


class CustomSettings(NetworkSettings):
    kind: Literal["custom"]
    build: Text | None = Field(default=None, description="package.module:function, which returns your Keras model.")

    @property
    def has_linear_part(self) -> bool:
        return False

    @model_validator(mode="after")
    def _names_a_function(self) -> Self:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", self.build or ""):
            raise ValueError("kind: custom needs the function that makes the model, as build: my_package.models:build.")
        if self.experts:
            raise ValueError("experts is a setting of the built-in networks. Remove it, or change the kind.")
        return self


def settings_classes() -> dict[str, type[ModelSettings]]:
    """Find each kind's class, by the kind's name."""

    def below(base: type[ModelSettings]) -> Iterator[type[ModelSettings]]:
        for each in base.__subclasses__():
            yield from (each, *below(each))

    return {name: each for each in below(ModelSettings) for name in get_args(each.model_fields["kind"].annotation)}


def model_settings(section: Any, context: object = None) -> Any:
    """Validate a `model` section with the class of its kind."""
    if not isinstance(section := {} if section is None else section, dict):
        return section
    classes, kind = settings_classes(), section.get("kind", "dlrm")
    if not isinstance(kind, str) or kind not in classes:
        raise ValueError(f"{kind!r} is not a kind of model. Set kind to one of {', '.join(classes)}.")
    own = classes[kind].keys_in(section)
    for key in (key for key in section if key not in own and context != STORED):
        _require_default(key, section[key], sorted(own))
    return classes[kind].model_validate({key: section[key] for key in section if key in own}, context=context)


def _require_default(key: str, value: object, own: list[str]) -> None:
    """Refuse a key that is unknown, or is another kind's and asks for anything."""
    for kind, settings in settings_classes().items():
        if field := settings.model_fields.get(key):
            with suppress(ValueError):
                if TypeAdapter(field.rebuild_annotation()).validate_python(value) == field.get_default(
                    call_default_factory=True
                ):
                    return
            raise ValueError(f"{key} is a setting of kind: {kind}. Remove it, or change the kind.")
    known = [name for settings in settings_classes().values() for name in settings.model_fields]
    hint = suggestion(str(key), known) or f" The keys here are {', '.join(own)}."
    raise ValueError(f"unknown key {key!r}.{hint}")


def _validate(section: Any, info: ValidationInfo) -> Any:
    return model_settings(section, info.context)


AnyModel = Annotated[SerializeAsAny[ModelSettings], BeforeValidator(_validate)]
