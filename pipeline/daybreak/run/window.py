"""The check stage: convert and check each day that a run looks at, and leave out the bad ones."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, timedelta

from daybreak.checks.day import Checker
from daybreak.checks.findings import DayCheck
from daybreak.checks.normal import Days, LastingChange, Normal, Refusal, Rulings, follow
from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.evaluation.gate import GateFinding
from daybreak.ingest.convert import Converter
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.files import find_files, pattern_for
from daybreak.ingest.manifest import CleanDay, DayReference, SlowDay
from daybreak.record import Record
from daybreak.registry.pointer import Event, Pointer
from daybreak.storage.location import AccessError, DamagedError

REFUSALS_KEPT = timedelta(days=30)
"""For so long after their days have left the window, in case it is widened."""
SLOW_NOTES = 3
"""The newest so many are shown, as a stream that has stopped earns one for every day."""


class Window(Record):
    """The days that a run may learn from."""

    days: list[DayReference]
    """The usable ones, oldest first. The run's own is the last, whatever its verdict."""
    check: DayCheck
    """Of the run's own day."""
    notes: list[str]
    changes: list[LastingChange] = []  # noqa: RUF012 - pydantic copies it
    rulings: Rulings = Rulings()
    slow: list[SlowDay] = []  # noqa: RUF012
    """The slow tasks' labels that are mature and sound."""

    @property
    def is_usable(self) -> bool:
        """Tell whether the run's own day has passed, has been accepted, or is part of a change that has lasted."""
        return self.check.passed or self.check.day in self.rulings.good

    @property
    def doubts(self) -> list[GateFinding]:
        """List the changes for which a model that learns these days is held."""
        asked = (change for change in self.changes if change.needs_approval)
        return [GateFinding(test="lasting_change", decision="held", reason=change.describe()) for change in asked]


def check_window(
    converter: Converter,
    checker: Checker,
    earlier: Sequence[date],
    today: CleanDay,
    pointer: Pointer,
    before: Rulings | None = None,
) -> tuple[Window, list[CleanDay]]:
    """Check the window's days in order, going on from the champion's rulings. Returns the window and its days."""
    before = before or Rulings()
    window, days = _Days(converter, checker, pointer, before).window(earlier, today)
    for delay in sorted(set(checker.logs.delays.values()) - {0}):
        rulings = before.slow.get(delay, Rulings())
        slow = _Days(converter.after(delay), replace(checker, delay=delay), pointer, rulings)
        window = slow.with_slow_labels(window, days)
    return window, days


