"""What the labels and a model's inputs mean under one config, and how that differs under another."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from daybreak.config.history import HistoryFeature
from daybreak.config.logs import LogsConfig
from daybreak.config.source import SourceConfig
from daybreak.config.tasks import SCORE, TaskConfig, renamed_score
from daybreak.errors import PermanentError
from daybreak.record import Record, fingerprint
from daybreak.rows.column_types import ColumnType, Storage
from daybreak.rows.expressions import Expression, canonical_sql
from daybreak.rows.names import fold, label_columns, resolve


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
    """The main task's."""
    weight: str | None
    filter: str | None
    derive: dict[str, str]
    inputs: dict[str, Storage]
    events: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    """What counts as an event of each stream."""
    lengths: dict[str, int] = {}  # noqa: RUF012
    """Of the inputs that are vectors."""
    tasks: dict[str, TaskConfig] = {}  # noqa: RUF012
    """Empty where the config has `label`."""
    history: tuple[HistoryFeature, ...] = ()

    @classmethod
    def of(cls, config: LogsConfig, columns: dict[str, ColumnType]) -> "Meaning":
        source = config.source
        return cls(
            label=config.labels[0],
            weight=config.weight,
            filter=source.filter,
            derive=source.derive,
            inputs={name: kind.storage for name, kind in columns.items()},
            lengths={name: kind.length for name, kind in columns.items() if kind.length},
            events={each.name: fingerprint(each.within, each.filter, each.keys) for each in source.events},
            tasks=config.tasks if config.has_tasks else {},
            history=config.features.history,
        )

    @property
    def all_tasks(self) -> dict[str, TaskConfig]:
        """The main one first. A config's `label` is the one task `score`."""
        return self.tasks or {SCORE: TaskConfig(label=self.label)}

    @property
    def main_task(self) -> str:
        return next(iter(self.all_tasks))

    @property
    def columns(self) -> dict[str, str]:
        """The column of each task's label."""
        return label_columns(self.all_tasks)

    def task_id(self, name: str) -> str:
        """Fingerprint what a task predicts, whatever its name, its place and its weight in the loss."""
        task = self.all_tasks[name]
        return fingerprint(task.kind, self.definition(task.label), task.given and self.task_id(task.given))

    def counterparts(self, other: "Meaning") -> dict[str, str]:
        """Map each task to the other's that is defined alike, if it has one. A namesake comes first."""
        theirs = {name: other.task_id(name) for name in other.all_tasks}
        alike = {name: [each for each in theirs if theirs[each] == self.task_id(name)] for name in self.all_tasks}
        return {name: name if name in found else found[0] for name, found in alike.items() if found}

    def redefined_tasks(self, other: "Meaning") -> dict[str, str]:
        """Map each task to the other's that takes its place with another meaning.

        That is its namesake; or, where the two have no task in common, the main one.
        """
        alike = self.counterparts(other)
        namesakes = {name: name for name in self.all_tasks if name in other.all_tasks and alike.get(name) != name}
        return namesakes if alike or namesakes else {self.main_task: other.main_task}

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
        """Name the keys among label, weight and filter that the other defines in another way.

        Tasks may be added, removed, renamed and reordered: that changes no label.
        """
        keys = ("weight", "filter")
        changed = [key for key in keys if self.definition(getattr(self, key)) != other.definition(getattr(other, key))]
        return ["label", *changed] if self.redefined_tasks(other) else changed

    def resized(self, other: "Meaning") -> list[str]:
        """Name the vectors to which the other gives another length."""
        return [name for name, length in self.lengths.items() if other.lengths.get(name, length) != length]

    def redefined(self, other: "Meaning", names: Collection[str]) -> list[str]:
        """Pick the columns, or the histories, that the other derives in another way."""
        read = {each.name: each.columns for each in other.history}

        def steps(meaning: Meaning, name: str) -> list[str]:
            return [canonical_sql(sql) for sql in meaning.derivations(read.get(name, [name])).values()]

        return [name for name in names if steps(self, name) != steps(other, name)]


