"""Headers and sample values that could be read in two ways. Each refusal names the key that settles it."""

from collections import Counter
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.source import EventConfig, ReaderConfig
from daybreak.errors import PermanentError
from daybreak.ingest.column_types import ColumnType
from daybreak.ingest.inference import is_mostly_numbers
from daybreak.ingest.names import fold, resolve
from daybreak.ingest.recipe import TEXT, Recipe
from daybreak.ingest.survey import Survey
from daybreak.ingest.times import digit_time_format

_ROUNDED_BY_A_SPREADSHEET = r"^\d([.,]\d+E|[.,]\d+e|E)\+[1-9]\d$"


def refuse_any(recipe: Recipe, used: Collection[str]) -> None:
    """`used` holds the folded names that the config reads."""
    _require_one_column_each(recipe, used)
    _require_separators(recipe)
    shaping = recipe.shaping
    if shaping.timestamp and shaping.timestamp not in shaping.made and not recipe.parser.spelling.time_format:
        require_time_format(recipe.logs, shaping.timestamp, "source.timestamp_format")
    ids = [feature.name for feature in recipe.features.categorical if feature.name not in shaping.made]
    keys = [
        *(key for join in recipe.joins for key in join.keys),
        *(key for each in shaping.events for key in each.keys),
    ]
    for name in (*ids, *keys, *shaping.dedupe):
        require_whole_ids(recipe.sample_text(name), name, recipe.logs.config)
    _require_numeric_order(recipe)


def _require_one_column_each(recipe: Recipe, used: Collection[str]) -> None:
    """`Price` beside `PRICE` is fine where the config spells one of them exactly."""
    for survey in (recipe.logs, *(join.survey for join in recipe.joins)):
        for layout in survey.layouts:
            counts = Counter(map(fold, layout.columns))
            inexact = [name for name in survey.columns if name not in layout.columns and counts[fold(name)] > 1]
            for name in (*layout.repeated, *inexact):
                if fold(name) in used:
                    raise PermanentError(f"{layout.location} has two columns named {name!r}. Rename one of them.")


def _require_separators(recipe: Recipe) -> None:
    bags = [bag for bag in recipe.features.multi_hot if bag.name not in recipe.shaping.made]
    remedies = {
        bag.name: f'{{name: {bag.name}, separator: "|"}} under features.multi_hot' for bag in bags if not bag.separator
    }
    for item, listed in recipe.shaping.explode.items():
        if not listed.separator and not resolve(listed.column, [bag.name for bag in bags]):
            remedies[listed.column] = f'{item}: {{column: {listed.column}, separator: "|"}} under source.explode'
    for name, uses in recipe.shaping.read_by_sql(recipe.columns).items():
        if "list" in uses and recipe.types.get(name) == ColumnType(storage="list"):
            remedies.setdefault(name, f"split({name}, '[|]') in the SQL")
    for name, remedy in remedies.items():
        text = recipe.sample_text(name)
        joined = text.filter(pc.match_substring_regex(text, r"^[^\[].*[|;, ]"))
        if len(joined):
            raise PermanentError(
                f"{name} is text such as {joined[0].as_py()!r:.60}, not a list. Say what separates its items: {remedy}."
            )


def require_time_format(survey: Survey, name: str, key: str) -> None:
    for layout, rows in survey.samples:
        column = resolve(name, rows.column_names)
        if column and not pa.types.is_nested(rows[column].type) and not pa.types.is_binary(rows[column].type):
            text = rows[column].cast(pa.string()).drop_null()
            if time_format := digit_time_format(text):
                raise PermanentError(
                    f"{layout.location}: {name} has {text[0].as_py()!r}, which may be a date or an epoch time. "
                    f'Set {key} to "{time_format}" for a date, or to "epoch".'
                )


def require_whole_ids(text: pa.Array, name: str, reader: ReaderConfig) -> None:
    rounded = text.filter(pc.match_substring_regex(text, _ROUNDED_BY_A_SPREADSHEET))
    if len(rounded) and name not in reader.types:
        key = "the stream's types" if isinstance(reader, EventConfig) else "source.types"
        raise PermanentError(
            f"{name} has {rounded[0].as_py()!r}, which looks like an id that a spreadsheet has rounded. Export "
            f"the column as text. If the value is right as it is, set {key}: {{{name}: text}}."
        )


def _require_numeric_order(recipe: Recipe) -> None:
    """Categorical columns stay text, in which 9 comes after 10."""
    types = recipe.types
    for expression in recipe.shaping.expressions:
        for reference in expression.references(recipe.columns):
            pair = [resolve(name, types) for name in (reference.name, reference.rival) if name]
            if (
                sum(1 for name in pair if name and types[name] == TEXT and is_mostly_numbers(recipe.sample_text(name)))
                > 1
            ):
                raise PermanentError(
                    f"{expression.key} compares {pair[0]} with {pair[1]}, which are text, so 9 would come after 10. "
                    f"Write cast({pair[0]} as bigint), or as double, or as string to keep that order."
                )