class _Days:
    """Converts days as they are asked for, and collects what is decided about them."""

    def __init__(self, converter: Converter, checker: Checker, pointer: Pointer, before: Rulings) -> None:
        self._converter, self._checker, self._pointer, self._before = converter, checker, pointer, before
        self._found: dict[date, CleanDay | None] = {}
        self._refused: dict[date, Refusal] = {}
        self._notes: dict[date, str] = {}
        self._absent: set[date] = set()
        self._limits_id: str | None = None

    def window(self, earlier: Sequence[date], today: CleanDay) -> tuple[Window, list[CleanDay]]:
        before, checker = self._before, self._checker
        self._found[today.day], self._limits_id = today, checker.limits_id(today)
        present = [clean for day in earlier if (clean := self._open(day))]
        ruled_until = max(before.good, default=date.min)
        good, normal = self._uphold([clean for clean in present if clean.day <= ruled_until])
        unruled = [day for day in self._before_window(earlier, today.day, ruled_until) if self._open(day)]
        newer = [*unruled, *(clean.day for clean in present if clean.day > ruled_until), today.day]
        course = follow(normal, newer, self._pointer.accepted_days, self._judge, self._agree, checker.limits)
        good |= course.good
        for clean in present:
            if clean.day in course.checks and clean.day not in good:
                self._refuse(clean, course.checks[clean.day])
        days = [*(clean for clean in present if clean.day in good), today]
        oldest = min([*earlier, today.day]) - REFUSALS_KEPT
        unseen = {day: each for day, each in before.refused.items() if day >= oldest and day not in good}
        rulings = Rulings(
            normal=course.normal,
            good={clean.day: clean.manifest.data_id for clean in days if clean.day in good},
            refused=unseen | self._refused,
        )
        self._notes |= {day: describe_refusal(day, refusal) for day, refusal in self._refused.items()}
        notes = [self._notes[day] for day in earlier if day in self._notes]
        notes += [f"No logs for {day_ranges(absent)}."] if (absent := sorted(self._absent & {*earlier})) else []
        check = course.checks[today.day]
        if today.day not in good and check.baseline and {*check.baseline} <= course.checks.keys() - good:
            notes.append(
                f"{today.day} is back at the old rate of positives, after a rise on {day_ranges(check.baseline)}. "
                "Lost clicks would look the same, so it is learnt only once a later day passes."
            )
        window = Window(
            days=[clean.reference(checker.work) for clean in days],
            check=check,
            notes=[*notes, *(change.describe() for change in course.changes)],
            changes=course.changes,
            rulings=rulings,
        )
        return window, days

    def with_slow_labels(self, window: Window, days: Sequence[CleanDay]) -> Window:
        """Add to a window the labels with the checker's delay. They have a normal of their own, and stop no day.

        Which are mature follows from the run's day and not from the clock, so a backfill learns what a daily run did.
        """
        delay, tasks = self._checker.delay, self._checker.tasks
        due = {each.day: each for each in days if (days[-1].day - each.day).days >= delay}
        found = [late for day, each in due.items() if (late := self._open(day)) and late.digests >= each.digests]
        notes = [self._notes[day] for day in due if day in self._notes]
        notes += [f"The logs of {day_ranges(sorted(self._absent))} have expired too soon."] if self._absent else []
        rulings, changes = self._before, []
        if found:
            own, _ = self.window([each.day for each in found[:-1]], found[-1])
            failure = f"{own.check.day} is left out, as it failed its check: {''.join(own.check.reasons[:1])}"
            rulings, changes, notes = own.rulings, own.changes, [*notes, *own.notes, *[failure] * (not own.is_usable)]
        good = [each.reference(self._checker.work) for each in found if each.day in rulings.good]
        return window.model_copy(
            update={
                "slow": [*window.slow, *(SlowDay(**dict(each), tasks=tasks) for each in good)],
                "notes": [*window.notes, *(about_slow(tasks, note) for note in notes[-SLOW_NOTES:])],
                "changes": [*window.changes, *changes],
                "rulings": window.rulings.model_copy(update={"slow": window.rulings.slow | {delay: rulings}}),
            }
        )

    def _before_window(self, earlier: Sequence[date], today: date, ruled_until: date) -> list[date]:
        """List the days since the champion's that a short window lacks to see a change last. They are only checked.

        Twice `lasting_days` leaves room for faulty and absent days among those that agree.
        """
        recent = (today - timedelta(back) for back in range(2 * self._checker.limits.lasting_days, 0, -1))
        return [day for day in recent if self._before.good and ruled_until < day < min(earlier, default=today)]

    def _uphold(self, days: Sequence[CleanDay]) -> tuple[set[date], Normal]:
        """Rule on the days up to the champion's. Its rulings stand, except where the logs have come late or changed."""
        before, size = self._before, self._checker.limits.baseline_days
        good, normal, has_news = list[date](), before.normal, False
        for clean in days:
            day, data_id, refusal = clean.day, clean.manifest.data_id, before.refused.get(clean.day)
            if day in before.good and before.good[day] in (None, data_id):
                good.append(day)
            elif refusal and self._stands(day, refusal, data_id) and not has_news:
                self._refused[day] = refusal
            else:
                # Days from before the baseline that it failed against may be from before a change, and are no excuse.
                since = min(refusal.baseline, default=date.min) if refusal else date.min
                usual = tuple(each for each in good[-size:] if each >= since)
                # A single day is too lenient a baseline to rule on an old one, when the later days are there too.
                baselines = [usual] * (len(usual) > 1) + [normal.without([day]).days]
                if (check := self._judge(day, baselines)).passed or day in self._pointer.accepted_days:
                    good.append(day)
                    has_news = True
                    is_recent = check.passed and day > max(normal.former, default=date.min)
                    normal = normal.joined_by(day, size) if is_recent else normal
                else:
                    self._refuse(clean, check)
        normal = normal.without(self._refused)
        is_gone = not any(map(self._open, (*normal.days, *normal.former)))  # as when a person has excluded them all
        return set(good), Normal(days=tuple(good[-size:])) if is_gone else normal

    def _stands(self, day: date, refusal: Refusal, data_id: str) -> bool:
        inclusion = self._pointer.inclusions.get(day)
        is_overruled = inclusion and inclusion.id != refusal.despite
        return refusal.data_id == data_id and refusal.limits_id in (None, self._limits_id) and not is_overruled

    def _refuse(self, clean: CleanDay, check: DayCheck) -> None:
        reason = check.reasons[0].partition("\n")[0]  # without examples of rows, as it goes into many records
        self._refused[clean.day] = Refusal(
            data_id=clean.manifest.data_id, reason=reason, limits_id=self._limits_id, baseline=tuple(check.baseline)
        )

    def _judge(self, day: date, baselines: Sequence[Days]) -> DayCheck:
        opened = [[clean for each in baseline if (clean := self._open(each))] for baseline in baselines]
        return self._checker.check(self._clean(day), opened)

    def _agree(self, day: date, other: date) -> bool:
        return self._checker.agree(self._clean(day), self._clean(other))

    def _clean(self, day: date) -> CleanDay:
        clean = self._found[day]
        assert clean
        return clean

    def _open(self, day: date) -> CleanDay | None:
        """Convert a day, or find it converted. None where its logs are absent, faulty, excluded or spoilt a model."""
        if day not in self._found:
            self._found[day] = None
            try:
                clean = self._converter.convert(day, strict=False)
            except DamagedError:
                raise
            except AccessError as error:
                if not (exclusion := self._pointer.exclusions.get(day)) or exclusion.is_by_gate:
                    raise AccessError(
                        f"{error} To go on without {day}: `daybreak exclude CONFIG --day {day}`."
                    ) from None
                self._notes[day] = describe_exclusion(day, exclusion)
            except PermanentError as error:
                if type(error) is NoRowsError:
                    self._absent.add(day)
                else:
                    self._notes[day] = f"{day} is passed over: {error}"
            else:
                refusal, data_id = self._before.refused.get(day), clean.manifest.data_id
                if exclusion := self._pointer.exclusion_of(day, data_id):
                    self._notes[day] = describe_exclusion(day, exclusion)
                elif refusal and not refusal.limits_id and self._stands(day, refusal, data_id):
                    self._refused[day], self._notes[day] = refusal, describe_refusal(day, refusal)
                else:
                    self._found[day] = clean
        return self._found[day]


