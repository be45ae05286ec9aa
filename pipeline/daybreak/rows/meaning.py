"""What a model's label and inputs mean, and which changes to them callers must know of."""

from collections.abc import Collection

from daybreak.config.root import Config
from daybreak.record import Record, fingerprint
from daybreak.rows.column_types import ColumnType, Storage
from daybreak.rows.expressions import Expression
from daybreak.rows.names import resolve


class Meaning(Record):
    label: str
    weight: str | None
    filter: str | None
    derive: dict[str, str]
    inputs: dict[str, Storage]
    events: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    """What counts as an event of each stream."""

    @classmethod
    def of(cls, config: Config, columns: dict[str, ColumnType]) -> "Meaning":
        inputs = {name: kind.storage for name, kind in columns.items()}
        source = config.source
        events = {each.name: fingerprint(each.within, each.filter, each.keys) for each in source.events}
        return cls(
            label=config.label,
            weight=config.weight,
            filter=source.filter,
            derive=source.derive,
            inputs=inputs,
            events=events,
        )

    def derivations(self, names: Collection[str]) -> dict[str, str]:
        """The steps of `derive` that these columns depend on, in order."""
        needed, steps = list(names), {}
        for name, sql in reversed(self.derive.items()):
            if resolve(name, needed):
                steps[name] = sql
                needed += [found.name for found in Expression(f"source.derive.{name}", sql).references(needed)]
        return dict(reversed(steps.items()))

    @property
    def label_definition(self) -> tuple[str, dict[str, str], dict[str, str]]:
        known = [*self.derive, *self.events]
        names = [found.name for found in Expression("label", self.label).references(known)]
        steps = self.derivations(names)
        names += [found.name for sql in steps.values() for found in Expression("label", sql).references(known)]
        return (
            "".join(self.label.split()),
            steps,
            {name: rule for name, rule in self.events.items() if resolve(name, names)},
        )


def changes(before: Meaning, now: Meaning) -> list[str]:
    found = []
    if before.label_definition != now.label_definition:
        found.append(f"The label is now {now.label!r}; the champion's is {before.label!r}, as it was defined then.")
    if added := [name for name, storage in now.inputs.items() if before.inputs.get(name) != storage]:
        found.append(f"Callers must now supply {', '.join(added)}, which the champion does not take in that form.")
    shared = [name for name in now.inputs if name in before.inputs]
    if redefined := [name for name in shared if before.derivations([name]) != now.derivations([name])]:
        found.append(f"Callers must now derive {', '.join(redefined)} in another way.")
    return found


def is_same_task(before: Meaning, now: Meaning, columns: Collection[str]) -> bool:
    """Whether today's rows put to the champion the question that it was made for."""
    return (
        (before.label_definition, before.weight, before.filter) == (now.label_definition, now.weight, now.filter)
        and before.derivations(before.inputs) == now.derivations(before.inputs)
        and all(resolve(name, columns) for name in before.inputs)
    )
