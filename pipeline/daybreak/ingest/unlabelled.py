"""Shape raw rows for scoring: only a model's inputs are made, by that model's own joins and `derive`."""

from dataclasses import replace
from datetime import date

from daybreak.config.features import FeaturesConfig
from daybreak.config.logs import LogsConfig
from daybreak.config.source import JoinConfig, SourceConfig
from daybreak.ingest.file_sample import FileSample
from daybreak.ingest.files import find_files, pattern_for
from daybreak.ingest.plan import ConversionPlan, plan_conversion
from daybreak.ingest.shaping import Shaping
from daybreak.rows.expressions import Expression
from daybreak.rows.inputs import column_types
from daybreak.rows.meaning import Meaning
from daybreak.rows.names import resolve


def as_learnt(config: LogsConfig, own: SourceConfig, features: FeaturesConfig, day: date) -> LogsConfig:
    """Give today's config a model's own features, joins, lists and `derive`. Files are still read as today's are."""

    def found(join: JoinConfig) -> JoinConfig:
        """Follow a side table that has moved, to the one that today's config joins in the same way."""
        alike = (each for each in config.source.joins if (each.keys, each.prefix) == (join.keys, join.prefix))
        return join if find_files(pattern_for(join.path, day), config.folder) else next(alike, join)

    shaping = {"joins": tuple(map(found, own.joins)), "explode": own.explode, "derive": own.derive}
    return replace(config, source=config.source.model_copy(update=shaping), features=features)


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
