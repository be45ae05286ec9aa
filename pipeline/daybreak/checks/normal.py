"""What counts as a normal day, and how that follows a world that changes. Nothing here reads or writes.

A day that is unlike the recent ones is a fault. Several in a row that are like each other are the new normal.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import date, timedelta
from math import inf
from typing import NamedTuple

from daybreak.checks.findings import DayCheck, is_weekend
from daybreak.config.checks import CheckConfig
from daybreak.record import Record

FORMER_NORMAL_LASTS = timedelta(days=14)
NEED_APPROVAL = frozenset({"positive_rate", "rate_jump", "label_direction", "leak", "lost_labels", "duplicates"})
"""A broken join or tracker fails these checks just as a real change does, however long it lasts."""
VOLUME = frozenset({"min_volume", "max_volume"})

Days = tuple[date, ...]
Judge = Callable[[date, Sequence[Days]], DayCheck]
"""Checks a day, which passes if it is like any one of the baselines."""
Agree = Callable[[date, date], bool]


class Normal(Record):
    """The good days that the next is compared with, oldest first."""

    days: Days = ()
    former: Days = ()
    """Those from before the latest change, to which the logs may return, as after a sale."""
    is_exception: bool = False
    """A person has accepted `days` despite a check that needs approval. Once the logs have left them, that lapses."""

    def baselines(self, day: date) -> list[Days]:
        has_former = self.former and day - self.former[-1] <= FORMER_NORMAL_LASTS
        return [self.days, self.former] if has_former else [self.days]

    def joined_by(self, day: date, size: int) -> "Normal":
        return self.model_copy(update={"days": tuple(sorted({*self.days, day}))[-size:]})

    def changed_to(self, days: Days, lasting_days: int, is_exception: bool = False) -> "Normal":
        """Start anew from these days. A normal that has not lasted, such as one accepted day, is not the former one."""
        if len(self.days) < lasting_days and len(self.days) <= len(self.former):
            return Normal(days=days, former=self.former, is_exception=is_exception or self.is_exception)
        return Normal(days=days, former=self.days, is_exception=is_exception)

    def returned(self) -> "Normal":
        return Normal(days=self.former, former=() if self.is_exception else self.days)

    def without(self, days: Collection[date]) -> "Normal":
        ours, former = (tuple(day for day in each if day not in days) for each in (self.days, self.former))
        return self.model_copy(update={"days": ours, "former": former}) if ours else Normal(days=former)


class LastingChange(Record):
    """Days that failed their checks, and agree with each other."""

    days: Days
    reason: str
    """What has changed: the reason for which one of them failed."""
    needs_approval: bool
    is_of_volume: bool = False
    """Only the number of rows has changed, and not what they are like."""

    def describe(self) -> str:
        facts = f"{len(self.days)} days from {self.days[0]} to {self.days[-1]} agree with each other"
        if self.needs_approval:
            return f"{facts}, and not with those before. {self.reason} If that is real, one approval makes it normal."
        return f"{facts}, so they are the new normal, and are learnt if in the window. What changed: {self.reason}"


class CheckedDays(NamedTuple):
    """What became of some days."""

    checks: dict[date, DayCheck]
    good: set[date]
    changes: list[LastingChange]
    normal: Normal


def follow(
    normal: Normal, days: Sequence[date], accepted: Collection[date], judge: Judge, agree: Agree, limits: CheckConfig
) -> CheckedDays:
    """Check days in order, each against what is normal by then. `accepted` are good on a person's word.

    A change that needs approval counts only while it reaches the last day: one that has ended was a fault. While
    clicks seem to have risen, a day at the old rate may have lost some, so it takes a second one to end that.
    """
    checks, good, changes, failed = dict[date, DayCheck](), set[date](), [], list[DayCheck]()
    for at, day in enumerate(days):
        check = judge(day, normal.baselines(day))
        risen = _risen_days(failed, check, limits) if check.passed and day not in accepted else ()
        if len(risen) > 1 and not any(judge(later, normal.baselines(later)).passed for later in days[at + 1 :]):
            check = judge(day, [risen])
        checks[day] = check
        if check.passed:
            has_returned = check.baseline and check.baseline[-1] in normal.former
            normal = (normal.returned() if has_returned else normal).joined_by(day, limits.baseline_days)
        elif day in accepted:
            normal = normal.changed_to((day,), limits.lasting_days, _needs_approval(check))
        elif change := lasting_change(failed := [*failed, check], judge, agree, limits.lasting_days, day == days[-1]):
            newest = change.days[-limits.baseline_days :]
            # After a rise in clicks, the old rate is just what a tracker that loses some would report.
            normal = Normal(days=newest) if change.needs_approval else normal.changed_to(newest, limits.lasting_days)
            changes.append(change)
            good.update(change.days)
        else:
            continue
        good.add(day)
        failed = []
    return CheckedDays(checks, good, changes, normal)


def lasting_change(
    failed: Sequence[DayCheck], judge: Judge, agree: Agree, needed: int, may_ask: bool
) -> LastingChange | None:
    """Tell whether enough of the days that have failed since the last good one agree with the newest of them.

    Single days are noisy. So it takes half of them to show that the labels have changed, and the days that are left
    over are judged again, with the others together as their baseline. A rate is allowed more where that has no day of
    its kind, weekday or weekend, so such a baseline clears no day whose labels have failed.
    """
    *earlier, newest = failed
    if len(failed) < needed or (_needs_approval(newest) and not may_ask):
        return None
    alike = [*(check for check in earlier if agree(check.day, newest.day)), newest]
    disputed = _disputed(alike, agree)
    alike, failed = ([check for check in each if check not in disputed] for each in (alike, failed))
    if len(alike) < needed:
        alike = _with_daily_ids(failed, judge) or alike
    doubtful = [check for check in alike if _needs_approval(check)]
    needs_approval = 2 * len(doubtful) >= len(alike)
    if len(alike) < needed or (needs_approval and not may_ask):
        return None
    core = alike if needs_approval else [check for check in alike if check not in doubtful]
    baseline = tuple(check.day for check in core)
    kinds = set(map(is_weekend, baseline))
    eligible = (each for each in failed if needs_approval or not _needs_approval(each) or is_weekend(each.day) in kinds)
    days = tuple(check.day for check in eligible if check in core or judge(check.day, [baseline]).passed)
    if len(days) < needed or newest.day not in days:
        return None
    causes = [each for check in reversed(core) for each in check.findings if not each.passed]
    return LastingChange(
        days=days,
        reason=next((each for each in causes if each.check in NEED_APPROVAL), causes[0]).reason,
        needs_approval=needs_approval,
        is_of_volume=all(each.check in VOLUME for each in causes),
    )


def _disputed(alike: Sequence[DayCheck], agree: Agree) -> list[DayCheck]:
    """Pick the days that are not like most of their own kind, weekday or weekend, where the newest is of the other.

    Days of different kinds agree within wide limits, so a Sunday may agree with a sound Friday and a faulty Thursday.
    """
    peers = [check for check in alike if is_weekend(check.day) != is_weekend(alike[-1].day)]
    return [
        check for check in peers if 2 * sum(each is check or agree(each.day, check.day) for each in peers) <= len(peers)
    ]


def _with_daily_ids(failed: Sequence[DayCheck], judge: Judge) -> list[DayCheck]:
    """Pick the days that failed only because ids are replaced every day. No two agree, but two show it of a third."""
    days = [check for check in failed if "unseen" in _causes(check) and _causes(check) <= {"unseen", "drift"}]
    is_shown = len(days) > 2 and days[-1] is failed[-1]
    return days if is_shown and judge(days[-1].day, [tuple(check.day for check in days[:-1])]).passed else []


def _risen_days(failed: Sequence[DayCheck], today: DayCheck, limits: CheckConfig) -> Days:
    """Pick the days that failed on their labels, at a rate from which lost clicks could lead to today's."""
    least, most = limits.max_rate_jump or inf, limits.max_positive_rate_ratio or inf
    rate = today.totals.rate
    return tuple(each.day for each in failed if _needs_approval(each) and least * rate < each.totals.rate < most * rate)


def _needs_approval(check: DayCheck) -> bool:
    return bool(_causes(check) & NEED_APPROVAL)


def _causes(check: DayCheck) -> set[str]:
    return {finding.check for finding in check.findings if not finding.passed}


class Refusal(Record):
    """Why a day's rows are not learnt. It stands while they stay as they are."""

    data_id: str
    reason: str
    limits_id: str | None = None
    """Where a check refused them: a fingerprint of its settings."""
    baseline: Days = ()
    """The days that the check compared them with."""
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
    slow: dict[int, "Rulings"] = {}  # noqa: RUF012
    """Those on the labels of slow tasks, by their delay in days."""

    def refusal_of(self, day: date) -> Refusal | None:
        """Find why a day's rows, or else some of its slow labels, are not learnt."""
        return next((each.refused[day] for each in (self, *self.slow.values()) if day in each.refused), None)

    def refusing(self, refused: dict[date, Refusal]) -> "Rulings":
        good = {day: data_id for day, data_id in self.good.items() if day not in refused}
        return Rulings(normal=self.normal.without(refused), good=good, refused=self.refused | refused)
