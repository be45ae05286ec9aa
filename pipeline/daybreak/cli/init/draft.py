"""Write the findings as a config that runs as it is, wherever it is saved."""

import keyword
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import get_args

import yaml

from daybreak.cli.init.feature_kinds import Choice, Kind
from daybreak.cli.init.findings import Findings, examine
from daybreak.cli.init.paths import SourcePath, find_path, with_day
from daybreak.cli.init.sample import LogSample, SampledColumn, decimal_mark, take_sample
from daybreak.config.tasks import SCORE
from daybreak.errors import PermanentError


def draft_config(uri: str, label: str | None = None, joins: Sequence[str] = ()) -> str:
    """Write commented YAML for the log at `uri`, and its side tables. Of a folder or glob, the first file is read."""
    path = find_path(uri)
    sample = take_sample(path.files[0], label, path.entries)
    findings = examine(sample, label, sample.is_whole and len(path.files) == 1, joins)
    if not any(choice.kind and not choice.is_suspect for choice in findings.choices):
        reasons = "".join(f"\n  {choice.name!r:.60}: {choice.why}" for choice in findings.choices[:30])
        raise PermanentError(f"{path.files[0]} has no column that makes a feature. Give a log with more.{reasons}")
    path = with_day(path, findings.clock)
    fixed = "" if findings.clock else "one fixed data set; for daily runs, put {day} in the path or set timestamp"
    source = [*_reader(path, sample, findings.names, fixed), *_timestamp(path, findings), *_joins(path, findings)]
    sections = [
        _heading(path, sample, findings),
        ["source:", *source],
        _targets(findings),
        _tasks(findings),
        _features(findings.choices),
        _unknowns(findings),
        _left_out(findings.choices),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _heading(path: SourcePath, sample: LogSample, findings: Findings) -> list[str]:
    day = path.day or (findings.clock.last_full_day if findings.clock else None)
    extent = "the" if sample.is_whole else "the first"
    skipped = f" {sample.unreadable:,} more could not be read." if sample.unreadable else ""
    stem = re.sub(r"[^A-Za-z]+", "_", path.files[0].name.partition(".")[0]).strip("_").lower()
    return [
        *comment(f"Drafted from {extent} {len(sample.rows):,} rows of {sample.layout.location}.{skipped}"),
        "# Check the guesses, save this as daybreak.yaml, and run:",
        f"#   daybreak run daybreak.yaml{f' --day {day}' if day else ''}",
        f"name: {scalar('clicks' if stem in ('', 'part', 'day', 'data', 'log') or len(stem) > 24 else stem)}",
    ]


def _reader(path: SourcePath, sample: LogSample, names: Iterable[str], without_day: str = "") -> list[str]:
    layout, why = sample.layout, f"{path.day} became {{day}}" if path.day else without_day
    kind = layout.format if layout.format != "delimited" else "tsv" if layout.separator == "\t" else "csv"
    lines = [entry(f"  path: {scalar(path.pattern)}", why), f"  format: {kind}"]
    if kind == "csv" and layout.separator != ",":
        lines.append(f"  separator: {scalar(layout.separator)}")
    if layout.format == "delimited" and not layout.quote:
        lines.append(entry("  quote: none", "its quotes are part of the values"))
    if layout.escape == "\\":
        lines.append("  escape: backslash")
    if not sample.has_header:
        lines += ["  # The file has no header, so these names are made up.", *flow_list("  columns", names)]
    return lines + _decimal(*decimal_mark(sample))


def _joins(log: SourcePath, findings: Findings) -> list[str]:
    lines = ["  joins:"] if findings.tables else []
    for table in findings.tables:
        path = with_day(table.path, None)
        first, *rest = _reader(path if path.day == log.day else table.path, table.sample, table.sample.layout.columns)
        key = scalar(table.key) if table.key == table.log_key else f"{{{scalar(table.log_key)}: {scalar(table.key)}}}"
        where = "it" if table.sample.is_whole else f"its first {len(table.sample.rows):,} rows"
        rest.append(entry(f"  key: {key}", f"{table.matched_share:.0%} of the log's rows have a match in {where}"))
        rest += [f"  prefix: {scalar(table.prefix)}"] if table.prefix else []
        lines += [f"    - {first.lstrip()}", *(f"    {line}" for line in rest)]
    return lines


def _decimal(mark: str, is_proven: bool) -> list[str]:
    why = (
        "" if is_proven else "check this: in values such as 1,234 or 1.234 the rows do not tell decimals from thousands"
    )
    return [entry(f"  decimal: {scalar(mark)}", why)] if mark == "," or not is_proven else []


def _timestamp(path: SourcePath, findings: Findings) -> list[str]:
    if not (clock := findings.clock):
        return []
    days = clock.rows_by_day
    why = (
        "the newest rows are held out" if path.day else f"assigns rows to days, here {min(days)} to {max(days)} in UTC"
    )
    formats = [f"  timestamp_format: {scalar(form)}" for form in clock.formats]
    return [entry(f"  timestamp: {scalar(clock.column.name)}", why), *formats]


def _targets(findings: Findings) -> list[str]:
    label = findings.label
    lines = [*comment(f"{label.positives.mean():.2%} positive; {label.why}."), f"label: {scalar(label.expression)}"]
    return lines + ([entry(f"weight: {scalar(findings.weight)}", "chosen by its name")] if findings.weight else [])


def _tasks(findings: Findings) -> list[str]:
    """Suggest the further outcomes as tasks."""
    if not findings.side_tasks:
        return []
    names = [_task_name(findings.label.column, [])]
    lines = ["tasks:", f"  {scalar(names[0])}: {{label: {scalar(findings.label.expression)}}}"]
    for task in findings.side_tasks:
        names.append(_task_name(task.column, names))
        given = f", given: {scalar(names[0])}" if task.is_given else ""
        keys = f"{{label: {scalar(task.column.name)}{given}}}"
        lines.append(entry(f"  {scalar(names[-1])}: {keys}", f"{task.rate:.2%} positive"))
    return [*comment(_FURTHER_LABELS), *(f"# {line}" for line in lines)]


def _task_name(column: SampledColumn, taken: Sequence[str]) -> str:
    """Name a task after its column, as `like` for `isLike`, in a way that an output can be named."""
    name = "_".join(word for word in column.words if word not in ("is", "has", "was"))
    is_usable = name and name not in (*taken, SCORE) and not keyword.iskeyword(name)
    return name if is_usable else f"{name or 'task'}_{len(taken) + 1}"


def _features(choices: list[Choice]) -> list[str]:
    lines = ["features:"]
    for kind in get_args(Kind):
        own = [choice for choice in choices if choice.kind == kind]
        taken = [entry(f"    - {_feature(choice)}", choice.why) for choice in own if not choice.is_suspect]
        suspects = [entry(f"    # - {_feature(choice)}", choice.why) for choice in own if choice.is_suspect]
        lines += [f"  {kind}:" if taken else f"  # {kind}:", *taken] if own else []
        lines += [f"    # {_SUSPECTS}", *suspects] if suspects else []
    return lines


def _unknowns(findings: Findings) -> list[str]:
    """Say what a log cannot tell."""
    doubts = [
        "Whether each feature is known when the model is asked. One that is written later, such as the time watched, "
        "scores well on logs and fails when served. Some may remain above: check each, and run `daybreak explain`.",
        "Whether the side tables were made before these rows. A total that includes them gives the label away."
        if findings.tables
        else "What you know of users and items elsewhere. `daybreak init FILE --join TABLE` adds a side table.",
        "Whether an integer is an amount (numeric) or a code (categorical).",
        *(["The zone in which your days begin. It is UTC, unless you set timezone."] if findings.clock else []),
    ]
    return ["# What this draft cannot know:", *(line for doubt in doubts for line in _bullet(doubt))]


def _bullet(text: str) -> list[str]:
    first, *rest = comment(f"- {text}")
    return [first, *(line.replace("#", "#  ", 1) for line in rest)]


def _feature(choice: Choice) -> str:
    keys = ", ".join(f"{key}: {scalar(value)}" for key, value in ({"name": choice.name} | choice.options).items())
    return f"{{{keys}}}" if choice.options else scalar(choice.name)


def _left_out(choices: list[Choice]) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for choice in choices:
        if not choice.kind and choice.why:
            names_by_reason.setdefault(choice.why, []).append(choice.name)
    lines = [line for why, names in names_by_reason.items() for line in _bullet(f"{', '.join(names)}: {why}.")]
    return ["# Left out:", *lines] if lines else []


_WIDTH = 116
_SUSPECTS = "These look like outcomes. Take one back only if it is known before the row is shown:"
_FURTHER_LABELS = (
    "These columns look like further outcomes, so they are no features, unless one is known before the row is shown. "
    "For one model that predicts them all, put this in place of label:"
)
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}


def scalar(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_][\w.-]*", text, re.ASCII) and text.lower() not in _KEYWORDS:
        return text
    text = re.sub(r"\$\{\w+\}", r"$\g<0>", text)  # or loading it would read the environment
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).rstrip("\n")


def entry(text: str, why: str = "") -> str:
    return f"{text}  # {_one_line(why)}" if why else text


def comment(text: str) -> list[str]:
    lines = textwrap.wrap(_one_line(text), _WIDTH, break_on_hyphens=False, break_long_words=False)
    return [f"# {line}" for line in lines]


def flow_list(key: str, items: Iterable[str]) -> list[str]:
    lines = [f"{key}: ["]
    for item in items:
        if len(lines[-1]) + len(item) > _WIDTH:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += f"{scalar(item)}, "
    return [*lines[:-1], lines[-1].removesuffix(", ") + "]"]


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
