"""All that the sample tells about a log: the use of each column, or why it has none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from daybreak.cli.init.clocks import Clock, event_clock, find_clock
from daybreak.cli.init.feature_kinds import Choice, choose_kind
from daybreak.cli.init.labels import Label, choose_label
from daybreak.cli.init.outcomes import SideTask, Suspicion, side_task, suspect
from daybreak.cli.init.sample import LogSample, SampledColumn
from daybreak.cli.init.side_tables import SideTable, columns_of, find_join
from daybreak.errors import PermanentError
from daybreak.rows.names import BAG_INDICES, resolve


@dataclass(frozen=True)
class Findings:
    names: list[str]
    label: Label
    clock: Clock | None
    weight: str | None
    choices: list[Choice]
    tables: list[SideTable]
    side_tasks: list[SideTask]


def examine(sample: LogSample, asked: str | None, is_whole: bool, joins: Sequence[str]) -> Findings:
    """Decide on the use of each column, in the log and in the side tables. `is_whole`: the sample has every row."""
    layout, columns = sample.layout, columns_of(sample)
    if not columns:
        raise PermanentError(f"{layout.location} has no columns. Give a log file that has some.")
    if sample.has_header:
        label = choose_label(columns, asked, layout.location)
    else:
        columns, label = _with_named_label(columns, asked, layout.location)
    others = {column.name: column for column in columns if column is not label.column}
    clocks = {name: clock for name, column in others.items() if (clock := find_clock(column, sample.has_header))}
    clock, weight = event_clock(list(clocks.values()), is_whole), _weight(others)
    suspicions = {
        name: suspect(column, label.positives, by_name=True)
        for name, column in others.items()
        if name != weight and not (clock and column is clock.column)
    }
    found = (side_task(others[name], label.positives, why) for name, why in suspicions.items())
    tasks = {task.column.name: task for task in found if task and task.column.name not in layout.repeated}
    choices = [
        Choice(name, None, "the header has this name twice")
        if name in layout.repeated
        else _choose(others[name], others, clocks.get(name), suspicion)
        for name, suspicion in suspicions.items()
        if name not in tasks
    ]
    tables, known = [], list(columns)
    for uri in joins:
        tables.append(table := find_join(uri, known))
        beside = {column.name: column for column in table.columns}
        for column in table.columns:
            known.append(table.joined(column))
            suspicion = suspect(known[-1], label.positives, by_name=False)  # a table's row is not one impression
            choices.append(_choose(column, beside, find_clock(column, has_names=True), suspicion))
    choices = [_as_id(choice) if choice.name in {table.log_key for table in tables} else choice for choice in choices]
    return Findings([column.name for column in columns], label, clock, weight, choices, tables, list(tasks.values()))


def _choose(
    column: SampledColumn, others: Mapping[str, SampledColumn], clock: Clock | None, suspicion: Suspicion | None
) -> Choice:
    choice = choose_kind(column, others)
    if suspicion and suspicion.is_certain and choice.why:
        return Choice(column.name, None, suspicion.why)
    if clock:
        return Choice(column.name, None, _why_not(clock))
    if suspicion and choice.kind:
        return replace(choice, why=suspicion.why, is_suspect=True)
    return choice


def _as_id(choice: Choice) -> Choice:
    is_taken_for_a_number = choice.kind == "numeric" and not choice.is_suspect
    return Choice(choice.name, "categorical", "the key of a side table") if is_taken_for_a_number else choice


def _with_named_label(
    columns: list[SampledColumn], asked: str | None, origin: object
) -> tuple[list[SampledColumn], Label]:
    """Apply --label.

    Without a header, --label is a column's number, its made-up name, or the name that the label is to have.
    """
    asked = f"c{asked}" if asked and asked.isdigit() else asked
    if asked and (resolve(asked, [column.name for column in columns]) or asked[1:].isdigit()):
        return columns, choose_label(columns, asked, origin)
    found = choose_label(columns, None, origin)
    columns = [replace(column, name=asked or "label") if column is found.column else column for column in columns]
    return columns, replace(choose_label(columns, asked or "label", origin), why=found.why)


def _weight(columns: dict[str, SampledColumn]) -> str | None:
    """Find the column of the rows' weights.

    In GDMix's records `weight` is the row's; elsewhere it may be a parcel's.
    """
    is_gdmix = any(name.endswith(BAG_INDICES) for name in columns)
    name = resolve("sample_weight", columns) or (resolve("weight", columns) if is_gdmix else None)
    numbers = columns[name].numbers if name else None
    return name if numbers is not None and (numbers >= 0).all() else None


def _why_not(clock: Clock) -> str:
    if len(clock.formats) > 1:
        formats = " or ".join(f'"{form}"' for form in clock.formats)
        return f"dates that do not tell day from month; as source.timestamp it needs timestamp_format: {formats}"
    if clock.is_sparse and not clock.times.null_count:
        return "a time, with few rows on each day; as source.timestamp it would need holdout: {days: ...}"
    return "a time, which never comes again; source.derive can make an age or an hour of it"
