"""What check stores about a day."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from daybreak.record import Record
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_if_whole


class CheckFinding(Record):
    check: str
    passed: bool
    reason: str

    def about(self, tasks: Sequence[str]) -> "CheckFinding":
        """Name the tasks that it concerns, if there are any."""
        return self.model_copy(update={"reason": f"{', '.join(tasks)}: {self.reason}"}) if tasks else self


def finding(check: str, passed: bool, facts: str, key: str, limit: float) -> CheckFinding:
    """Make a check's finding. A failure also names the setting that it broke."""
    return CheckFinding(
        check=check, passed=passed, reason=f"{facts}." if passed else f"{facts} (check.{key} is {limit:g})."
    )


def condensed(findings: Sequence[CheckFinding]) -> Iterator[CheckFinding]:
    """Keep every failure, and one line for each check's passes, as there may be hundreds of features."""
    yield from (finding for finding in findings if not finding.passed)
    compared = Counter(finding.check for finding in findings)
    for check, passes in Counter(finding.check for finding in findings if finding.passed).items():
        yield CheckFinding(
            check=check, passed=True, reason=f"{passes} of {compared[check]} features are within the limit."
        )


class Totals(Record):
    """What is compared of a day without reading its rows."""

    day: date
    rows: int
    positives: int
    duplicate_share: float
    burst_rows: float = 1.0
    """How many rows arrive together, as when a few users make the whole day."""

    @property
    def rate(self) -> float:
        return self.positives / max(self.rows, 1)


def is_weekend(day: date) -> bool:
    return day.weekday() >= 5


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


def recorded_check(work: Location, day: date, delay: int = 0) -> DayCheck | None:
    """Read the latest verdict on a day, or on its labels with this delay. None where there is none."""
    return read_if_whole(check_location(work, day, delay), DayCheck)


def recorded_checks(work: Location, day: date, delays: Iterable[int]) -> list[DayCheck]:
    return [check for delay in set(delays) if (check := recorded_check(work, day, delay))]


def check_location(work: Location, day: date, delay: int = 0) -> Location:
    return work / (f"checks/{day}-after-{delay}.json" if delay else f"checks/{day}.json")
