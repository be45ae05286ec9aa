"""What became of a day's last run, where it stored no version: it failed, or had nothing to do.

The record is kept in the workdir, since no decision depends on it.
"""

import shlex
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Literal, get_args

from pydantic import Field

from daybreak.config.airflow import Stage
from daybreak.errors import DaybreakError, PermanentError
from daybreak.registry.versions import DAY_PATTERN, day_of_run
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_if_whole
from daybreak.storage.outages import without_waiting

ATTEMPTS = "attempts"


class Attempt(Manifest):
    day: date
    status: Literal["failed", "skipped"]
    stage: str
    """Where it ended: a stage, or a task of Airflow's such as `wait`."""
    reason: str
    is_permanent: bool = False
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @classmethod
    def failed_with(cls, error: Exception, day: date, stage: str) -> "Attempt":
        reason = str(error) if isinstance(error, DaybreakError | OSError) else repr(error)
        return cls(day=day, status="failed", stage=stage, reason=reason, is_permanent=isinstance(error, PermanentError))

    def remedy(self, config_uri: str) -> str:
        first = "Correct that, and then" if self.is_permanent else "The fault may have passed, so"
        if self.stage == "wait":
            first = "Once the logs have come,"
        return f"{first} {run_again(config_uri, self.day, self.stage)}. Later runs also learn this day's sound rows."


def run_again(config_uri: str, day: date, task: str) -> str:
    return f"clear `{task}` in Airflow, or run `daybreak run {shlex.quote(config_uri)} --day {day}`"


def record_attempt(work: Location, attempt: Attempt) -> None:
    """Store how a run ended, unless that is known already. A store that fails must not hide the run's own result."""
    with suppress(DaybreakError, OSError), without_waiting():
        if attempt.status == "failed" or not (old := last_attempt(work, attempt.day)) or old.reason != attempt.reason:
            _location(work, attempt.day).write(attempt.to_bytes())


def forget_attempt(work: Location, day: date, passed: Stage) -> None:
    """Remove a day's record once a run has got through the stage at which that one ended."""
    stages = get_args(Stage)
    with suppress(DaybreakError, OSError), without_waiting():
        if (old := last_attempt(work, day)) and old.stage not in stages[stages.index(passed) + 1 :]:
            _location(work, day).delete()


def last_attempt(work: Location, day: date) -> Attempt | None:
    return read_if_whole(_location(work, day), Attempt)


def attempted_days(work: Location) -> set[date]:
    return {day_of_run(entry.location.name) for entry in (work / ATTEMPTS).glob(f"{DAY_PATTERN}.json")}


def _location(work: Location, day: date) -> Location:
    return work / f"{ATTEMPTS}/{day}.json"
