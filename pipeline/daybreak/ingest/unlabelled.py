"""Shape raw rows for scoring: only a model's inputs are made, by that model's own joins and `derive`."""

from dataclasses import replace
from datetime import date

from daybreak.config.features import FeaturesConfig
from daybreak.config.logs import LogsConfig
from daybreak.config.source import JoinConfig
from daybreak.ingest.file_sample import FileSample
from daybreak.ingest.files import pattern_for
from daybreak.ingest.plan import ConversionPlan, plan_conversion
from daybreak.ingest.shaping import Shaping
from daybreak.ingest.tables.find import find_data
from daybreak.rows.expressions import Expression
from daybreak.rows.inputs import column_types
from daybreak.rows.meaning import Meaning, OwnShaping
from daybreak.rows.names import resolve
from daybreak.storage.artifacts import sha256
from daybreak.storage.location import Location


def as_learnt(config: LogsConfig, own: OwnShaping, features: FeaturesConfig, day: date) -> LogsConfig:
    """Give today's config a model's own features, joins, lists and `derive`. Files are still read as today's are."""

    def files(join: JoinConfig) -> list[Location]:
        return [file.location for file in find_data(pattern_for(join.path, day), config.folder)]

    def is_moved(join: JoinConfig, to: JoinConfig) -> bool:
        is_alike = (to.keys, to.prefix) == (join.keys, join.prefix)
        return is_alike and (own.side_tables is None or all(sha256(file) in own.side_tables for file in files(to)))

    def found(join: JoinConfig) -> JoinConfig:
        return join if files(join) else next((each for each in config.source.joins if is_moved(join, each)), join)

    shaping = {"joins": tuple(map(found, own.source.joins)), "explode": own.source.explode, "derive": own.source.derive}
    return replace(config, source=config.source.model_copy(update=shaping), features=features, timezone=own.timezone)


def plan_inputs(config: LogsConfig, logs: FileSample, day: date) -> ConversionPlan:
    """Plan to derive, explode and join only what the features depend on. No events are read, and no row is dropped."""
    inputs = list(column_types(config.features))
    steps = Meaning.of(config, {}).derivations(inputs)
    derive = {name: Expression(f"source.derive.{name}", sql) for name, sql in steps.items()}
    read = [found.name for step in derive.values() for found in step.references([*logs.columns, *derive])]
    needed = inputs
    for target, step in reversed(derive.items()):  # a step may read the column that it replaces
        needed = [name for name in needed if name != target]
        needed += [found.name for found in step.references([*logs.columns, *derive])]
    explode = {
        name: listed
        for name, listed in config.source.explode.items()
        if resolve(name, [*inputs, *read])
        # A file may also name each item on a row of its own.
        and (resolve(listed.column, logs.columns) or not resolve(name, logs.columns))
    }
    needed = [*(name for name in needed if not resolve(name, explode)), *(each.column for each in explode.values())]
    if all(resolve(name, logs.columns) for name in needed):
        config = replace(config, source=config.source.model_copy(update={"joins": ()}))
    timestamp = config.source.timestamp
    shaping = Shaping(
        explode=explode,
        derive=derive,
        timestamp=timestamp if timestamp and resolve(timestamp, [*needed, *derive]) else None,
    )
    return plan_conversion(config, logs, day, shaping, config.features)
