"""Whether a finished conversion still stands."""

import pyarrow.compute as pc

from daybreak.config.root import Config
from daybreak.ingest.column_types import ColumnType
from daybreak.ingest.inputs import column_types, resolve_features
from daybreak.ingest.manifest import Conversion
from daybreak.ingest.names import resolve
from daybreak.ingest.recipe import TEXT, Recipe
from daybreak.record import fingerprint
from daybreak.storage.location import Entry, Location


def inputs_id(files: list[Entry], base: Location) -> str:
    return fingerprint([(file.location.relative_to(base), file.size, file.stamp) for file in files])


def settings_id(config: Config) -> str:
    """Features are not among them: clean rows serve any model."""
    source = config.source.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)
    return fingerprint(source, list(config.source.derive), config.label, config.weight, config.timezone)


def serves(conversion: Conversion, config: Config, strict: bool, can_convert: bool) -> bool:
    """Whether stored rows will do for this config. Where they will not, converting again explains what is amiss."""
    if not can_convert:
        return conversion.settings_id == settings_id(config) or not strict
    if conversion.settings_id != settings_id(config) or (strict and conversion.absent):
        return False
    for name, wanted in column_types(resolve_features(config, conversion.columns, lenient=not strict)).items():
        column = resolve(name, conversion.columns)
        if column is None and name not in conversion.absent and (strict or not conversion.is_exhaustive):
            return False
        if column in conversion.types and not _can_become(conversion.types[column], wanted, strict):
            return False
        if column in conversion.local_numbers and "number" in wanted.storage:
            return False
    return True


def local_numbers(recipe: Recipe) -> tuple[str, ...]:
    surveys = (recipe.logs, *(join.survey for join in recipe.joins))
    commas_likely = any(survey.config.decimal == "," or survey.layouts[0].separator == ";" for survey in surveys)
    return tuple(
        name
        for name, kind in recipe.types.items()
        if kind == TEXT and (commas_likely or pc.match_substring_regex(recipe.sample_text(name), r"\d,\d").true_count)
    )


def _can_become(stored: ColumnType, wanted: ColumnType, strict: bool) -> bool:
    """Text and integers lose nothing. On the run's own day, text is still parsed anew, to reject what does not fit."""
    if stored.storage in ("integer", "boolean"):
        return wanted.storage == "number" or (wanted.storage == "text" and stored.storage == "integer")
    return stored == wanted or (stored.storage == "text" and not strict)
