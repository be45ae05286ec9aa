"""Whether all is well, and if not what to do. `daybreak status`, the pages and Airflow's metrics all ask here."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Literal, NamedTuple, Self, get_args

from daybreak.checks.findings import recorded_check
from daybreak.config.root import Config
from daybreak.errors import PermanentError
from daybreak.evaluation.metrics import Metrics
from daybreak.evaluation.second_look import Look
from daybreak.record import Record
from daybreak.registry.decisions import why_void
from daybreak.registry.fates import Fate, FateName, describe, fates
from daybreak.registry.pointer import Event, Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import DAY_PATTERN, Outcome, Version, day_of_run
from daybreak.run.attempts import attempted_days, last_attempt, run_again
from daybreak.run.leases import Lease, read_leases
from daybreak.run.publications import last_publication
from daybreak.storage.location import Location
from daybreak.storage.manifests import read_if_whole

RECENT_DAYS = 14
FAILED_CHECKS = "reports"
Health = Literal["ok", "attention", "failing"]
_WITHOUT_A_RESULT = ("absent", "running", "dry_run")


class DayStatus(Record):
    day: date
    status: FateName | Literal["bad_data", "accepted", "excluded", "failed", "running", "absent"]
    reason: str
    remedy: str | None = None
    version: str | None = None


class Problem(Record):
    health: Health
    reason: str
    remedy: str


class NextDay(Record):
    """How a champion did on all of a day that it had not seen."""

    day: date
    version: str
    metrics: Metrics
    tasks: dict[str, Metrics] = {}  # noqa: RUF012 - pydantic copies it


class ModelStatus(Record):
    name: str
    health: Health
    problems: list[Problem]
    """The worst first."""
    champion: str | None
    champion_age_days: int | None
    """Behind the last complete day. A fixed data set has no age."""
    metrics: Metrics | None
    """The champion's, on its holdout."""
    tasks: dict[str, Metrics] = {}  # noqa: RUF012
    last_run: DayStatus | None
    waiting: str | None
    """The held version about which a person must decide."""
    days: list[DayStatus]
    next_day: list[NextDay]


class Tab(Record):
    """Says that a page is shown in Airflow, where it has links, and forms for what the user may do."""

    can_roll_back: bool = False
    can_decide: bool = False


class Expectations(NamedTuple):
    """What a config adds to the records: when models are due, where they go, and how commands name it."""

    config_uri: str = "CONFIG"
    last_complete_day: date | None = None
    max_age_days: int = 0
    publish_targets: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: Config, now: datetime) -> Self:
        due = None if config.source.is_fixed else config.logs.last_complete_day(now)
        return cls(config.uri, due, config.airflow.max_champion_age_days, config.publish.targets)

    def spelt_out(self, text: str) -> str:
        """Put the config's address into the commands of a stored message."""
        return re.sub(r"(daybreak \w+ )CONFIG\b", lambda found: found[1] + shlex.quote(self.config_uri), text)


