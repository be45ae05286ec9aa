"""Results go to stdout, as text or JSON. Everything else goes to stderr."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from daybreak.record import Record

_results: list[TextIO] = []


def keep_stdout_for_results() -> None:
    """Send what the JVM and other libraries print to stderr, where it cannot spoil the JSON."""
    _results.append(os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1))
    os.dup2(2, 1)


def results() -> TextIO:
    return _results[-1] if _results else sys.stdout


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document), file=results())


def print_lines(*lines: str) -> None:
    print(*lines, sep="\n", file=results())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(shown, row))
    Console(file=results(), markup=False, highlight=False, width=None if results().isatty() else 200).print(table)


def print_result(document: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(document)
        return
    for key, value in document.items():
        title = f"{key.replace('_', ' ')}:".ljust(18)
        if key.endswith(("files", "scores")) and key != "empty_files" and value:
            print_lines(f"{title}{len(value):,} in {value[0].rpartition('/')[0]}")
        elif key in ("reasons", "notes", "rejected_examples", "findings") and value:
            lines = (item["reason"] if isinstance(item, dict) else item for item in value)
            print_lines(title + f"\n{'':18}".join(lines))
        elif key in ("tasks", "champion_tasks", "task_gains") and value:
            print_lines(
                title + f"\n{'':18}".join(f"{name}: {shown(item) or 'not known'}" for name, item in value.items())
            )
        elif key == "coordinates" and value:
            lines = (f"sweep {fit['sweep']}, {fit['coordinate']}: {_fit_figure(fit)}" for fit in value)
            print_lines(title + f"\n{'':18}".join(lines))
        elif key != "stage" and value not in (None, [], {}):
            print_lines(title + shown(value))


def _fit_figure(fit: dict[str, Any]) -> str:
    return f"AUC {shown(fit['auc'])}" if fit["rmse"] is None else f"RMSE {shown(fit['rmse'])}"


def shown(value: object) -> str:
    if isinstance(value, Record):
        return shown(value.model_dump())
    if isinstance(value, dict) and value.keys() == {"value", "low", "high"}:
        return "{value:+.4f} ({low:+.4f} to {high:+.4f})".format(**value)
    if isinstance(value, dict):
        return ", ".join(f"{key} {shown(item)}" for key, item in value.items() if item not in (None, []))
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)
