"""From a config and a survey of its files to a recipe: how each column is parsed, and how rows are shaped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa

from daybreak.config.features import FeaturesConfig
from daybreak.config.root import Config
from daybreak.config.source import JoinConfig
from daybreak.ingest.column_types import ColumnType
from daybreak.ingest.expressions import Use
from daybreak.ingest.inference import infer_type
from daybreak.ingest.inputs import column_types, resolve_features
from daybreak.ingest.names import resolve
from daybreak.ingest.parsing import Parser
from daybreak.ingest.shaping import Shaping, names_in
from daybreak.ingest.side_tables import joined_names, refuse_clashes, survey_side
from daybreak.ingest.survey import Survey
from daybreak.ingest.values import Spelling

TEXT = ColumnType(storage="text")


@dataclass(frozen=True)
class Join:
    survey: Survey
    parser: Parser
    keys: dict[str, str]
    """The table's column, by the log's."""
    added: dict[str, str]
    """The table's column, by the name that it gets."""


@dataclass(frozen=True)
class Recipe:
    logs: Survey
    parser: Parser
    joins: list[Join]
    shaping: Shaping
    features: FeaturesConfig
    columns: list[str]
    """After all shaping."""
    late_types: dict[str, ColumnType]
    """For the columns that shaping makes, and for keys, which are matched as text."""
    absent: list[str]
    """Columns that the config names and no file has. They read as missing."""
    optional: set[str]
    """Features that a pattern found, which some files may lack."""

    @property
    def needs_sql(self) -> bool:
        targets = filter(None, (self.shaping.label, self.shaping.weight))
        computed = any(not target.column(self.columns) for target in targets)
        return bool(self.joins or self.shaping.made or self.shaping.dedupe or self.shaping.filter or computed)

    def sample_text(self, name: str) -> pa.Array:
        """A column's sampled values, from the logs or the side table that adds it."""
        sides = [join.survey.sample_text(join.added[name]) for join in self.joins if name in join.added]
        return sides[0] if sides else self.logs.sample_text(name)

    @property
    def types(self) -> dict[str, ColumnType]:
        """Of the clean columns, apart from derived ones that no feature uses."""
        joined = {name: join.parser.types[column] for join in self.joins for name, column in join.added.items()}
        made = self.shaping.made
        return {name: kind for name, kind in (self.parser.types | joined).items() if name not in made} | self.late_types


def make_recipe(
    config: Config,
    logs: Survey,
    day: date,
    shaping: Shaping,
    features: FeaturesConfig | None = None,
    lenient: bool = False,
) -> Recipe:
    """`features` replaces the config's, for scoring with a stored model."""
    named = names_in(config)
    sides = [(join, survey_side(join, config.folder, day, named)) for join in config.source.joins]
    columns = list(logs.columns)
    added, clashes = [], dict[str, str]()
    for join, side in sides:
        added.append(joined_names(join, side, columns, named, clashes))
        columns += added[-1]
    made = shaping.made
    known = [*columns, *(name for name in made if name not in columns)]
    features = features or resolve_features(config, known, lenient)
    roles = column_types(features) | ({shaping.timestamp: ColumnType(storage="timestamp")} if shaping.timestamp else {})
    roles = {resolve(name, known) or name: kind for name, kind in roles.items()}
    in_sql = shaping.read_by_sql(columns)
    lists = _list_types(shaping, columns, roles, in_sql)
    in_sql = {name: uses for name, uses in in_sql.items() if name in shaping.derive or name not in made}
    log_keys = [resolve(key, columns) or key for table in (*config.source.joins, *shaping.events) for key in table.keys]
    needed = [*log_keys, *shaping.dedupe, *lists, *in_sql, *(name for name in roles if name not in made)]
    refuse_clashes(needed, clashes)
    absent = list(dict.fromkeys(name for name in needed if not resolve(name, columns)))
    early = {name: kind for name, kind in roles.items() if name not in made} | lists | dict.fromkeys(log_keys, TEXT)
    return Recipe(
        logs=logs,
        parser=_parser(config, logs, {name: name for name in (*logs.columns, *absent)}, early, in_sql),
        joins=[_join(config, *side, names, early, in_sql) for side, names in zip(sides, added, strict=True)],
        shaping=shaping,
        features=features,
        columns=[*known, *absent],
        late_types={name: kind for name, kind in roles.items() if name in made or early[name] != kind},
        absent=absent,
        optional={feature.name for feature in features.entries} - set(named),
    )


def _list_types(
    shaping: Shaping, columns: Sequence[str], roles: dict[str, ColumnType], in_sql: dict[str, set[Use]]
) -> dict[str, ColumnType]:
    """Of the lists that are exploded. Their items are ids, unless they are used as numbers."""
    types = {}
    for name, listed in shaping.explode.items():
        column = resolve(listed.column, columns) or listed.column
        is_number = roles[name].storage == "number" if name in roles else "number" in in_sql.get(name, ())
        own = ColumnType(storage="number_list" if is_number else "list", separator=listed.separator)
        types[column] = roles[column] if column in roles and "list" in roles[column].storage else own
    return types


def _join(
    config: Config,
    join: JoinConfig,
    side: Survey,
    added: dict[str, str],
    roles: dict[str, ColumnType],
    in_sql: dict[str, set[Use]],
) -> Join:
    parser = _parser(config, side, {column: name for name, column in added.items()}, roles, in_sql)
    keyed = replace(parser, types=parser.types | dict.fromkeys(join.keys.values(), TEXT))
    return Join(side, keyed, join.keys, added)


def _parser(
    config: Config, survey: Survey, names: dict[str, str], roles: dict[str, ColumnType], in_sql: dict[str, set[Use]]
) -> Parser:
    """`names` gives each column's name in the clean rows."""
    reader, types = survey.config, {}
    targets = {config.label, config.weight}
    for column, name in names.items():
        storage = reader.types.get(column) or survey.columns.get(column, "text")
        if name in roles:
            types[column] = roles[name]
        elif name == config.weight and column not in reader.types:
            types[column] = ColumnType(storage="number")
        elif "list" in in_sql.get(name, ()) and survey.columns.get(column, "text") == "text":
            separator = next((listed.separator for listed in config.source.explode.values()), None)
            types[column] = ColumnType(storage="list", separator=separator)
        elif name in in_sql and storage == "text" and column not in reader.types and name not in targets:
            types[column] = infer_type(survey.sample_text(column), in_sql[name])
        elif name in targets and "number" in in_sql.get(name, ()) and storage == "text":
            types[column] = ColumnType(storage="number")
        else:
            types[column] = ColumnType(storage=storage)
    spelling = Spelling(config.timezone, config.source.timestamp_format, reader.decimal or ".", reader.null_values)
    used = frozenset(column for column, name in names.items() if name in roles)
    return Parser(types, spelling, finds_decimal=reader.decimal is None, used=used)
