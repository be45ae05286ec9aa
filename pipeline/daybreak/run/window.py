"""The check stage: convert and check each day that a run looks at, and leave out the bad ones."""

from collections.abc import Sequence
from datetime import date

from daybreak.checks.day import Checker
from daybreak.checks.findings import DayCheck
from daybreak.errors import PermanentError
from daybreak.ingest.convert import Converter
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.manifest import CleanDay, DayReference
from daybreak.record import Record
from daybreak.registry.pointer import Event, Pointer
from daybreak.storage.location import DamagedError


class Window(Record):
    """The days that a run may learn from."""

    days: list[DayReference]
    """The usable ones, oldest first. The run's own is the last, whatever its verdict."""
    check: DayCheck
    """Of the run's own day."""
    notes: list[str]


def check_window(
    converter: Converter, checker: Checker, earlier: Sequence[date], today: CleanDay, pointer: Pointer
) -> tuple[Window, list[CleanDay]]:
    """Check the earlier days, which are the baseline, and then today. Returns the window and its days."""
    days, notes, absent, excluded = [], [], [], set(pointer.exclusions)
    for day in earlier:
        try:
            clean = converter.convert(day, strict=False)
            if exclusion := pointer.exclusion_of(day, clean.manifest.data_id):
                notes.append(describe_exclusion(day, exclusion))
                continue
            excluded.discard(day)
            check = checker.check(clean, excluded, pointer.accepted_days)
        except DamagedError:
            raise
        except PermanentError as error:
            if type(error) is NoRowsError:
                absent.append(day)
            else:
                notes.append(f"{day} is passed over: {error}")
            continue
        if check.passed or day in pointer.accepted_days:
            days.append(clean)
        else:
            notes.append(f"{day} is left out, as it failed its check: {check.reasons[0]}")
    if absent:
        notes.append(f"No logs for {_ranges(absent)}.")
    days.append(today)
    check = checker.check(today, excluded, pointer.accepted_days)
    return Window(days=[clean.reference(checker.work) for clean in days], check=check, notes=notes), days


def describe_exclusion(day: date, event: Event) -> str:
    how = "a rollback by " if event.action == "rollback" else "the " if event.is_by_gate else ""
    why = f" ({event.reason.rstrip('.')})" if event.reason else ""
    return f"{day} was excluded by {how}{event.by}{why}. `daybreak exclude CONFIG --day {day} --undo` takes it back."


def _ranges(days: Sequence[date]) -> str:
    runs: list[list[date]] = []
    for day in days:
        if runs and (day - runs[-1][-1]).days == 1:
            runs[-1].append(day)
        else:
            runs.append([day])
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
