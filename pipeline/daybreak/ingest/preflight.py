"""Refusals that need only headers and sample rows, made before Spark starts."""

from daybreak.errors import PermanentError
from daybreak.ingest import ambiguity
from daybreak.ingest.bookkeeping import LINE, REASON
from daybreak.ingest.finishing import Finisher
from daybreak.ingest.inputs import column_types, missing_column
from daybreak.ingest.names import fold
from daybreak.ingest.parsing import Parser, with_types
from daybreak.ingest.recipe import Recipe
from daybreak.ingest.survey import Survey


def require_columns(recipe: Recipe, in_every_file: bool) -> None:
    """Every column that the config names exists. `in_every_file` holds the files of one day to it separately."""
    logs, users = recipe.logs, _users(recipe)
    for name in recipe.absent:
        columns = [column for column in recipe.columns if column not in recipe.absent]
        raise missing_column(logs.with_content[0].location, name, users.get(fold(name), "source.joins"), columns)
    for survey in (logs, *(join.survey for join in recipe.joins)):
        for name in survey.config.types.keys() - survey.columns.keys():
            raise missing_column(survey.files[0].location, name, "types", survey.columns)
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
    ambiguity.refuse_any(recipe, _users(recipe))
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
