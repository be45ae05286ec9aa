"""Messages and progress bars, all on stderr. Off a terminal, a bar becomes a line every few seconds."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

LINE_INTERVAL_SECONDS = 10

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

Advance = Callable[[int, str], None]
"""Takes the units done so far and a note."""
_IS_SILENCED = ContextVar("is_silenced", default=False)


def say(message: str) -> None:
    if not _IS_SILENCED.get():
        console.print(message)


@contextmanager
def silenced() -> Iterator[None]:
    """Show nothing of the block's progress, as where a bar around it already tells how far the work has come."""
    token = _IS_SILENCED.set(True)
    try:
        yield
    finally:
        _IS_SILENCED.reset(token)


@contextmanager
def timed(stage: str) -> Iterator[None]:
    """Show a spinner while the block runs, and afterwards the time that it took."""
    started = time.monotonic()
    with nullcontext() if _IS_SILENCED.get() else console.status(stage):
        yield
    say(f"{stage}: {time.monotonic() - started:.1f} s")


@contextmanager
def bar(title: str, total: int) -> Iterator[Advance]:
    if not console.is_terminal or _IS_SILENCED.get():
        yield _lines(title, total)
        return
    note = TextColumn("{task.fields[note]}", markup=False)
    columns = (TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), note, TimeElapsedColumn())
    with Progress(*columns, TimeRemainingColumn(), console=console) as progress:
        task = progress.add_task(title, total=total, note="")
        yield lambda done, text: progress.update(task, completed=done, note=text)


def share_done(line: str) -> float | None:
    """Read how far the work has come from a bar's line. Any other line gives None."""
    found = re.match(r"[^:]+: (\d[\d,]*)/([1-9][\d,]*) ", line + " ")
    return int(found[1].replace(",", "")) / int(found[2].replace(",", "")) if found else None


def time_left(done: int, seconds: float, to_do: int) -> str:
    """Say how long the rest will take, at the speed so far."""
    if done <= 0 or to_do <= 0:
        return ""
    left = seconds * to_do / done
    size, unit = (3600, "h") if left >= 3 * 3600 else (60, "min") if left >= 90 else (1, "s")
    return f"about {max(1, round(left / size))} {unit} left"


def _lines(title: str, total: int) -> Advance:
    due, first = 0.0, None

    def advance(done: int, note: str) -> None:
        nonlocal due, first
        now = time.monotonic()
        first = first or (done, now)  # a job that resumes does not start from nothing
        if done == total or now >= due:
            left = time_left(done - first[0], now - first[1], total - done)
            say(f"{title}: {done:,}/{total:,} {', '.join(filter(None, [note, left]))}")
            due = now + LINE_INTERVAL_SECONDS

    return advance
