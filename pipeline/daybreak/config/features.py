"""The model's inputs."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from daybreak.config.history import HistoryFeature
from daybreak.config.section import OneOrMore, Section, Text

Transform = Literal["log", "standardise", "buckets", "none"]
Combiner = Literal["mean", "sum", "attention"]
USUAL_MIN_COUNT = 2


class Feature(Section):
    name: Text = Field(description="A column, or a pattern with * or ?.")

    @property
    def is_pattern(self) -> bool:
        return "*" in self.name or "?" in self.name

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str | int) and not isinstance(data, bool) else data


class NumericFeature(Feature):
    transform: Transform = Field(default="log", description="log is sign(x) ln(1 + |x|).")
    buckets: int = Field(default=16, ge=2, le=1024, description="How many quantile buckets, with transform: buckets.")

    @model_validator(mode="before")
    @classmethod
    def _either_spelling(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("transform") == "standardize":
            return data | {"transform": "standardise"}
        return data


class CategoricalFeature(Feature):
    min_count: PositiveInt | None = Field(
        default=None,
        description="Times a value is seen, over all days, before it gets a row. By default 2; "
        "but under a penalty, 1 while a feature has at most 100,000 values.",
    )
    max_size: int = Field(default=10_000_000, ge=1, le=2**30, description="The most values that have a row.")
    max_age_days: int = Field(default=90, ge=1, description="A value not seen for longer loses its row and count.")
    hash_buckets: int | None = Field(
        default=None, ge=1, le=2**30, description="Hash values into this many rows, and keep no vocabulary."
    )
    table: Text | None = Field(default=None, description="Another feature, whose vocabulary and embeddings it shares.")

    @model_validator(mode="after")
    def _one_owner(self) -> Self:
        own = self.model_dump(exclude_defaults=True).keys() & {"min_count", "max_size", "max_age_days", "hash_buckets"}
        own -= {"min_count"} if self.min_count == USUAL_MIN_COUNT else set()
        if self.table and own:
            raise ValueError(f"{self.name} shares the table of {self.table}; set {min(own)} there.")
        return self


class MultiHotFeature(CategoricalFeature):
    separator: Text | None = Field(default=None, description="Splits a text column. Lists and JSON arrays need none.")
    weights: Text | None = Field(default=None, description="A second list column, with a number for each item.")
    combiner: Combiner | None = Field(
        default=None,
        description="How the items' embeddings are pooled: by default mean, or sum where there are weights. "
        "attention weighs each by its likeness to the row's own value of the feature that `table` names.",
    )


class VectorFeature(Feature):
    length: PositiveInt | None = Field(
        default=None, description="How many numbers it has. By default, as many as most of the day's have."
    )


def as_input(history: HistoryFeature) -> Feature:
    """Describe a history feature as the model takes it, once its values are a column."""
    if history.of:
        return MultiHotFeature(name=history.name, table=history.of, combiner="attention")
    return NumericFeature(name=history.name, transform="standardise" if history.mean else "log")


class FeaturesConfig(Section):
    numeric: Annotated[tuple[NumericFeature, ...], OneOrMore] = Field(default=(), description="Numbers.")
    categorical: Annotated[tuple[CategoricalFeature, ...], OneOrMore] = Field(default=(), description="One id a row.")
    multi_hot: Annotated[tuple[MultiHotFeature, ...], OneOrMore] = Field(default=(), description="Lists of ids.")
    vectors: Annotated[tuple[VectorFeature, ...], OneOrMore] = Field(
        default=(), description="Lists of numbers of one length, such as a text model's output."
    )
    history: tuple[HistoryFeature, ...] = Field(default=(), description="Features made from the logs' earlier rows.")

    @property
    def entries(self) -> tuple[Feature, ...]:
        return (*self.numeric, *self.categorical, *self.multi_hot, *self.vectors, *map(as_input, self.history))

    def with_lengths(self, lengths: Mapping[str, int]) -> "FeaturesConfig":
        """Give the vectors that state no length those that were found for them."""
        vectors = (each.model_copy(update={"length": each.length or lengths.get(each.name)}) for each in self.vectors)
        return self.model_copy(update={"vectors": tuple(vectors)})

    def replacing_min_count(self, old: int | None, new: int | None) -> "FeaturesConfig":
        def replaced(features: tuple[CategoricalFeature, ...]) -> tuple[CategoricalFeature, ...]:
            return tuple(
                each.model_copy(update={"min_count": new}) if each.min_count == old else each for each in features
            )

        return self.model_copy(
            update={"categorical": replaced(self.categorical), "multi_hot": replaced(self.multi_hot)}
        )

    @model_validator(mode="after")
    def _some_and_distinct(self) -> Self:
        names = [feature.name for feature in self.entries]
        if not names:
            raise ValueError("there are none. List columns under numeric, categorical, multi_hot or vectors.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice. To use a column in two ways, copy it with source.derive.")
        with_ids = (*self.categorical, *self.multi_hot)
        owners = [feature.name for feature in with_ids if not feature.table and not feature.is_pattern]
        for feature in with_ids:
            if feature.table and feature.table not in owners:
                raise ValueError(f"{feature.name} has table: {feature.table}. Name a feature of ids that has its own.")
        candidates = [feature.name for feature in self.categorical]
        for bag in self.multi_hot:
            if bag.combiner == "attention" and bag.table not in candidates:
                raise ValueError(
                    f"{bag.name} has combiner: attention, which compares its items with a candidate. "
                    "Set its table to the feature under categorical that holds the candidate."
                )
        return self
