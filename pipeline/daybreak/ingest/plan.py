"""The conversion plan, made from a config and a sample of its files: how each column is parsed and rows are shaped."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.features import FeaturesConfig
from daybreak.config.logs import LogsConfig
from daybreak.config.source import JoinConfig
from daybreak.errors import PermanentError
from daybreak.ingest.file_sample import FileSample, sample_files
from daybreak.ingest.files import pattern_for
from daybreak.ingest.parsing import Parser, ParseTask
from daybreak.ingest.readers.delimited import UNNAMED
from daybreak.ingest.shaping import Shaping, maps_in, names_in, shaping_of, sql_names_in
from daybreak.ingest.tables.find import find_data
from daybreak.rows.column_types import ColumnType
from daybreak.rows.expressions import Use, references_in
from daybreak.rows.inputs import column_types, missing_column, resolve_features
from daybreak.rows.metadata import LINE, REASON
from daybreak.rows.names import fold, resolve
from daybreak.rows.values import OTHER_NULLS, Spelling

_EXACT_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_BEYOND_FLOAT = r"^-?\d{16,}$"
_DECIMAL = r"^[+-]?((0|[1-9]\d{0,14})([.,]\d+)*|\.\d+)([eE][+-]?\d+)?$"
_NUMERAL = r"^[+-]?[\d.,]*\d([eE][+-]?\d+)?$"


def infer_type(sample: pa.Array, uses: Collection[Use]) -> ColumnType:
    """Choose the type of a text column that SQL reads.

    Its use decides where it can, as that is the same every day. Digits with leading zeros are ids and stay text.
    """
    values = _present(sample)
    if "text" in uses and "number" not in uses and "order" not in uses:
        return ColumnType(storage="text")
    if "text" not in uses and ("number" in uses or ("order" in uses and is_mostly_numbers(sample))):
        return ColumnType(storage="integer" if _share(values, _BEYOND_FLOAT) > 0.1 else "number")
    if _share(values, _EXACT_INTEGER) == 1:
        return ColumnType(storage="integer", is_guess=True)
    if _share(values, _DECIMAL) == 1:
        return ColumnType(storage="number")
    return ColumnType(storage="boolean" if _share(values, "(?i)^(true|false)$") == 1 else "text")


def is_mostly_numbers(sample: pa.Array) -> bool:
    return _share(_present(sample), _NUMERAL) > 0.5


def _present(sample: pa.Array) -> pa.Array:
    return sample.filter(pc.invert(pc.is_in(sample, pa.array(["", *OTHER_NULLS])))).drop_null()


def _share(values: pa.Array, pattern: str) -> float:
    return int(pc.match_substring_regex(values, pattern).true_count) / max(len(values), 1)


def sample_side_table(join: JoinConfig, config: LogsConfig, day: date) -> FileSample:
    pattern, base = pattern_for(join.path, day), config.folder
    if not (files := find_data(pattern, base)):
        raise PermanentError(f"No side table matches {pattern} in {base}. Correct the path under source.joins.")
    names, in_sql, maps = (
        [name.removeprefix(join.prefix) for name in used(config)] for used in (names_in, sql_names_in, maps_in)
    )
    side = sample_files(files, join, base, [*join.keys.values(), *join.types, *names], in_sql, maps)
    if not side.with_content:
        raise PermanentError(f"The side table {files[0].location} is empty. Replace it with a whole file.")
    for key in join.keys.values():
        if key not in side.columns:
            raise missing_column(files[0].location, key, "source.joins", side.columns)
    return side


def joined_names(
    join: JoinConfig, side: FileSample, columns: list[str], named: Sequence[str], clashes: dict[str, str]
) -> dict[str, str]:
    """Name the columns that a join adds. Where a name is taken, the first column keeps it, and the clash is noted."""
    added, taken = {}, {fold(name) for name in columns}
    for column in side.columns:
        name = join.prefix + column
        if column in join.keys.values() or column.startswith(UNNAMED):
            continue
        if fold(name) not in taken:
            added[resolve(name, named) or name] = column
        elif column not in side.partitions:
            clashes[fold(name)] = join.path
    return added


def refuse_clashes(needed: Sequence[str], clashes: dict[str, str]) -> None:
    for name in needed:
        if path := clashes.get(fold(name)):
            raise PermanentError(
                f"The config uses {name!r}, and {path} adds a second column of that name. Give that join a prefix."
            )


TEXT = ColumnType(storage="text")


@dataclass(frozen=True)
class Join:
    file_sample: FileSample
    parser: Parser
    keys: dict[str, str]
    """The table's column, by the log's."""
    added: dict[str, str]
    """The table's column, by the name that it gets."""

    @staticmethod
    def require_whole(task: ParseTask, block: pa.Table) -> None:
        """Refuse a block of the table in which a row cannot be read."""
        for row in block.filter(block[REASON].is_valid())[:1].to_pylist():
            raise PermanentError(
                f"{task.layout.location}, line {row[LINE]}: {row[REASON]}. Correct it: a side table must be "
                "whole, or rows would silently lose their features."
            )


@dataclass(frozen=True)
class ConversionPlan:
    logs: FileSample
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
    day_before: FileSample | None = None
    """Its logs, in which `dedupe` looks for the rows that are delivered again."""

    @property
    def needs_sql(self) -> bool:
        computed = any(not target.column(self.columns) for target in self.shaping.targets.values())
        return bool(self.joins or self.shaping.made or self.shaping.dedupe or self.shaping.filter or computed)

    def sample_text(self, name: str) -> pa.Array:
        """A column's sampled values, from the logs or the side table that adds it."""
        sides = [join.file_sample.sample_text(join.added[name]) for join in self.joins if name in join.added]
        return sides[0] if sides else self.logs.sample_text(name)

    @property
    def types(self) -> dict[str, ColumnType]:
        """The types of the clean columns, apart from derived ones that no feature uses."""
        joined = {name: join.parser.types[column] for join in self.joins for name, column in join.added.items()}
        made = self.shaping.made
        return {name: kind for name, kind in (self.parser.types | joined).items() if name not in made} | self.late_types


