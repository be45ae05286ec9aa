"""The pages of a model's health and history, of a day and of a version. Each leads with what is true now."""

import re
from datetime import date
from html import escape
from typing import TYPE_CHECKING

from daybreak.errors import PermanentError
from daybreak.registry.decisions import rollback_choices
from daybreak.registry.store import Registry
from daybreak.registry.versions import RunRows
from daybreak.reports.pages import render
from daybreak.run.status import FAILED_CHECKS, DayStatus, Expectations, Records, Tab, next_day_looks
from daybreak.storage.artifacts import sha256
from daybreak.storage.location import Location

if TYPE_CHECKING:
    from daybreak.ingest.manifest import CleanDay
    from daybreak.run.window import Window

_HEADLINES = {
    "accepted": "Accepted after all",
    "excluded": "Excluded by a person",
    "failed": "Failed",
    "running": "Running",
    "skipped": "Skipped",
    "absent": "No run",
}


def store_failed_check(work: Location, clean: "CleanDay", window: "Window", remedy: str) -> Location:
    """Write the page of a day that failed its check. It is kept in the workdir: bad data leaves the registry alone."""
    location, data, check = _failed_check_location(work, clean.day), clean.manifest, window.check
    values = {"name": work.name, "day": clean.day, "status": "bad_data", "check": check, "notes": window.notes}
    page = render(
        "data.html", **values, reasons=check.reasons, remedy=remedy, data=data, rows=RunRows(**dict(data.rows))
    )
    if not location.exists() or location.read() != page:
        location.write(page)
    return location


def stored_page(
    registry: Registry,
    work: Location,
    day: date | None,
    version: str | None,
    expected: Expectations = Expectations(),  # noqa: B008 - it is immutable
    tab: Tab | None = None,
) -> bytes:
    """Make the page of a version or of a day: what is true of it now, and below that the report of its run."""
    records = Records(registry, work, expected)
    if day is None:
        return _version_page(records, registry.find(version).version, tab)
    [found] = records.days([day], records.outcomes([day]))
    if found.version:
        return _version_page(records, found.version, tab)
    if found.status == "absent" and not tab:
        raise PermanentError(f"{day} has no version. Run that day first, or name one with --version.")
    check, stored = _failed_check_location(work, day), None
    if found.status == "excluded" and registry.names(str(day)):
        stored = _report(records, registry.newest_of(day).version)
    elif found.status in ("bad_data", "accepted", "excluded") and check.exists():
        stored = check.read()
    return _framed(records, found, _HEADLINES.get(found.status), stored, tab)


def history_page(
    registry: Registry,
    work: Location,
    expected: Expectations = Expectations(),  # noqa: B008 - it is immutable
    tab: Tab | None = None,
) -> bytes:
    """Make the page that opens with the model's health, and goes on with every run and decision."""
    records = Records(registry, work, expected)
    if not (known := records.known_days()) and not tab:
        raise PermanentError(f"{registry.root} has no versions yet. `daybreak run` makes one.")
    pointer, outcomes = records.pointer, records.outcomes(known)
    runs = [
        dict(outcome) | {"status": fate.status, "reason": expected.spelt_out(fate.reason)}
        for outcome, fate in zip(outcomes, records.fates(outcomes).values(), strict=True)
    ]
    runs += [dict(each) for each in records.days(known, outcomes) if not each.version]
    return render(
        "history.html",
        now=records.status(),
        pointer=pointer,
        runs=runs,
        next_day=next_day_looks(outcomes),
        tab=tab,
        choices=rollback_choices(registry, pointer) if tab and tab.can_roll_back else {},
    )


def _version_page(records: Records, version: str, tab: Tab | None) -> bytes:
    outcome = records.registry.outcome(version)
    fate = records.fates([outcome])[version]
    found = DayStatus(day=outcome.day, status=fate.status, reason=fate.reason, version=version)
    return _framed(records, found, fate.headline, _report(records, version), tab)


def _report(records: Records, version: str) -> bytes:
    page = records.registry.report(records.registry.outcome(version), records.pointer)
    if page.name != f"{sha256(page)}.html":
        raise PermanentError(f"{page} is missing or damaged: its SHA-256 is not its name. Restore it from a copy.")
    return page.read()


def _framed(records: Records, now: DayStatus, headline: str | None, stored: bytes | None, tab: Tab | None) -> bytes:
    """Put the news above a stored report, which gets today's style. With no news, a file is the report itself."""
    expected = records.expected._replace(config_uri=escape(records.expected.config_uri))
    report = expected.spelt_out(stored.decode()) if stored else ""
    if stored and not headline and not tab:
        return report.encode()
    body = re.sub(r"(?s)^.*?<body>|</body>.*", "", report)
    return render("day.html", name=records.work.name, now=now, headline=headline, report=body, tab=tab)


def _failed_check_location(work: Location, day: date) -> Location:
    return work / f"{FAILED_CHECKS}/{day}.html"
