"""Write the findings as a config that runs as it is, wherever it is saved."""

import re
import textwrap
from collections.abc import Iterable
from typing import get_args

import yaml

from daybreak.cli.init.feature_kinds import Choice, Kind
from daybreak.cli.init.findings import Findings, examine
from daybreak.cli.init.paths import SourcePath, find_path, with_day
from daybreak.cli.init.sample import LogSample, decimal_mark, take_sample
from daybreak.errors import PermanentError


def draft_config(uri: str, label: str | None = None) -> str:
    """Commented YAML for the log at `uri`: a file, or a folder or glob, of which the first file is read."""
    path = find_path(uri)
    sample = take_sample(path.files[0], label)
    decimal, is_proven = decimal_mark(sample)
    findings = examine(sample, decimal, label, sample.is_whole and len(path.files) == 1)
    if not any(choice.kind for choice in findings.choices):
        reasons = "".join(f"\n  {choice.name!r:.60}: {choice.why}" for choice in findings.choices[:30])
        raise PermanentError(f"{path.files[0]} has no column that makes a feature. Give a log with more.{reasons}")
    path = with_day(path, findings.clock)
    sections = [
        _heading(path, sample, findings),
        ["source:", *_reader(path, sample, findings), *_decimal(decimal, is_proven), *_timestamp(path, findings)],
        _targets(findings),
        _features(findings.choices),
        _left_out(findings.choices),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _heading(path: SourcePath, sample: LogSample, findings: Findings) -> list[str]:
    day = path.day or (findings.clock.last_full_day if findings.clock else None)
    extent = "the" if sample.is_whole else "the first"
    skipped = f" {sample.unreadable:,} more could not be read." if sample.unreadable else ""
    stem = re.sub(r"[^A-Za-z]+", "_", path.files[0].name.partition(".")[0]).strip("_").lower()
    return [
        *comment(f"Drafted from {extent} {len(sample.rows):,} rows of {path.files[0]}.{skipped}"),
        "# Check the guesses, save this as daybreak.yaml, and run:",
        f"#   daybreak run daybreak.yaml{f' --day {day}' if day else ''}",
        f"name: {scalar('clicks' if stem in ('', 'part', 'day', 'data', 'log') or len(stem) > 24 else stem)}",
    ]


def _reader(path: SourcePath, sample: LogSample, findings: Findings) -> list[str]:
    layout = sample.layout
    if path.day:
        why = f"{path.day} became {{day}}"
    else:
        why = "" if findings.clock else "one fixed data set; for daily runs, put {day} in the path or set timestamp"
    kind = layout.format if layout.format != "delimited" else "tsv" if layout.separator == "\t" else "csv"
    lines = [entry(f"  path: {scalar(path.pattern)}", why), f"  format: {kind}"]
    if kind == "csv" and layout.separator != ",":
        lines.append(f"  separator: {scalar(layout.separator)}")
    if layout.format == "delimited" and not layout.quote:
        lines.append(entry("  quote: none", "its quotes are part of the values"))
    if not sample.has_header:
        lines += ["  # The file has no header, so these names are made up.", *flow_list("  columns", findings.names)]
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


def _features(choices: list[Choice]) -> list[str]:
    lines = ["features:"]
    for kind in get_args(Kind):
        entries = [entry(f"    - {_feature(choice)}", choice.why) for choice in choices if choice.kind == kind]
        lines += [f"  {kind}:", *entries] if entries else []
    return lines


def _feature(choice: Choice) -> str:
    keys = ", ".join(f"{key}: {scalar(value)}" for key, value in ({"name": choice.name} | choice.options).items())
    return f"{{{keys}}}" if choice.options else scalar(choice.name)


def _left_out(choices: list[Choice]) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for choice in choices:
        if not choice.kind and choice.why:
            names_by_reason.setdefault(choice.why, []).append(choice.name)
    lines = [line for why, names in names_by_reason.items() for line in comment(f"- {', '.join(names)}: {why}.")]
    return ["# Left out:", *lines] if lines else []


_WIDTH = 116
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
