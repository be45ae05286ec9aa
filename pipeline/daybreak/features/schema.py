"""A model's inputs, with all that was fitted to encode them. It belongs to a version, and is inherited."""

from collections.abc import Collection
from itertools import accumulate
from typing import Literal

from daybreak.config.features import (
    CategoricalFeature,
    Combiner,
    Feature,
    FeaturesConfig,
    MultiHotFeature,
    NumericFeature,
    Transform,
    VectorFeature,
)
from daybreak.config.history import HistoryFeature
from daybreak.record import Record
from daybreak.rows.column_types import ColumnType
from daybreak.rows.inputs import column_types
from daybreak.storage.manifests import Manifest

SCHEMA_FILE = "schema.json"
MISSING_ROW, UNSEEN_ROW, FIRST_ROW = 0, 1, 2
"""The first rows of every embedding table."""


class Input(Record):
    name: str
    kind: Literal["numeric", "categorical", "multi_hot", "vector"]
    transform: Transform | None = None
    mean: float = 0.0
    scale: float = 1.0
    buckets: int | None = None
    edges: tuple[float, ...] = ()
    length: int = 0
    means: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    """A vector has a length, and a mean and a scale for each of its numbers."""
    is_provisional: bool = False
    """It was fitted to no values, or all the same, so the next run fits it again."""
    hash_buckets: int | None = None
    vocabulary: str | None = None
    """A file beside the schema."""
    rows: int = 0
    """Of its embedding table; 0 for a vector, and for a number that goes to the bottom MLP."""
    table: str | None = None
    """The input whose vocabulary and table it shares."""
    separator: str | None = None
    weights: str | None = None
    combiner: Combiner | None = None
    """With attention, the candidate is the input that `table` names."""
    history: HistoryFeature | None = None
    """How its values are made, where they are not a column of the logs."""
    is_inherited: bool = False
    """Its encoded values mean what they meant to the parent, whose weights therefore carry over."""

    @property
    def elements(self) -> "list[Input]":
        """A vector's numbers, each as an input of its own. Any other input is its only element."""
        if self.kind != "vector":
            return [self]
        return [Input(name=f"{self.name}[{at}]", kind="numeric") for at in range(self.length)]

    @property
    def weights_column(self) -> str:
        """The column of its items' weights, in encoded examples."""
        return f"__weights_{self.name}"

    @property
    def identity(self) -> str:
        """A key that two models' inputs share where they mean the same."""
        keys = ("name", "kind", "transform", "buckets", "hash_buckets", "table", "weights", "combiner")
        return ":".join(str(getattr(self, key) or "") for key in keys)

    def is_like(self, before: "Input") -> bool:
        """Tell whether an input that is yet to be fitted means what this one did. An unknown length is like any."""
        return self.identity == before.identity and self.length in (0, before.length)


class Schema(Manifest):
    inputs: tuple[Input, ...]

    @property
    def dense(self) -> list[Input]:
        return [each for each in self.inputs if each.kind == "numeric" and not each.rows]

    @property
    def vectors(self) -> list[Input]:
        return [each for each in self.inputs if each.kind == "vector"]

    @property
    def numbers(self) -> list[Input]:
        """What each column of a batch's `dense` holds: the dense inputs, and then the elements of each vector."""
        return [element for each in (*self.dense, *self.vectors) for element in each.elements]

    @property
    def vector_columns(self) -> list[tuple[Input, slice]]:
        """The vectors, each with its columns in a batch's `dense`."""
        ends = list(accumulate((each.length for each in self.vectors), initial=len(self.dense)))
        return [(each, slice(*ends[at : at + 2])) for at, each in enumerate(self.vectors)]

    @property
    def single(self) -> list[Input]:
        """The inputs with one id for each row."""
        return [each for each in self.inputs if each.rows and each.kind != "multi_hot"]

    @property
    def bags(self) -> list[Input]:
        return [each for each in self.inputs if each.kind == "multi_hot"]

    @property
    def embedded(self) -> list[Input]:
        return self.single + self.bags

    @property
    def tables(self) -> list[Input]:
        """The inputs that own a table."""
        return [each for each in self.embedded if not each.table]

    @property
    def carried(self) -> list[HistoryFeature]:
        """The histories that a version looks up for its callers. Those with a lag are the callers' to supply."""
        return [each.history for each in self.inputs if each.history and not each.history.lag]

    @property
    def features(self) -> FeaturesConfig:
        """The features' config, as far as it decides how logs are parsed."""
        return self.features_given(())

    @property
    def columns(self) -> dict[str, ColumnType]:
        """The columns that the model takes: clean ones, and its histories."""
        return column_types(self.features_given([each.name for each in self.carried]))

    def is_for(self, features: FeaturesConfig) -> bool:
        """Tell whether these features, in this order, mean what the inputs do."""
        inputs = list(map(unfitted, features.entries))
        return len(inputs) == len(self.inputs) and all(map(Input.is_like, inputs, self.inputs))

    @property
    def request_columns(self) -> dict[str, ColumnType]:
        """The clean columns that a version takes from callers: the keys of what it carries, in place of the values."""
        return column_types(self.features)

    def features_given(self, supplied: Collection[str]) -> FeaturesConfig:
        """Give `features` for rows that have the values of these histories as columns."""
        history = {each.name: each for each in self.carried if each.name not in supplied}

        def of_kind(kind: str) -> list[Input]:
            return [each for each in self.inputs if each.kind == kind and each.name not in history]

        return FeaturesConfig(
            numeric=tuple(NumericFeature(name=each.name) for each in of_kind("numeric")),
            categorical=tuple(CategoricalFeature(name=each.name) for each in of_kind("categorical")),
            multi_hot=tuple(
                MultiHotFeature(name=each.name, separator=each.separator, weights=each.weights)
                for each in of_kind("multi_hot")
            ),
            vectors=tuple(VectorFeature(name=each.name, length=each.length or None) for each in self.vectors),
            history=tuple(history.values()),
        )


def unfitted(feature: Feature) -> Input:
    if isinstance(feature, NumericFeature):
        buckets = feature.buckets if feature.transform == "buckets" else None
        return Input(name=feature.name, kind="numeric", transform=feature.transform, buckets=buckets)
    if isinstance(feature, VectorFeature):
        return Input(name=feature.name, kind="vector", transform="standardise", length=feature.length or 0)
    assert isinstance(feature, CategoricalFeature)
    rows = FIRST_ROW + (feature.hash_buckets or 0)
    if not isinstance(feature, MultiHotFeature):
        return Input(
            name=feature.name, kind="categorical", hash_buckets=feature.hash_buckets, rows=rows, table=feature.table
        )
    return Input(
        name=feature.name,
        kind="multi_hot",
        hash_buckets=feature.hash_buckets,
        rows=rows,
        table=feature.table,
        separator=feature.separator,
        weights=feature.weights,
        combiner=feature.combiner or ("sum" if feature.weights else "mean"),
    )
