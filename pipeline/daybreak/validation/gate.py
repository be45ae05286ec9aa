"""The gate: a pure function from measurements to a verdict, with the numbers behind it."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from daybreak.config.judging import GateConfig
from daybreak.record import Record
from daybreak.validation.metrics import Evaluation

CLEARLY = 2.5
"""In standard errors: for the floors, and for a collapse."""
PROBABLY = 1.28
"""For the comparison: a candidate that is as good as the limits ask passes nine times in ten."""

Decision = Literal["passed", "rejected", "held"]


class Finding(Record):
    test: str
    decision: Decision
    reason: str


class Verdict(Record):
    findings: list[Finding]

    @property
    def decision(self) -> Decision:
        return next((finding.decision for finding in self.findings if finding.decision != "passed"), "passed")

    @property
    def reasons(self) -> list[str]:
        """What stood in the way; or, where nothing did, all that was found."""
        against = [finding.reason for finding in self.findings if finding.decision != "passed"]
        return against or [finding.reason for finding in self.findings]

    @property
    def is_collapse(self) -> bool:
        return any(finding.test == "collapse" for finding in self.findings)


def judge(found: Evaluation, config: GateConfig, champion_before: Evaluation | None, changes: Sequence[str]) -> Verdict:
    """The first finding that is not a pass decides.

    `champion_before` is the champion's own evaluation as a candidate. Give None where its label or inputs have
    changed since, as a fall would then say nothing about the data.
    """
    if doubt := _too_few(found, config) or _collapse(found, config, champion_before):
        return Verdict(findings=[doubt])
    if found.candidate.auc is None:
        reason = "The candidate's scores are not all numbers. Give large numeric features a transform."
        return Verdict(findings=[Finding(test="scores", decision="rejected", reason=reason)])
    findings = [*_floors(found, config), *_comparison(found, config)]
    for change in changes:
        remedy = "" if config.accept_changes else " When callers are ready, set gate.accept_changes: true."
        decision: Decision = "passed" if config.accept_changes else "held"
        findings.append(Finding(test="change", decision=decision, reason=change + remedy))
    return Verdict(findings=findings)


def _too_few(found: Evaluation, config: GateConfig) -> Finding | None:
    negatives = found.rows - found.positives
    lacks_weight = found.candidate.auc is None and found.candidate.logloss is not None
    if min(found.positives, negatives) >= config.min_positives and not lacks_weight:
        return None
    reason = (
        f"The holdout has {found.positives:,} positives and {negatives:,} negatives: too few to judge by "
        f"(gate.min_positives is {config.min_positives}). Enlarge it with holdout.min_positives or holdout.days."
    )
    return Finding(test="size", decision="held", reason=reason)


def _collapse(found: Evaluation, config: GateConfig, before: Evaluation | None) -> Finding | None:
    now, then = found.champion.auc if found.champion else None, before.candidate.auc if before else None
    if now is None or then is None or before is None or config.collapse_share is None:
        return None
    limit = 0.5 + (1 - config.collapse_share) * (then - 0.5)
    noise = math.hypot(found.champion_auc_error, (1 - config.collapse_share) * before.auc_error)
    if now + CLEARLY * noise >= limit:
        return None
    reason = (
        f"The champion's own AUC fell from {then:.4f} to {now:.4f} on these rows, which points at the data. "
        "Look at the day's logs; if they are right, `daybreak promote --force` takes the new model."
    )
    return Finding(test="collapse", decision="held", reason=reason)


def _floors(found: Evaluation, config: GateConfig) -> Iterator[Finding]:
    auc, ne, calibration = found.candidate.auc, found.candidate.ne, found.candidate.calibration
    if auc is not None and config.min_auc is not None:
        passed = auc - CLEARLY * found.auc_error > config.min_auc
        measured = f"AUC is {auc:.4f} ± {found.auc_error:.4f}, {'' if passed else 'not '}clearly above"
        yield _finding("min_auc", passed, f"{measured} {config.min_auc:g}")
    if ne is not None and config.max_ne is not None:
        yield _finding("max_ne", ne <= config.max_ne, f"Normalized entropy is {ne:.4f}; the most is {config.max_ne:g}")
    if calibration is not None and (ratio := config.max_calibration_ratio):
        allowed = ratio * (1 + CLEARLY * found.rate_error)
        reason = f"It predicts {calibration:.2f} times the observed positives; the limit is a factor of {ratio:g}"
        yield _finding("max_calibration_ratio", 1 / allowed <= calibration <= allowed, reason)


def _comparison(found: Evaluation, config: GateConfig) -> Iterator[Finding]:
    comparisons = (
        ("auc", "AUC", -1, found.auc_difference_error, config.max_auc_loss),
        ("ne", "Normalized entropy", 1, found.ne_difference_error, config.max_ne_loss),
    )
    for metric, title, worse, error, limit in comparisons:
        ours, theirs = getattr(found.candidate, metric), getattr(found.champion, metric, None)
        if theirs is not None and limit is not None:
            reason = f"{title} is {ours:.4f} against the champion's {theirs:.4f}: {ours - theirs:+.4f} ± {error:.4f}"
            yield _finding(f"max_{metric}_loss", worse * (ours - theirs) - PROBABLY * error <= limit, reason)


def _finding(key: str, passed: bool, reason: str) -> Finding:
    if passed:
        return Finding(test=key, decision="passed", reason=f"{reason}.")
    return Finding(test=key, decision="rejected", reason=f"{reason} (gate.{key}).")
