"""Wait for a store that is out of reach, so that a short outage costs only time.

botocore's own retries cannot do this. Its three attempts take a fraction of a second, and however many it is allowed,
a client stops retrying after about 35 failures in all of its threads.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TypeVar

from daybreak import progress
from daybreak.errors import TransientError

T = TypeVar("T")
PATIENCE_SECONDS = 90
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 5.0
ATTEMPTS_WITHOUT_WAITING = 3
GIVEN_UP_SECONDS = 10
"""Once a request has waited in vain, others do not wait for so long. Else each step of a clean-up would wait anew."""
_WAITS = ContextVar("waits_for_the_store", default=True)
_outage = SimpleNamespace(warning_due=0.0, given_up_until=0.0)


class OutageError(TransientError):
    """The store did not answer, or answered that it cannot serve at present."""


class CutShortError(OutageError):
    """A reply ended before its last byte. botocore does not retry these, as it has handed the reply over."""


@contextmanager
def without_waiting() -> Iterator[None]:
    """Report an outage at once in this thread, for callers that must answer soon and will ask again."""
    token = _WAITS.set(False)
    try:
        yield
    finally:
        _WAITS.reset(token)


def retried(action: Callable[[], T], max_attempts: int | None) -> T:
    """Repeat an action through an outage of up to PATIENCE_SECONDS.

    `max_attempts` is the user's own limit, which botocore applies. With one, only replies cut short are left to repeat.
    """
    max_attempts = max_attempts or (None if _WAITS.get() else ATTEMPTS_WITHOUT_WAITING)
    attempt, deadline = 0, None
    while True:
        attempt, started = attempt + 1, time.monotonic()
        try:
            return action()
        except OutageError as error:
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if max_attempts:
                if attempt >= max_attempts or not isinstance(error, CutShortError):
                    raise
            elif time.monotonic() >= deadline or started < _outage.given_up_until:
                _outage.given_up_until = time.monotonic() + GIVEN_UP_SECONDS
                raise
            elif attempt > 2:
                _warn(error)
        time.sleep(random.uniform(0.5, 1) * min(LONGEST_PAUSE_SECONDS, FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)))


def _warn(error: OutageError) -> None:
    """Say why nothing is happening: once, however many threads are waiting."""
    if time.monotonic() >= _outage.warning_due:
        _outage.warning_due = time.monotonic() + PATIENCE_SECONDS
        progress.say(f"Warning: waiting up to {PATIENCE_SECONDS} s for the store. {error}")
