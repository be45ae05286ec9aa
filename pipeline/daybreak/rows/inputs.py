"""The config's features, matched to the columns that exist."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from daybreak.config.features import Feature, FeaturesConfig, MultiHotFeature
from daybreak.config.logs import LogsConfig
from daybreak.config.tasks import SCORE, TaskConfig
from daybreak.errors import PermanentError
from daybreak.rows.column_types import ColumnType
from daybreak.rows.expressions import Expression
from daybreak.rows.history_columns import resolve_history
from daybreak.rows.names import BAG_INDICES, BAG_VALUES, MAP_WEIGHTS, describe_columns, fold, resolve

F = TypeVar("F", bound=Feature)


def resolve_features(config: LogsConfig, columns: Sequence[str], lenient: bool = False) -> FeaturesConfig:
    """Expand patterns, which pass over named features, events, and the label's, weight's and timestamp's columns.

    Unless `lenient`, a pattern that matches nothing is an error.
    """
    features = config.features
    targets = [label_expression(name, task) for name, task in config.tasks.items()]
    targets += [Expression("weight", config.weight)] if config.weight else []
    special = [reference.name for target in targets for reference in target.references(columns)]
    named = [feature.name for feature in features.entries] + [bag.weights or "" for bag in features.multi_hot]
    named += [bag.name + MAP_WEIGHTS for bag in features.multi_hot]
    events = [stream.name for stream in config.source.events]
    taken = {fold(name) for name in (*special, *named, *events, config.source.timestamp or "")}
    numeric = _expand(features.numeric, columns, taken, lenient)
    categorical = _expand(features.categorical, columns, taken, lenient, config.entities)
    bags = {bag.name: _with_own_weights(bag, columns) for bag in _expand(features.multi_hot, columns, taken, lenient)}

    def with_owner(feature: Feature) -> Feature:
        owner = bags.get(getattr(feature, "table", None) or "")
        return feature.model_copy(update={"table": owner.name}) if owner else feature

    resolved: dict[str, Iterable[Feature]] = {
        "numeric": numeric,
        "categorical": categorical,
        "multi_hot": bags.values(),
    }
    resolved["vectors"] = _expand(features.vectors, columns, taken, lenient)
    features = features.model_copy(update={kind: tuple(map(with_owner, found)) for kind, found in resolved.items()})
    return resolve_history(features, columns, lenient)


def label_expression(name: str, task: TaskConfig) -> Expression:
    return Expression("label" if name == SCORE else f"tasks.{name}.label", task.label)


def column_types(features: FeaturesConfig) -> dict[str, ColumnType]:
    """The type in which the features need each of their columns. Those of a history are the ones under `by`."""
    types = {feature.name: ColumnType(storage="number") for feature in features.numeric}
    types |= {feature.name: ColumnType(storage="text") for feature in features.categorical}
    types |= {name: ColumnType(storage="text") for each in features.history for name in each.by}
    for bag in features.multi_hot:
        types[bag.name] = ColumnType(storage="list", separator=bag.separator)
        if bag.weights:
            types[bag.weights] = ColumnType(storage="number_list", separator=bag.separator)
    return types | {each.name: ColumnType(storage="vector", length=each.length) for each in features.vectors}


def missing_column(origin: object, name: str, key: str, columns: Collection[str]) -> PermanentError:
    return PermanentError(
        f"{origin} has no column {name!r}; {describe_columns(name, list(columns))} Correct the name under {key}. "
        "For a file without a header, set source.columns; for a rare JSON or TFRecord field, source.types."
    )


def _expand(
    features: Sequence[F], columns: Sequence[str], taken: set[str], lenient: bool, entities: Sequence[str] = ()
) -> tuple[F, ...]:
    """Replace patterns by the columns that match. An entity is listed by name already, and counts as a match."""
    expanded = []
    for feature in features:
        if not feature.is_pattern or feature.name in columns:
            expanded.append(feature)
            continue
        matches = [name for name in columns if fnmatchcase(fold(name), fold(feature.name)) and fold(name) not in taken]
        if not matches and not lenient and not any(fnmatchcase(name, feature.name) for name in entities):
            raise missing_column("The log", feature.name, "features", columns)
        taken.update(map(fold, matches))
        expanded += [feature.model_copy(update={"name": name}) for name in sorted(matches, key=_natural_order)]
    return tuple(expanded)


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _with_own_weights(bag: MultiHotFeature, columns: Sequence[str]) -> MultiHotFeature:
    """A map from ids to numbers brings its weights. So does GDMix's bag B, stored as B_indices and B_values."""
    indices, values = bag.name + BAG_INDICES, bag.name + BAG_VALUES
    if resolve(bag.name, columns) or not resolve(indices, columns):
        return bag.model_copy(update={"weights": bag.weights or resolve(bag.name + MAP_WEIGHTS, columns)})
    return bag.model_copy(update={"name": indices, "weights": bag.weights or resolve(values, columns)})