def changes(before: Meaning, now: Meaning) -> list[str]:
    """Describe what a model's callers must know of, before they take the new one."""
    found = []
    for old, new in before.redefined_tasks(now).items():
        whose, was, task = f" of {new}" * (new != SCORE), before.all_tasks[old], now.all_tasks[new]
        found.append(f"The label{whose} is now {task}; the champion's is {was}, as it was defined then.")
    added = [name for name, storage in now.inputs.items() if before.inputs.get(name) != storage]
    if added := added + [each.name for each in now.history if each.lag and each not in before.history]:
        found.append(f"Callers must now supply {', '.join(added)}, which the champion does not take in that form.")
    supplied = [each.name for each in before.history if each.lag]
    for each in now.history:
        if each.name in supplied and not each.lag:
            found.append(f"Callers must now send {', '.join(each.by)} for {each.name}, which no longer has a lag.")
    if redefined := before.redefined(now, [name for name in now.inputs if name in before.inputs]):
        found.append(f"Callers must now derive {', '.join(redefined)} in another way.")
    return found + [
        f"Callers must now send {now.lengths[name]:,} numbers for {name}; the champion takes {before.lengths[name]:,}."
        for name in before.resized(now)
    ]


def changed_outputs(before: Meaning, old_score: str | None, now: Meaning, score: str | None) -> list[str]:
    """Describe the outputs that callers would lose, a `score` that is made in another way, and a new form of reply."""
    found = [f"Callers will no longer get the output {name}." for name in before.tasks if name not in now.tasks]
    was, made = old_score or before.main_task, score or now.main_task
    if renamed_score(was, before.counterparts(now) | before.redefined_tasks(now)) != renamed_score(made):
        made, was = (each.label if text == SCORE else text for each, text in ((now, made), (before, was)))
        found.append(f"The output score is now {made!r}; the champion's is {was!r}.")
    if now.tasks and not before.tasks:
        found.append("A server and MLflow will reply with named outputs, and no longer with bare scores.")
    return found


def is_same_task(before: Meaning, now: Meaning, columns: Collection[str]) -> bool:
    """Tell whether today's rows put to the champion the main question that it was made for."""
    return (
        before.task_id(before.main_task) == now.task_id(now.main_task)
        and not {"weight", "filter"} & set(before.changed_targets(now))
        and not before.redefined(now, before.inputs)
        and not before.resized(now)
        and all(resolve(name, columns) for name in before.inputs)
    )


def require_hidden_labels(meaning: Meaning) -> None:
    """Refuse a task whose label is a feature, follows from features alone, or goes into one.

    A label may still read a feature among other columns, as `played > duration` does.
    """

    def is_shown(sql: str, steps: dict[str, str]) -> bool:
        hidden = (name for name in _names_in(sql, [*steps, *meaning.inputs]) if not resolve(name, meaning.inputs))
        return all(
            (step := resolve(name, steps)) and is_shown(steps[step], {k: v for k, v in steps.items() if k != step})
            for name in hidden
        )

    for task, config in meaning.tasks.items():
        if is_shown(config.label, meaning.derive):
            features = [name for name in meaning.inputs if resolve(name, meaning.columns_behind(config.label))]
        else:
            steps = {name: " ".join(meaning.derivations([name]).values()) for name in meaning.inputs}
            own_row = [name for name, sql in steps.items() if sql and not Expression("", sql).reads_other_rows]
            features = [name for name in own_row if resolve(config.label, meaning.columns_behind(name))]
        if features:
            raise PermanentError(
                f"The label of {task} is {config.label!r}, and {', '.join(features)} under features would give it "
                "away. Remove that from features: it is not known when a model is asked."
            )


def _names_in(text: str, known: Sequence[str]) -> list[str]:
    """List the columns that SQL reads. Conversion has accepted the text, so what is not SQL is a column's name."""
    try:
        return [found.name for found in Expression("", text).references(known)]
    except PermanentError:
        return [text]
