"""Refusals that need only headers and sample rows, made before Spark starts."""

from daybreak.errors import PermanentError
from daybreak.ingest import ambiguity
from daybreak.ingest.bookkeeping import LINE, REASON
from daybreak.ingest.finishing import Finisher
from daybreak.ingest.inputs import column_types, missing_column
from daybreak.ingest.names import fold, resolve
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
        if users.get(fold(name)) in ("label", "source.timestamp", "source.events", "source.explode"):
            raise missing_column(recipe.logs.with_content[0].location, name, users[fold(name)], recipe.logs.columns)


def require_order(recipe: Recipe) -> None:
    """Each step of the shaping finds what it needs, and no input gives the label away."""
    shaping, logged = recipe.shaping, [*recipe.logs.columns, *recipe.absent]
    for name in (*shaping.dedupe, *([shaping.timestamp] if shaping.events and shaping.timestamp else [])):
        if not resolve(name, logged):
            raise PermanentError(
                f"{name!r} is needed before the joins, but is not a column of the logs. Name one that is."
            )
    events = [stream.name for stream in shaping.events]
    for name in events:
        if resolve(name, [*logged, *(added for join in recipe.joins for added in join.added)]):
            raise PermanentError(f"The rows already have a column {name!r}. Give that event stream another name.")
    from_events = shaping.depending_on(events, recipe.columns)
    for name in column_types(recipe.features):
        if resolve(name, from_events):
            raise PermanentError(
                f"{name!r} comes from an event that follows the impression, so it is not known when a model is "
                "asked. Remove it from features."
            )
    if shaping.timestamp and resolve(shaping.timestamp, shaping.depending_on(shaping.explode, recipe.columns)):
        raise PermanentError(
            "source.timestamp comes from an exploded item, so the holdout would part the items of one row. "
            "Name the time of the whole row."
        )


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
    users |= dict.fromkeys(recipe.shaping.dedupe, "source.dedupe")
    for expression in recipe.shaping.expressions:
        users |= {reference.name: expression.key for reference in expression.references(recipe.columns)}
    users |= {key: "source.events" for stream in recipe.shaping.events for key in stream.keys}
    users |= {listed.column: "source.explode" for listed in recipe.shaping.explode.values()}
    users |= {recipe.shaping.timestamp: "source.timestamp"} if recipe.shaping.timestamp else {}
    return {fold(name): key for name, key in users.items()}


def first_failure(survey: Survey, parser: Parser, finisher: Finisher | None = None) -> str | None:
    """Where none of the sampled rows can be read, what is wrong with the first."""
    failures = []
    for layout, raw in survey.samples:
        named = parser.named(raw)
        rows = with_types(named, parser.types, parser.with_decimal_of(named, layout).spelling)
        rows = finisher.finish(rows) if finisher else rows
        if rows[REASON].null_count:
            return None
        failures.append(f"{layout.location}, line {rows[LINE][0]}: {rows[REASON][0]}")
    return next(iter(failures), None)


def _require_readable_rows(survey: Survey, parser: Parser, finisher: Finisher | None) -> None:
    if failure := first_failure(survey, parser, finisher):
        raise PermanentError(
            f"None of the first rows can be read. {failure}. Check the kinds under features, and the reader's "
            "keys: separator, columns, decimal."
        )
