"""What happens to parsed rows, and which columns that reads."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from daybreak.config.logs import LogsConfig
from daybreak.config.source import EventConfig, ExplodeConfig
from daybreak.config.tasks import TaskConfig
from daybreak.rows.expressions import Expression, Reference, Use, references_in
from daybreak.rows.inputs import column_types, label_expression
from daybreak.rows.metadata import WEIGHT
from daybreak.rows.names import label_columns, resolve


@dataclass(frozen=True)
class Shaping:
    """Without tasks, the rows are being scored."""

    dedupe: tuple[str, ...] = ()
    events: tuple[EventConfig, ...] = ()
    explode: dict[str, ExplodeConfig] = field(default_factory=dict)
    derive: dict[str, Expression] = field(default_factory=dict)
    filter: Expression | None = None
    tasks: dict[str, TaskConfig] = field(default_factory=dict)
    waiting: tuple[str, ...] = ()
    """Slow tasks, which will have their labels later."""
    weight: Expression | None = None
    timestamp: str | None = None

    @property
    def labels(self) -> dict[str, Expression]:
        """By task."""
        return {name: label_expression(name, task) for name, task in self.tasks.items()}

    @property
    def targets(self) -> dict[str, Expression]:
        """The labels and the weight, by the column that each fills."""
        labels = dict(zip(label_columns(self.tasks).values(), self.labels.values(), strict=True))
        return labels | ({WEIGHT: self.weight} if self.weight else {})

    @property
    def expressions(self) -> list[Expression]:
        return [*self.derive.values(), *filter(None, [self.filter]), *self.targets.values()]

    @property
    def made(self) -> list[str]:
        """The columns that it adds or replaces."""
        return list(dict.fromkeys((*(stream.name for stream in self.events), *self.explode, *self.derive)))

    def read_by_sql(self, columns: Sequence[str]) -> dict[str, set[Use]]:
        """The columns that expressions read, other than derived ones, and how."""
        visible, read = [*columns, *(stream.name for stream in self.events), *self.explode], dict[str, set[Use]]()
        derived: list[str] = []
        for target, expression in zip_longest(self.derive, self.expressions):
            for reference in expression.references(visible):
                name = resolve(reference.name, visible) or reference.name
                if name not in derived and not (len(reference.parts) > 1 and reference.parts[0] in derived):
                    read.setdefault(name, set()).add(reference.use)
            if target:
                visible.append(target)
                derived.append(target)
        return read

    def depending_on(self, names: Collection[str], columns: Sequence[str]) -> list[str]:
        """These columns, and those derived from them."""
        found = list(names)
        for target, expression in self.derive.items():
            if any(resolve(reference.name, found) for reference in expression.references(columns)):
                found.append(target)
        return found


def shaping_of(config: LogsConfig) -> Shaping:
    source = config.source
    return Shaping(
        dedupe=source.dedupe,
        events=source.events,
        explode=source.explode,
        derive={name: Expression(f"source.derive.{name}", text) for name, text in source.derive.items()},
        filter=Expression("source.filter", source.filter) if source.filter else None,
        tasks=config.tasks,
        waiting=config.waiting,
        weight=Expression("weight", config.weight) if config.weight else None,
        timestamp=source.timestamp,
    )


def names_in(config: LogsConfig) -> list[str]:
    """List the names that clean columns take, where a file spells them otherwise."""
    source, features = config.source, config.features
    names = [*column_types(features), *config.labels, config.weight, source.timestamp, *source.types, *source.derive]
    names += [key for table in (*source.joins, *source.events) for key in table.keys]
    names += [*source.dedupe, *source.explode, *(listed.column for listed in source.explode.values())]
    names += [name for each in features.history for name in each.columns]
    return [name for name in names if name]


def sql_names_in(config: LogsConfig) -> list[str]:
    return [reference.name for reference in _references(config)]


def maps_in(config: LogsConfig) -> list[str]:
    """List the columns that the config uses as it would a map: as a bag of ids, or by key in SQL."""
    in_sql = [reference.name for reference in _references(config) if reference.use == "map"]
    return list(dict.fromkeys([*(bag.name for bag in config.features.multi_hot), *in_sql]))


def _references(config: LogsConfig) -> list[Reference]:
    return [found for expression in shaping_of(config).expressions for found in references_in(expression.text)]