@dataclass(frozen=True)
class Records:
    """Reads what the registry and the workdir know of each day."""

    registry: Registry
    work: Location
    expected: Expectations

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(Registry(config.registry_location), config.work_location, Expectations.of(config, datetime.now(UTC)))

    @cached_property
    def pointer(self) -> Pointer:
        return self.registry.pointer()

    def known_days(self) -> list[date]:
        """List the days that a run has taken up. One that was tried before it had ended does not count."""
        last = self.expected.last_complete_day or date.max
        tried = {day for day in self._attempted | self._leases.keys() if day <= last}
        return sorted({*map(day_of_run, self._versions), *self._checked, *tried})

    def outcomes(self, days: Iterable[date]) -> list[Outcome]:
        wanted = set(days)
        return self.registry.outcomes_of([name for name in self._versions if day_of_run(name) in wanted])

    def status(self) -> ModelStatus:
        pointer, due = self.pointer, self.expected.last_complete_day
        champion, recent = self.registry.champion(pointer), recent_days(self.known_days(), due)
        outcomes = self.outcomes(recent)
        days, age = self.days(recent, outcomes), (due - champion.day).days if due and champion else None
        problems = [*find_problems(days, pointer, age, self.expected), *self._unpublished()]
        problems.sort(key=lambda each: each.health != "failing")
        last, held = _last_run(days), _held(days)
        return ModelStatus(
            name=self.work.name,
            health=problems[0].health if problems else "ok",
            problems=problems,
            champion=pointer.champion,
            champion_age_days=age and max(age, 0),
            metrics=champion.evaluation.candidate if champion else None,
            tasks=champion.evaluation.candidate_by_task if champion else {},
            last_run=last,
            waiting=held.version if held else None,
            days=days,
            next_day=[
                NextDay(
                    day=look.day, version=look.version, metrics=look.found.candidate, tasks=look.found.candidate_by_task
                )
                for look in sorted(next_day_looks(outcomes).values(), key=lambda look: look.day)
            ],
        )

    def fates(self, outcomes: Sequence[Outcome]) -> dict[str, Fate]:
        """Say what is true now of each of these versions. One that can no longer be approved waits for nobody."""
        registry, pointer = self.registry, self.pointer
        found = fates(outcomes, pointer)
        for outcome in outcomes:
            if found[name := outcome.version].status in ("held", "expired"):
                with suppress(PermanentError):  # one damaged record must not hide the other versions
                    if void := why_void(registry, pointer, registry.version(name), outcome, pointer.champion):
                        found[name] = Fate("overtaken", void, "Not promoted: it is out of date")
        return found

    def days(self, days: Iterable[date], outcomes: Sequence[Outcome]) -> list[DayStatus]:
        """Say what is true now of each of these days, whose outcomes are given."""
        by_day = dict[date, list[DayStatus]]()
        for name, fate in self.fates(outcomes).items():
            found = DayStatus(day=day_of_run(name), status=fate.status, reason=fate.reason, version=name)
            by_day.setdefault(found.day, []).append(found)
        statuses = (self._day(day, by_day.get(day, [])) for day in days)
        return [each.model_copy(update={"reason": self.expected.spelt_out(each.reason)}) for each in statuses]

    def _unpublished(self) -> Iterator[Problem]:
        """Find the targets whose last publishing failed, or was not that of this champion."""
        champion, config = self.pointer.champion, shlex.quote(self.expected.config_uri)
        for target in self.expected.publish_targets:
            if (last := last_publication(self.work, target)).error:
                reason = f"publish.{target} is not up to date. {last.error}"
                remedy = f"Correct that, and run `daybreak publish {config}`. The next run also tries again."
                yield Problem(health="attention", reason=reason, remedy=remedy)
            elif last.champion != champion:
                reason = f"publish.{target} is not known to have the champion, {champion}."
                yield Problem(health="attention", reason=reason, remedy=f"Run `daybreak publish {config}`.")

    def _day(self, day: date, versions: Sequence[DayStatus]) -> DayStatus:
        model = self._leading(day, versions)
        if model and model.status in ("promoted", "rolled_back"):
            return model
        if (exclusion := self._exclusions.get(day)) and not exclusion.is_by_gate:
            return DayStatus(day=day, status="excluded", reason=describe(exclusion, "excluded the day"))
        if model and model.status == "held":
            return model
        unfinished = self._unfinished(day)
        return (
            (unfinished if unfinished and (unfinished.status != "skipped" or not model) else None)
            or self._failed_check(day, has_model=bool(model))
            or model
            or DayStatus(day=day, status="absent", reason="No run has given a result.")
        )

    def _leading(self, day: date, versions: Sequence[DayStatus]) -> DayStatus | None:
        """Pick the version that speaks for a day: a newest one that is held, one that was promoted, or the newest."""
        if len(versions) < 2:
            return next(iter(versions), None)
        by_name = {each.version: each for each in versions}
        newest = by_name[self.registry.newest_of(day).version]
        promoted = [by_name[name] for name in self.pointer.succession if name in by_name]
        return promoted[-1] if promoted and newest.status != "held" else newest

    def _unfinished(self, day: date) -> DayStatus | None:
        leases, config = self._leases.get(day, []), self.expected.config_uri
        if any(lease.is_live() for lease in leases):
            return DayStatus(day=day, status="running", reason="A stage is running.")
        if day in self._attempted and (attempt := last_attempt(self.work, day)):
            if attempt.status == "skipped":
                return DayStatus(day=day, status="skipped", reason=attempt.reason)
            reason = f"It stopped in `{attempt.stage}`: {attempt.reason}"
            return DayStatus(day=day, status="failed", reason=reason, remedy=attempt.remedy(config))
        if leases and not any(day_of_run(name) == day for name in self._versions):
            remedy = f"It is safe to run again: `daybreak run {shlex.quote(config)} --day {day}`."
            return DayStatus(day=day, status="failed", reason="A run was killed.", remedy=remedy)
        return None

    def _failed_check(self, day: date, has_model: bool) -> DayStatus | None:
        """Say what has become of a day that once failed its check."""
        if day not in self._checked or not (check := recorded_check(self.work, day)):
            return None
        config, pointer = self.expected.config_uri, self.pointer
        if not check.passed and day not in pointer.accepted_days and not self._is_learnt(day):
            remedy = bad_data_remedy(config, day)
            return DayStatus(day=day, status="bad_data", reason=" ".join(check.reasons), remedy=remedy)
        if has_model:
            return None
        if check.passed:
            return DayStatus(day=day, status="accepted", reason="Its logs have since passed the check.")
        if self._is_learnt(day):
            return DayStatus(day=day, status="accepted", reason="It failed its check, and a later run has learnt it.")
        remedy = f"The next run learns it. To learn it now, {run_again(config, day, 'check')}."
        reason = describe(pointer.inclusions[day], "accepted the day")
        return DayStatus(day=day, status="accepted", reason=reason, remedy=remedy)

    def _is_learnt(self, day: date) -> bool:
        """Tell whether the first champion since has taken a day in after all."""
        later = next((name for name in self.pointer.succession if day_of_run(name) > day), None)
        version = read_if_whole(self.registry.folder(later) / "version.json", Version) if later else None
        return bool(version and day in version.rulings_or_lineage.good)

    @cached_property
    def _versions(self) -> list[str]:
        return self.registry.names()

    @cached_property
    def _exclusions(self) -> dict[date, Event]:
        return self.pointer.exclusions

    @cached_property
    def _attempted(self) -> set[date]:
        return attempted_days(self.work)

    @cached_property
    def _checked(self) -> set[date]:
        return {day_of_run(entry.location.name) for entry in (self.work / FAILED_CHECKS).glob(f"{DAY_PATTERN}.html")}

    @cached_property
    def _leases(self) -> dict[date, list[Lease]]:
        by_day = dict[date, list[Lease]]()
        for lease in read_leases(self.work).values():
            if lease.day > date.min:
                by_day.setdefault(lease.day, []).append(lease)
        return by_day


