"""What check stores about a day."""

from datetime import date

from daybreak.record import Record
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_if_whole


class CheckFinding(Record):
    check: str
    passed: bool
    reason: str


def finding(check: str, passed: bool, facts: str, key: str, limit: float) -> CheckFinding:
    """Make a check's finding. A failure also names the setting that it broke."""
    return CheckFinding(
        check=check, passed=passed, reason=f"{facts}." if passed else f"{facts} (check.{key} is {limit:g})."
    )


class Totals(Record):
    """What is compared of a day without reading its rows."""

    day: date
    rows: int
    positives: int
    duplicate_share: float
    burst_rows: float = 1.0
    """How many rows arrive together, as when a few users make the whole day."""


class DayCheck(Manifest):
    format_version: int = 2
    day: date
    passed: bool
    """The verdict on the data, whether or not a person has overridden it."""
    findings: list[CheckFinding]
    baseline: list[date]
    """The days that this one was compared with."""
    inputs_id: str = ""
    """A fingerprint of all that the verdict rests on."""
    totals: Totals

    @property
    def reasons(self) -> list[str]:
        return [finding.reason for finding in self.findings if not finding.passed]


def recorded_check(work: Location, day: date) -> DayCheck | None:
    """Read the day's latest verdict, or None where it has never been checked."""
    return read_if_whole(check_location(work, day), DayCheck)


def check_location(work: Location, day: date) -> Location:
    return work / f"checks/{day}.json"
