"""What the gate decides."""

from typing import Literal

from daybreak.record import Record

Decision = Literal["passed", "rejected", "held"]


class Finding(Record):
    test: str
    decision: Decision
    reason: str
    value: float | None = None
    """What was measured."""
    interval: tuple[float, float] | None = None
    """Its 95% confidence interval."""
    limit: float | None = None


class Verdict(Record):
    findings: list[Finding]

    @property
    def decision(self) -> Decision:
        """The first finding that is not a pass decides."""
        return next((finding.decision for finding in self.findings if finding.decision != "passed"), "passed")

    @property
    def reasons(self) -> list[str]:
        """What stood in the way; or, where nothing did, all that was found."""
        against = [finding.reason for finding in self.findings if finding.decision != "passed"]
        return against or [finding.reason for finding in self.findings]

    @property
    def is_collapse(self) -> bool:
        return any(finding.test == "collapse" for finding in self.findings)