def recent_days(known: Sequence[date], due: date | None) -> list[date]:
    """List the days to show: those up to the newest run's, and up to the last complete one, back to the first run's."""
    if due is None:
        return list(known[-RECENT_DAYS:])
    days = {end - timedelta(back) for end in (*known[-1:], due) for back in range(RECENT_DAYS)}
    return sorted(day for day in days if day >= min([*known, due]))


def find_problems(
    days: Sequence[DayStatus], pointer: Pointer, age_days: int | None, expected: Expectations
) -> Iterator[Problem]:
    """Judge the health. It is failing where no fresh model comes by itself, and needs attention where none may."""
    config, due, last = shlex.quote(expected.config_uri), expected.last_complete_day, _last_run(days)
    start = f"See that the DAG is switched on in Airflow, or run `daybreak run {config}`."
    if held := _held(days):
        remedy = (
            "Answer under Required Actions in Airflow, or run "
            f"`daybreak approve {config} --version {held.version} --champion {pointer.champion or 'none'}` "
            f"or `daybreak decline {config} --version {held.version}`."
        )
        yield Problem(health="attention", reason=f"The model of {held.day} is held. {held.reason}", remedy=remedy)
    if last and last.remedy and last.status == "failed":
        yield Problem(
            health="failing", reason=f"The run of {last.day} gave no result. {last.reason}", remedy=last.remedy
        )
    if last and last.remedy and last.status == "bad_data":
        yield Problem(health="attention", reason=f"{last.day} failed its check. {last.reason}", remedy=last.remedy)
    if last and last.status == "rejected":
        remedy = f"The next run tries again. Its report says more: `daybreak report {config} --day {last.day}`."
        yield Problem(health="attention", reason=f"The model of {last.day} was rejected. {last.reason}", remedy=remedy)
    if last and last.status == "expired":
        remedy = f"To take it, run `daybreak approve {config} --version {last.version} --champion "
        remedy += f"{pointer.champion or 'none'}`, or clear `held` in Airflow to be asked again."
        yield Problem(health="attention", reason=f"The model of {last.day} was held. {last.reason}", remedy=remedy)
    if pointer.pin:
        remedy = f"No model is promoted until you unpin it, in Airflow or with `daybreak unpin {config}`."
        yield Problem(health="attention", reason=describe(pointer.pin, "pinned the champion"), remedy=remedy)
    # The last complete day's run may be about to start. That of the day before is a whole day late.
    is_idle = len(days) > 1 and due and all(each.status in ("absent", "dry_run") for each in days[-2:])
    is_old = age_days is not None and age_days > expected.max_age_days
    if is_idle and last and not is_old:
        yield Problem(health="attention", reason=f"No day after {last.day} has been run.", remedy=start)
    next_step = "Deal with what stops the runs." if last and not is_idle else start
    if pointer.champion is None:
        yield Problem(health="failing" if last else "attention", reason="There is no champion yet.", remedy=next_step)
    elif is_old:
        reason = f"The champion is {age_days} days behind {due}, and the limit is {expected.max_age_days}."
        yield Problem(health="failing", reason=reason, remedy=next_step)


