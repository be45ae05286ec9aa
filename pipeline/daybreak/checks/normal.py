"""What counts as a normal day, and how that follows a world that changes. Nothing here reads or writes.

A day that is unlike the recent ones is a fault. Several in a row that are like each other are the new normal.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from daybreak.checks.findings import DayCheck
from daybreak.config.checks import CheckConfig
from daybreak.record import Record

FORMER_NORMAL_LASTS = timedelta(days=14)
NEED_APPROVAL = frozenset({"positive_rate", "rate_jump", "label_direction", "leak", "duplicates"})
"""A broken join or tracker fails these checks just as a real change does, however long it lasts."""

Days = tuple[date, ...]
Judge = Callable[[date, Sequence[Days]], DayCheck]
"""Checks a day, which passes if it is like any one of the baselines."""
Agree = Callable[[date, date], bool]


class Normal(Record):
    """The good days that the next is compared with, oldest first."""

    days: Days = ()
    former: Days = ()
    """Those from before the latest change, to which the logs may return, as after a sale."""

    def baselines(self, day: date) -> list[Days]:
        has_former = self.former and day - self.former[-1] <= FORMER_NORMAL_LASTS
        return [self.days, self.former] if has_former else [self.days]

    def joined_by(self, day: date, size: int) -> "Normal":
        return Normal(days=tuple(sorted({*self.days, day}))[-size:], former=self.former)

    def changed_to(self, days: Sequence[date]) -> "Normal":
        return Normal(days=tuple(days), former=self.days)

    def without(self, days: Collection[date]) -> "Normal":
        ours, former = (tuple(day for day in each if day not in days) for each in (self.days, self.former))
        return Normal(days=ours, former=former) if ours else Normal(days=former)


class LastingChange(Record):
    """Days that failed their checks, and agree with each other."""

    days: Days
    reason: str
    """Why the last of them failed."""
    needs_approval: bool

    def describe(self) -> str:
        facts = f"{len(self.days)} days from {self.days[0]} to {self.days[-1]} agree with each other"
        if self.needs_approval:
            return f"{facts}, and not with those before. {self.reason} If that is real, one approval makes it normal."
        return f"{facts}, so they are the new normal, and are learnt. What changed: {self.reason}"


class Course(NamedTuple):
    """What became of some days."""

    checks: dict[date, DayCheck]
    good: set[date]
    changes: list[LastingChange]
    normal: Normal


def follow(
    normal: Normal, days: Sequence[date], accepted: Collection[date], judge: Judge, agree: Agree, limits: CheckConfig
) -> Course:
    """Check days in order, each against what is normal by then. `accepted` are good on a person's word.

    A change that needs approval counts only while it reaches the last day: one that has ended was a fault.
    """
    checks, good, changes, failed = dict[date, DayCheck](), set[date](), [], list[DayCheck]()
    for day in days:
        checks[day] = check = judge(day, normal.baselines(day))
        if check.passed:
            has_returned = check.baseline and check.baseline[-1] in normal.former
            normal = (normal.changed_to(normal.former) if has_returned else normal).joined_by(day, limits.baseline_days)
        elif day in accepted:
            normal = normal.changed_to([day])
        elif change := lasting_change(failed := [*failed, check], agree, limits.lasting_days, day == days[-1]):
            # After a rise in clicks, the old rate is just what a tracker that loses some would report.
            normal = Normal(
                days=change.days[-limits.baseline_days :], former=() if change.needs_approval else normal.days
            )
            changes.append(change)
            good.update(change.days)
        else:
            continue
        good.add(day)
        failed = []
    return Course(checks, good, changes, normal)


def lasting_change(failed: Sequence[DayCheck], agree: Agree, needed: int, may_ask: bool) -> LastingChange | None:
    """Tell whether enough of the days that have failed since the last good one agree with the newest of them."""
    *earlier, newest = failed
    if len(failed) < needed or (_needs_approval(newest) and not may_ask):
        return None
    alike = [*(check for check in earlier if agree(check.day, newest.day)), newest]
    needs_approval = any(map(_needs_approval, alike))
    if len(alike) < needed or (needs_approval and not may_ask):
        return None
    return LastingChange(
        days=tuple(each.day for each in alike), reason=newest.reasons[0], needs_approval=needs_approval
    )


def _needs_approval(check: DayCheck) -> bool:
    return any(finding.check in NEED_APPROVAL for finding in check.findings if not finding.passed)


class Refusal(Record):
    """Why a day's rows are not learnt. It stands while they stay as they are."""

    data_id: str
    reason: str
    limits_id: str | None = None
    """Where a check refused them: a fingerprint of its settings."""
    despite: str | None = None
    """The decision by which a person had taken the day in, if one had. A later one overrules the refusal."""


class Rulings(Record):
    """What had been decided about the days up to a version's own. The next run starts from the champion's.

    So verdicts rest on the logs and the registry alone, and never on what the workdir happens to hold.
    """

    normal: Normal = Normal()
    good: dict[date, str | None] = {}  # noqa: RUF012 - pydantic copies it
    """The `data_id` of each good day of its window. Format 1 did not record it."""
    refused: dict[date, Refusal] = {}  # noqa: RUF012

    def refusing(self, refused: dict[date, Refusal]) -> "Rulings":
        good = {day: data_id for day, data_id in self.good.items() if day not in refused}
        return Rulings(normal=self.normal.without(refused), good=good, refused=self.refused | refused)
