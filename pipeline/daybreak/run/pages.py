"""The pages that belong to no one candidate: that of a failed check, and the history. Also finds a run's page."""

from collections.abc import Sequence
from datetime import date

from daybreak.checks.day import recorded_check
from daybreak.checks.findings import DayCheck
from daybreak.errors import PermanentError
from daybreak.evaluation.second_look import Look
from daybreak.ingest.manifest import CleanDay
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import DAY_PATTERN, Outcome, RunRows, Version, day_of_run
from daybreak.reports.pages import render
from daybreak.run.window import Window
from daybreak.storage.artifacts import sha256
from daybreak.storage.location import Location
from daybreak.storage.manifests import read_if_whole

FAILED_CHECKS = "reports"


def store_failed_check(work: Location, clean: CleanDay, window: Window, remedy: str) -> Location:
    """Write the page of a day that failed its check. It is kept in the workdir: bad data leaves the registry alone."""
    location, data, check = _failed_check_location(work, clean.day), clean.manifest, window.check
    values = {"name": work.name, "day": clean.day, "status": "bad_data", "check": check, "notes": window.notes}
    page = render("data.html", **values, reasons=[*check.reasons, remedy], data=data, rows=RunRows(**dict(data.rows)))
    if not location.exists() or location.read() != page:
        location.write(page)
    return location


def stored_page(registry: Registry, work: Location, day: date | None, version: str | None) -> bytes:
    """Read the page of a version; or of a day's failed check, or else of its newest version."""
    pointer = registry.pointer()
    if day and _failed_check(work, day, pointer) and not _is_learnt(registry, pointer, day):
        return _failed_check_location(work, day).read()
    found = registry.newest_of(day) if day else registry.find(version)
    page = registry.report(registry.outcome(found.version), pointer)
    if page.name != f"{sha256(page)}.html":
        raise PermanentError(f"{page} is missing or damaged: its SHA-256 is not its name. Restore it from a copy.")
    return page.read()


def history_page(registry: Registry, work: Location) -> bytes:
    pointer, outcomes = registry.pointer(), registry.outcomes()
    pages = (work / FAILED_CHECKS).glob(f"{DAY_PATTERN}.html")
    days = sorted(day_of_run(entry.location.name) for entry in pages)
    checks = (check for day in days if (check := _failed_check(work, day, pointer)))
    failed = [check for check in checks if not _is_learnt(registry, pointer, check.day)]
    if not outcomes and not failed:
        raise PermanentError(f"{registry.root} has no versions yet. `daybreak run` makes one.")
    statuses = pointer.shown_statuses()
    runs = [dict(outcome) | {"status": statuses.get(outcome.version, outcome.status)} for outcome in outcomes]
    runs += [{"day": check.day, "status": "bad_data", "reasons": check.reasons} for check in failed]
    return render("history.html", name=work.name, pointer=pointer, runs=runs, next_day=next_day_looks(outcomes))


def next_day_looks(outcomes: Sequence[Outcome]) -> dict[str, Look]:
    """Find for each version how it did on the first day after its own that a later run scored."""
    looks = sorted((look for outcome in outcomes for look in outcome.looks), key=lambda look: look.day, reverse=True)
    return {look.version: look for look in looks if look.day > day_of_run(look.version)}


def _is_learnt(registry: Registry, pointer: Pointer, day: date) -> bool:
    """Tell whether the first champion since has taken a day in after all, as part of a change that lasted."""
    later = next((name for name in pointer.succession if day_of_run(name) > day), None)
    version = read_if_whole(registry.folder(later) / "version.json", Version) if later else None
    return bool(version and day in version.rulings_or_lineage.good)


def _failed_check(work: Location, day: date, pointer: Pointer) -> DayCheck | None:
    """Find a day's failed check, unless the logs have been corrected since, or a person has accepted them."""
    check = recorded_check(work, day) if _failed_check_location(work, day).exists() else None
    return check if check and not check.passed and day not in pointer.accepted_days else None


def _failed_check_location(work: Location, day: date) -> Location:
    return work / f"{FAILED_CHECKS}/{day}.html"
