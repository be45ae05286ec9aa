"""Headers and sample values that could be read in two ways. Each refusal names the key that settles it."""

from collections import Counter
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.errors import PermanentError
from daybreak.ingest.inference import is_mostly_numbers
from daybreak.ingest.names import fold, resolve
from daybreak.ingest.recipe import TEXT, Recipe
from daybreak.ingest.times import digit_time_format

_ROUNDED_BY_A_SPREADSHEET = r"^\d([.,]\d+E|[.,]\d+e|E)\+[1-9]\d$"


def refuse_any(recipe: Recipe, used: Collection[str]) -> None:
    """`used` holds the folded names that the config reads."""
    _require_one_column_each(recipe, used)
    _require_separators(recipe)
    _require_time_format(recipe)
    _require_whole_ids(recipe)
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
    for bag in recipe.features.multi_hot:
        if bag.separator or bag.name in recipe.shaping.derive:
            continue
        text = recipe.sample_text(bag.name)
        joined = text.filter(pc.match_substring_regex(text, r"^[^\[].*[|;, ]"))
        if len(joined):
            raise PermanentError(
                f"{bag.name} is text such as {joined[0].as_py()!r:.60}, not a list. Say what separates its items: "
                f'{{name: {bag.name}, separator: "|"}} under features.multi_hot.'
            )


def _require_time_format(recipe: Recipe) -> None:
    name = recipe.shaping.timestamp
    if not name or name in recipe.shaping.derive or recipe.parser.spelling.time_format:
        return
    for layout, rows in recipe.logs.samples:
        column = resolve(name, rows.column_names)
        if column and not pa.types.is_nested(rows[column].type) and not pa.types.is_binary(rows[column].type):
            text = rows[column].cast(pa.string()).drop_null()
            if time_format := digit_time_format(text):
                raise PermanentError(
                    f"{layout.location}: {name} has {text[0].as_py()!r}, which may be a date or an epoch time. "
                    f'Set source.timestamp_format to "{time_format}" for a date, or to "epoch".'
                )


def _require_whole_ids(recipe: Recipe) -> None:
    ids = [feature.name for feature in recipe.features.categorical if feature.name not in recipe.shaping.derive]
    for name in (*ids, *(key for join in recipe.joins for key in join.keys)):
        text = recipe.sample_text(name)
        rounded = text.filter(pc.match_substring_regex(text, _ROUNDED_BY_A_SPREADSHEET))
        if len(rounded) and name not in recipe.logs.config.types:
            raise PermanentError(
                f"{name} has {rounded[0].as_py()!r}, which looks like an id that a spreadsheet has rounded. Export "
                f"the column as text. If the value is right as it is, set source.types: {{{name}: text}}."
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
