"""Match history features to the columns that they read, and refuse those that cannot be made."""

from collections.abc import Sequence

from daybreak.config.features import FeaturesConfig
from daybreak.config.history import HistoryFeature
from daybreak.errors import PermanentError
from daybreak.rows.metadata import is_reserved
from daybreak.rows.names import describe_columns, resolve


def resolve_history(features: FeaturesConfig, columns: Sequence[str], lenient: bool) -> FeaturesConfig:
    """Spell `by` and `of` as the features do, whose patterns have been expanded. Unless `lenient`, check them."""
    ids = [feature.name for feature in features.categorical]

    def respelled(each: HistoryFeature) -> HistoryFeature:
        if not lenient:
            _require_columns(each, columns)
            _require_ids(each, features)
        by = tuple(resolve(name, ids) or name for name in each.by)
        return each.model_copy(update={"by": by, "of": each.of and (resolve(each.of, ids) or each.of)})

    return features.model_copy(update={"history": tuple(map(respelled, features.history))})


def _require_columns(each: HistoryFeature, columns: Sequence[str]) -> None:
    named = [*(("by", name) for name in each.by), ("of", each.of), ("mean", each.mean), ("where", each.where)]
    for key, name in named:
        if name and not resolve(name, columns):
            raise PermanentError(
                f"features.history: {each.name} has {key}: {name}, and the log has no such column; "
                f"{describe_columns(name, columns)} Correct the name; an expression goes under source.derive."
            )
    if is_reserved(each.name):
        raise PermanentError(f"features.history: {each.name!r} is a column of Daybreak's own. Choose another name.")
    if not each.lag and resolve(each.name, columns):
        raise PermanentError(f"features.history: the log already has a column {each.name!r}. Choose another name.")


def _require_ids(each: HistoryFeature, features: FeaturesConfig) -> None:
    others = [feature.name for feature in features.entries if feature not in features.categorical]
    for name in each.by:
        if resolve(name, others):
            raise PermanentError(
                f"features.history: {each.name} has by: {name}, which needs one id a row, and is a feature of another "
                "kind. Copy the column with source.derive, and name the copy."
            )
    if each.of and not resolve(each.of, [feature.name for feature in features.categorical if not feature.table]):
        raise PermanentError(
            f"features.history: {each.name} has of: {each.of}, whose embeddings it shares. List {each.of} under "
            "features.categorical, with a table of its own."
        )