def days_with_logs(
    logs: LogsConfig, today: CleanDay, after: date, before: date, excluded: Collection[date]
) -> list[date]:
    """List the days between these two that have logs, without converting any."""

    def has_logs(day: date) -> bool:
        if logs.source.is_daily:
            return bool(find_files(pattern_for(logs.source.path, day), logs.folder))
        return day.isoformat() in today.conversion.days

    between = (after + timedelta(offset) for offset in range(1, (before - after).days))
    return [day for day in between if day not in excluded and has_logs(day)]


def describe_exclusion(day: date, event: Event) -> str:
    how = "a rollback by " if event.action == "rollback" else "the " if event.is_by_gate else ""
    why = f" ({event.reason.rstrip('.')})" if event.reason else ""
    return f"{day} was excluded by {how}{event.by}{why}. `daybreak exclude CONFIG --day {day} --undo` takes it back."


def describe_refusal(day: date, refusal: Refusal) -> str:
    if refusal.limits_id:
        return f"{day} is left out, as it failed its check: {refusal.reason}"
    return f"{day} is left out. {refusal.reason} `daybreak exclude CONFIG --day {day} --undo` takes it back."


def about_slow(tasks: Sequence[str], note: str) -> str:
    return f"For {', '.join(tasks)} alone: {note}"


def describe_lost(days: Sequence[date], run_day: date, window_days: int) -> str:
    """Say that days are too old for the window of this day's run, and how wide a window would reach them."""
    return (
        f"No run will learn {day_ranges(days)}, from before the window of train.window_days. To take that in: "
        f"`daybreak run CONFIG --day {run_day} --set train.window_days={window_days}`."
    )


def day_ranges(days: Sequence[date]) -> str:
    runs: list[list[date]] = []
    for day in days:
        if runs and (day - runs[-1][-1]).days == 1:
            runs[-1].append(day)
        else:
            runs.append([day])
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