def plan_conversion(
    config: LogsConfig,
    logs: FileSample,
    day: date,
    shaping: Shaping,
    features: FeaturesConfig | None = None,
    lenient: bool = False,
) -> ConversionPlan:
    """Plan how files are parsed and their rows shaped.

    `features` replaces the config's, for scoring with a stored model.
    """
    named = names_in(config)
    sides = [(join, sample_side_table(join, config, day)) for join in config.source.joins]
    # A folder's name yields to a column that a side table or an event stream adds.
    others = [
        join.prefix + name
        for join, side in sides
        for name in side.columns.keys() - {*join.keys.values(), *side.partitions}
    ]
    logs = logs.without(
        [name for name in logs.partitions if resolve(name, [*others, *(each.name for each in shaping.events)])]
    )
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
    # A vector's length is looked at after the joins, so that an odd one in a side table costs only its own rows.
    early = {name: kind.model_copy(update={"length": None}) for name, kind in roles.items() if name not in made}
    early |= lists | dict.fromkeys(log_keys, TEXT)
    early |= _map_types(logs, {name: name for name in logs.columns}, early, in_sql)
    for (_, side), names in zip(sides, added, strict=True):
        early |= _map_types(side, names, early, in_sql)
    parser = _parser(config, logs, {name: name for name in (*logs.columns, *absent)}, early, in_sql)
    keys = {*log_keys, *(resolve(name, columns) or name for name in shaping.dedupe)}
    return ConversionPlan(
        logs=logs,
        parser=replace(parser, keys=frozenset(keys)),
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
    """Type the lists that are exploded. Their items are ids, unless they are used as numbers."""
    types = {}
    for name, listed in shaping.explode.items():
        column = resolve(listed.column, columns) or listed.column
        is_number = roles[name].storage == "number" if name in roles else "number" in in_sql.get(name, ())
        own = ColumnType(storage="number_list" if is_number else "list", separator=listed.separator)
        types[column] = roles[column] if column in roles and "list" in roles[column].storage else own
    return types


def _map_types(
    file_sample: FileSample, columns: dict[str, str], roles: dict[str, ColumnType], in_sql: dict[str, set[Use]]
) -> dict[str, ColumnType]:
    """Type the maps that SQL looks into. `columns` has the files' name for each clean column."""
    types = {}
    for name, column in columns.items():
        if "map" in in_sql.get(name, ()) and file_sample.columns[column] == "text":
            is_unseen = name not in roles and not len(file_sample.sample_text(column).drop_null())
            if storage := file_sample.map_storage(column) or ("map" if is_unseen else None):
                types[name] = ColumnType(storage=storage)
    return types


def _join(
    config: LogsConfig,
    join: JoinConfig,
    side: FileSample,
    added: dict[str, str],
    roles: dict[str, ColumnType],
    in_sql: dict[str, set[Use]],
) -> Join:
    parser = _parser(config, side, {column: name for name, column in added.items()}, roles, in_sql)
    keys = dict.fromkeys(join.keys.values(), TEXT)
    keyed = replace(parser, types=parser.types | keys, keys=frozenset(keys))
    return Join(side, keyed, join.keys, added)


def _parser(
    config: LogsConfig,
    file_sample: FileSample,
    names: dict[str, str],
    roles: dict[str, ColumnType],
    in_sql: dict[str, set[Use]],
) -> Parser:
    """Build the parser of one table's files. `names` gives each column's name in the clean rows."""
    reader, types = file_sample.config, {}
    targets = {*config.labels, config.weight}
    amounts = {config.weight, *(task.label for task in config.tasks.values() if task.kind == "number")}
    for column, name in names.items():
        storage = reader.types.get(column) or file_sample.columns.get(column, "text")
        if name in roles:
            types[column] = roles[name]
        elif name in amounts and column not in reader.types:
            types[column] = ColumnType(storage="number")
        elif "list" in in_sql.get(name, ()) and file_sample.columns.get(column, "text") == "text":
            separator = next((listed.separator for listed in config.source.explode.values()), None)
            types[column] = ColumnType(storage="list", separator=separator)
        elif name in in_sql and storage == "text" and column not in reader.types and name not in targets:
            types[column] = infer_type(file_sample.sample_text(column), in_sql[name])
        elif name in targets and "number" in in_sql.get(name, ()) and storage == "text":
            types[column] = ColumnType(storage="number")
        else:
            types[column] = ColumnType(storage=storage)
    spelling = Spelling(config.timezone, config.source.timestamp_format, reader.decimal or ".", reader.null_values)
    used = frozenset(column for column, name in names.items() if name in roles)
    # SQL that names a value such as '7.0' expects the column as it was written.
    literal = [each for each in shaping_of(config).expressions if re.search(r"\d\.0+['\"]", each.text)]
    as_written = [*reader.types, *(found.name for each in literal for found in references_in(each.text))]
    searched = {column for column, name in names.items() if "list" in in_sql.get(name, ())}
    ids = frozenset(
        column
        for column in used | searched
        if not resolve(column, as_written) and not resolve(names[column], as_written)
    )
    tasks = {
        column: task
        for task, label in shaping_of(config).labels.items()
        for column, name in names.items()
        if config.has_tasks and name in in_sql and resolve(name, [each.name for each in references_in(label.text)])
    }
    return Parser(types, spelling, finds_decimal=reader.decimal is None, used=used, ids=ids, tasks=tasks)
