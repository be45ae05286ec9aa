"""All that the sample tells about a log: the use of each column, or why it has none."""

from dataclasses import dataclass, replace

from daybreak.cli.init.clocks import Clock, event_clock, find_clock
from daybreak.cli.init.feature_kinds import Choice, choose_kind
from daybreak.cli.init.labels import Label, choose_label, find_leak
from daybreak.cli.init.sample import LogSample, SampledColumn
from daybreak.errors import PermanentError
from daybreak.rows.names import BAG_INDICES, resolve
from daybreak.rows.values import Spelling


@dataclass(frozen=True)
class Findings:
    names: list[str]
    label: Label
    clock: Clock | None
    weight: str | None
    choices: list[Choice]


def examine(sample: LogSample, decimal: str, asked: str | None, is_whole: bool) -> Findings:
    """`is_whole`: the sample holds every row of the log."""
    layout = sample.layout
    columns = [
        SampledColumn(name, raw, layout.columns[name], Spelling(decimal=decimal))
        for name, raw in sample.columns.items()
    ]
    if not columns:
        raise PermanentError(f"{layout.location} has no columns. Give a log file that has some.")
    if sample.has_header:
        label = choose_label(columns, asked, layout.location)
    else:
        columns, label = _with_named_label(columns, asked, layout.location)
    others = {column.name: column for column in columns if column is not label.column}
    leaks = {name: why for name, column in others.items() if (why := find_leak(column, label.positives))}
    clocks = {name: clock for name, column in others.items() if (clock := find_clock(column, sample.has_header))}
    clock, weight = event_clock(list(clocks.values()), is_whole), _weight(others)
    choices = []
    for name, column in others.items():
        if name == weight or (clock and column is clock.column):
            continue
        choice = choose_kind(column, others)
        if name in layout.repeated:
            choice = Choice(name, None, "the header has this name twice")
        elif name in leaks and choice.why:
            choice = Choice(name, None, leaks[name])
        elif name in clocks:
            choice = Choice(name, None, _why_not(clocks[name]))
        choices.append(choice)
    return Findings([column.name for column in columns], label, clock, weight, choices)


def _with_named_label(
    columns: list[SampledColumn], asked: str | None, origin: object
) -> tuple[list[SampledColumn], Label]:
    """Without a header, --label is a column's number, its made-up name, or the name that the label is to have."""
    asked = f"c{asked}" if asked and asked.isdigit() else asked
    if asked and (resolve(asked, [column.name for column in columns]) or asked[1:].isdigit()):
        return columns, choose_label(columns, asked, origin)
    found = choose_label(columns, None, origin)
    columns = [replace(column, name=asked or "label") if column is found.column else column for column in columns]
    return columns, replace(choose_label(columns, asked or "label", origin), why=found.why)


def _weight(columns: dict[str, SampledColumn]) -> str | None:
    """In GDMix's records `weight` is the row's; elsewhere it may be a parcel's."""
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
