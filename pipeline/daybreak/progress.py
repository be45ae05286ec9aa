"""Messages and progress bars, all on stderr. Off a terminal, a bar becomes a line every few seconds."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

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
    with Progress(*columns, console=console) as progress:
        task = progress.add_task(title, total=total, note="")
        yield lambda done, text: progress.update(task, completed=done, note=text)


def _lines(title: str, total: int) -> Advance:
    due = 0.0

    def advance(done: int, note: str) -> None:
        nonlocal due
        if done == total or time.monotonic() >= due:
            say(f"{title}: {done:,}/{total:,} {note}")
            due = time.monotonic() + LINE_INTERVAL_SECONDS

    return advance
