"""What check stores about a day."""

from datetime import date

from daybreak.record import Record
from daybreak.storage.manifests import Manifest


class CheckFinding(Record):
    check: str
    passed: bool
    reason: str


def finding(check: str, passed: bool, facts: str, key: str, limit: float) -> CheckFinding:
    """A failure also names the setting that it broke."""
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
    day: date
    passed: bool
    """The verdict on the data, whether or not a person has overridden it."""
    findings: list[CheckFinding]
    baseline: list[date]
    """The days that this one was compared with."""
    inputs_id: str
    totals: Totals
    source_id: str
    """Days converted under other settings, such as another label or filter, are not comparable."""
    sample: str | None
    """Relative to the work folder."""
    absent: list[str]

    @property
    def reasons(self) -> list[str]:
        return [finding.reason for finding in self.findings if not finding.passed]
