"""What a label and a model's inputs mean under one config, and how that differs under another."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from daybreak.config.logs import LogsConfig
from daybreak.config.source import SourceConfig
from daybreak.errors import PermanentError
from daybreak.record import Record, fingerprint
from daybreak.rows.column_types import ColumnType, Storage
from daybreak.rows.expressions import Expression, canonical_sql
from daybreak.rows.names import fold, resolve


class Definition(NamedTuple):
    """An expression with all that it depends on, in a spelling that can be compared."""

    sql: str
    steps: dict[str, str]
    events: dict[str, str]


class OwnShaping(NamedTuple):
    """How a stored model's rows were made from the logs. It is always scored on rows that are made so."""

    source: SourceConfig
    timezone: str
    side_tables: Collection[str] | None
    """The SHA-256 of the joined files, by which a table is known after a move. None takes any with the same key."""


class Meaning(Record):
    label: str
    weight: str | None
    filter: str | None
    derive: dict[str, str]
    inputs: dict[str, Storage]
    events: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    """What counts as an event of each stream."""

    @classmethod
    def of(cls, config: LogsConfig, columns: dict[str, ColumnType]) -> "Meaning":
        source = config.source
        return cls(
            label=config.label,
            weight=config.weight,
            filter=source.filter,
            derive=source.derive,
            inputs={name: kind.storage for name, kind in columns.items()},
            events={each.name: fingerprint(each.within, each.filter, each.keys) for each in source.events},
        )

    def derivations(self, names: Collection[str]) -> dict[str, str]:
        """Find the steps of `derive` that these columns depend on, in order."""
        needed, steps = list(names), {}
        for name, sql in reversed(self.derive.items()):
            if resolve(name, needed):
                steps[name] = sql
                needed += _names_in(sql, needed)
        return dict(reversed(steps.items()))

    def columns_behind(self, sql: str) -> list[str]:
        """List the columns that an expression reads, itself or through `derive`."""
        known = [*self.derive, *self.events, *self.inputs]
        names = _names_in(sql, known)
        return [*names, *(name for step in self.derivations(names).values() for name in _names_in(step, known))]

    def definition(self, sql: str | None) -> Definition | None:
        """Trace a column, or an expression, back to the logs."""
        if sql is None:
            return None
        known = [*self.derive, *self.events, *self.inputs]
        steps, names = self.derivations(_names_in(sql, known)), self.columns_behind(sql)
        return Definition(
            canonical_sql(sql),
            {fold(name): canonical_sql(step) for name, step in steps.items()},
            {name: rule for name, rule in self.events.items() if resolve(name, names)},
        )

    def changed_targets(self, other: "Meaning") -> list[str]:
        """Name the keys among label, weight and filter that the other defines in another way."""
        keys = ("label", "weight", "filter")
        return [key for key in keys if self.definition(getattr(self, key)) != other.definition(getattr(other, key))]

    def redefined(self, other: "Meaning", names: Collection[str]) -> list[str]:
        """Pick the columns that the other derives in another way."""

        def steps(meaning: Meaning, name: str) -> list[str]:
            return [canonical_sql(sql) for sql in meaning.derivations([name]).values()]

        return [name for name in names if steps(self, name) != steps(other, name)]


def changes(before: Meaning, now: Meaning) -> list[str]:
    """Describe what a model's callers must know of, before they take the new one."""
    found = []
    if "label" in before.changed_targets(now):
        found.append(f"The label is now {now.label!r}; the champion's is {before.label!r}, as it was defined then.")
    if added := [name for name, storage in now.inputs.items() if before.inputs.get(name) != storage]:
        found.append(f"Callers must now supply {', '.join(added)}, which the champion does not take in that form.")
    if redefined := before.redefined(now, [name for name in now.inputs if name in before.inputs]):
        found.append(f"Callers must now derive {', '.join(redefined)} in another way.")
    return found


def is_same_task(before: Meaning, now: Meaning, columns: Collection[str]) -> bool:
    """Tell whether today's rows put to the champion the question that it was made for."""
    return (
        not before.changed_targets(now)
        and not before.redefined(now, before.inputs)
        and all(resolve(name, columns) for name in before.inputs)
    )


def _names_in(text: str, known: Sequence[str]) -> list[str]:
    """List the columns that SQL reads. Conversion has accepted the text, so what is not SQL is a column's name."""
    try:
        return [found.name for found in Expression("", text).references(known)]
    except PermanentError:
        return [text]
