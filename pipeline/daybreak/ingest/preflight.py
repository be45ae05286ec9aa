"""Refusals that need only headers and sample rows, made before Spark starts."""

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.errors import PermanentError
from daybreak.ingest.bookkeeping import LINE, REASON
from daybreak.ingest.finishing import Finisher
from daybreak.ingest.inputs import column_types, missing_column
from daybreak.ingest.names import fold, resolve
from daybreak.ingest.parsing import Parser, with_types
from daybreak.ingest.recipe import Recipe
from daybreak.ingest.survey import Survey
from daybreak.ingest.times import digit_date_format


def require_columns(recipe: Recipe, in_every_file: bool) -> None:
    """Every column that the config names exists. `in_every_file` holds the files of one day to it separately."""
    logs, users = recipe.logs, _users(recipe)
    for name in recipe.absent:
        columns = [column for column in recipe.columns if column not in recipe.absent]
        raise missing_column(logs.with_content[0].location, name, users.get(fold(name), "source.joins"), columns)
    named = [name for name in logs.columns if fold(name) in users and name not in recipe.optional]
    for layout in logs.with_content if in_every_file else ():
        present = {fold(column) for column in layout.columns}
        for name in named if layout.format in ("delimited", "parquet") else ():
            if fold(name) not in present:
                raise missing_column(layout.location, name, users[fold(name)], layout.columns)


def require_label(recipe: Recipe) -> None:
    """On an earlier day other columns may be absent, and read as missing."""
    users = _users(recipe)
    for name in recipe.absent:
        if users.get(fold(name)) in ("label", "source.timestamp"):
            raise missing_column(recipe.logs.with_content[0].location, name, users[fold(name)], recipe.logs.columns)


def require_clarity(recipe: Recipe) -> None:
    """Nothing in the sample is ambiguous, and at least some of its rows can be read."""
    users = _users(recipe)
    for survey in (recipe.logs, *(join.survey for join in recipe.joins)):
        for layout in survey.layouts:
            for name in layout.repeated:
                if fold(name) in users:
                    raise PermanentError(f"{layout.location} has two columns named {name!r}. Rename one of them.")
    _require_separators(recipe)
    _require_time_format(recipe)
    _require_readable_rows(recipe.logs, recipe.parser, None if recipe.needs_sql else Finisher.of(recipe))
    for join in recipe.joins:
        _require_readable_rows(join.survey, join.parser, None)


def _users(recipe: Recipe) -> dict[str, str]:
    """The config key that names each column, by folded name."""
    users = dict.fromkeys(column_types(recipe.features), "features")
    users |= {key: "source.joins" for join in recipe.joins for key in join.keys}
    for expression in recipe.shaping.expressions:
        users |= {reference.name: expression.key for reference in expression.references(recipe.columns)}
    users |= {recipe.shaping.timestamp: "source.timestamp"} if recipe.shaping.timestamp else {}
    return {fold(name): key for name, key in users.items()}


def _require_separators(recipe: Recipe) -> None:
    for bag in recipe.features.multi_hot:
        if bag.separator or bag.name in recipe.shaping.derive:
            continue
        sides = [join.survey.sample_text(join.added[bag.name]) for join in recipe.joins if bag.name in join.added]
        text = sides[0] if sides else recipe.logs.sample_text(bag.name)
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
        if column and (pa.types.is_string(rows[column].type) or pa.types.is_integer(rows[column].type)):
            text = rows[column].cast(pa.string()).drop_null()
            if time_format := digit_date_format(text):
                raise PermanentError(
                    f"{layout.location}: {name} has {text[0].as_py()!r}, which may be a date or an epoch time. "
                    f'For a date, set source.timestamp_format: "{time_format}".'
                )


def _require_readable_rows(survey: Survey, parser: Parser, finisher: Finisher | None) -> None:
    failures = []
    for layout, raw in survey.samples:
        named = parser.named(raw)
        rows = with_types(named, parser.types, parser.with_decimal_of(named, layout).spelling)
        rows = finisher.finish(rows) if finisher else rows
        if rows[REASON].null_count:
            return
        failures.append(f"{layout.location}, line {rows[LINE][0]}: {rows[REASON][0]}")
    if failures:
        raise PermanentError(
            f"None of the first rows can be read. {failures[0]}. Check the kinds under features, and the reader's "
            "keys: separator, columns, decimal."
        )