def severity(health: Health) -> int:
    """Give 0 for ok, 1 for attention and 2 for failing, as monitors count."""
    return get_args(Health).index(health)


def bad_data_remedy(config_uri: str, day: date) -> str:
    return (
        f"If the logs are wrong, correct them, and then {run_again(config_uri, day, 'convert')}. "
        f"If they are right, `daybreak exclude {shlex.quote(config_uri)} --day {day} --undo` accepts them."
    )


def next_day_looks(outcomes: Sequence[Outcome]) -> dict[str, Look]:
    """Find for each version how it did on the first day after its own that a later run scored.

    Where that is the same day for several, as after a backfill, the newest speaks for it.
    """
    looks = sorted((look for outcome in outcomes for look in outcome.looks), key=lambda look: look.day, reverse=True)
    firsts = {look.version: look for look in looks if look.day > day_of_run(look.version)}
    by_day = {look.day: look for _, look in sorted(firsts.items())}
    return {look.version: look for look in by_day.values()}


def _last_run(days: Sequence[DayStatus]) -> DayStatus | None:
    return next((each for each in reversed(days) if each.status not in _WITHOUT_A_RESULT), None)


def _held(days: Sequence[DayStatus]) -> DayStatus | None:
    """Find the model that awaits a person. A later day's model, whatever its fate, has made it out of date."""
    newest = next((each for each in reversed(days) if each.version and each.status != "dry_run"), None)
    return newest if newest and newest.status == "held" else None
