"""Convert and check each day that a run looks at, and leave out the bad ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from daybreak.checks.day import Checker
from daybreak.checks.findings import DayCheck
from daybreak.config.root import Config
from daybreak.errors import PermanentError
from daybreak.ingest.convert import Converter
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.manifest import CleanDay
from daybreak.registry.pointer import Event, Pointer
from daybreak.split.holdout import earlier_days


@dataclass
class Window:
    days: list[CleanDay] = field(default_factory=list)
    """The usable ones, oldest first."""
    notes: list[str] = field(default_factory=list)
    excluded: set[date] = field(default_factory=set)


def check_window(config: Config, converter: Converter, today: CleanDay, pointer: Pointer) -> tuple[Window, DayCheck]:
    """The earlier days come first, as they are the baseline. The run's own day is included whatever its verdict."""
    window, absent = Window(excluded=set(pointer.exclusions)), []
    for day in earlier_days(config, today.day):
        try:
            _consider(config, converter.convert(day, strict=False), pointer, window)
        except PermanentError as error:
            if type(error) is NoRowsError:
                absent.append(day)
            else:
                window.notes.append(f"{day} is passed over: {error}")
    if absent:
        window.notes.append(f"No logs for {_ranges(absent)}.")
    window.days.append(today)
    return window, Checker(config.check, config.logs, config.work_location).check(
        today, window.excluded, pointer.accepted_days
    )


def describe_exclusion(day: date, event: Event) -> str:
    how = "a rollback by " if event.action == "rollback" else "the " if event.is_by_gate else ""
    why = f" ({event.reason.rstrip('.')})" if event.reason else ""
    return f"{day} was excluded by {how}{event.by}{why}. `daybreak exclude CONFIG --day {day} --undo` takes it back."


def _consider(config: Config, clean: CleanDay, pointer: Pointer, window: Window) -> None:
    if exclusion := pointer.exclusion_of(clean.day, clean.manifest.data_id):
        window.notes.append(describe_exclusion(clean.day, exclusion))
        return
    window.excluded.discard(clean.day)
    check = Checker(config.check, config.logs, config.work_location).check(
        clean, window.excluded, pointer.accepted_days
    )
    if check.passed or clean.day in pointer.accepted_days:
        window.days.append(clean)
    else:
        window.notes.append(f"{clean.day} is left out, as it failed its check: {check.reasons[0]}")


def _ranges(days: Sequence[date]) -> str:
    runs: list[list[date]] = []
    for day in days:
        if runs and (day - runs[-1][-1]).days == 1:
            runs[-1].append(day)
        else:
            runs.append([day])
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
