"""The gate: a pure function from measurements to a verdict. Each test allows for noise, and gives its numbers."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Literal

from daybreak.config.gate import GateConfig
from daybreak.evaluation.metrics import Comparison, Estimate, Evaluation
from daybreak.record import Record

Decision = Literal["passed", "rejected", "held"]
FORCE = "`daybreak promote --force`"


class GateFinding(Record):
    test: str
    decision: Decision
    reason: str
    value: float | None = None
    """What was measured."""
    interval: tuple[float, float] | None = None
    """Its 95% confidence interval."""
    limit: float | None = None


class Verdict(Record):
    findings: list[GateFinding]

    @property
    def decision(self) -> Decision:
        """What becomes of the candidate. The first finding that is not a pass decides."""
        return next((finding.decision for finding in self.findings if finding.decision != "passed"), "passed")

    @property
    def reasons(self) -> list[str]:
        """What stood in the way; or, where nothing did, all that was found."""
        against = [finding.reason for finding in self.findings if finding.decision != "passed"]
        return against or [finding.reason for finding in self.findings]

    @property
    def is_collapse(self) -> bool:
        return any(finding.test == "collapse" for finding in self.findings)


def judge(
    found: Evaluation,
    config: GateConfig,
    champion_before: Comparison | None = None,
    changes: Sequence[str] = (),
    earlier_gains: Sequence[Estimate] = (),
) -> Verdict:
    """Decide whether the candidate may replace the champion.

    `champion_before` is the champion's own evaluation as a candidate. Give None where its label or inputs have
    changed since, as a fall would then say nothing about the data. `earlier_gains` has the AUC that each recent
    champion gained on the one before it, oldest first.
    """
    if doubt := _too_few(found, config) or _collapse(found, config, champion_before):
        return Verdict(findings=[doubt])
    if found.candidate.auc is None:
        reason = "The candidate's scores are not all numbers. Give large numeric features a transform."
        return Verdict(findings=[GateFinding(test="scores", decision="rejected", reason=reason)])
    findings = [
        *floors(found, config),
        *comparison(found, config),
        *slices(found, config),
        *decline(found, config, earlier_gains),
    ]
    if found.champion and found.champion.auc is None:
        reason = "The champion has no score for some of these rows, so the two cannot be compared."
        findings.append(GateFinding(test="scores", decision=_unsure(config), reason=reason))
    for change in changes:
        remedy = "" if config.accept_changes else f" When callers are ready, {FORCE} takes this model."
        decision: Decision = "passed" if config.accept_changes else "held"
        findings.append(GateFinding(test="change", decision=decision, reason=change + remedy))
    return Verdict(findings=findings or [GateFinding(test="none", decision="passed", reason="Every limit is off.")])


def _unsure(config: GateConfig) -> Decision:
    return "held" if config.when_unsure == "hold" else "rejected"


def _too_few(found: Evaluation, config: GateConfig) -> GateFinding | None:
    counts = f"The holdout has {found.positives:,} positives and {found.rows - found.positives:,} negatives"
    if found.rarer_class_rows < config.min_positives:
        reason = (
            f"{counts}: too few to judge by (gate.min_positives is {config.min_positives}). "
            "Enlarge it with holdout.min_positives or holdout.days."
        )
    elif found.candidate.auc is None and found.candidate.logloss is not None:
        reason = f"{counts}, but one class has no weight. Look at the column or SQL under weight."
    else:
        return None
    return GateFinding(
        test="size", decision=_unsure(config), reason=reason, value=found.rarer_class_rows, limit=config.min_positives
    )


def _collapse(found: Evaluation, config: GateConfig, before: Comparison | None) -> GateFinding | None:
    now, then = found.of_champion("auc"), before.of_candidate("auc") if before else None
    if now is None or then is None or then.value <= 0.5 or config.collapse_share is None:
        return None
    limit = 0.5 + (1 - config.collapse_share) * (then.value - 0.5)
    if now.value + CLEARLY * math.hypot(now.error, (1 - config.collapse_share) * then.error) >= limit:
        return None
    reason = (
        f"The champion's own AUC fell from {then.value:.4f} to {now.value:.4f} on these rows, which points at the "
        f"data. Look at the day's logs; if they are right, {FORCE} takes the new model."
    )
    return GateFinding(
        test="collapse", decision=_unsure(config), reason=reason, value=now.value, interval=now.interval, limit=limit
    )


CLEARLY = 2.5
"""In standard errors: for the floors, a decline and a collapse."""
PROBABLY = 1.28
"""For the comparison: a candidate that is just as good as a limit asks passes it nine times in ten."""
VERY_PROBABLY = 1.645
"""For AUC within ids, whose noise dwarfs the limit: a candidate as good as the champion passes 19 times in 20."""
SLICE_FALSE_ALARMS = 0.02
"""The chance that noise fails any slice. It is divided among them (Bonferroni)."""


def floors(found: Evaluation, config: GateConfig) -> Iterator[GateFinding]:
    if (auc := found.of_candidate("auc")) and config.min_auc is not None:
        passed = auc.value - CLEARLY * auc.error > config.min_auc
        facts = f"AUC is {_shown(auc)}, {'' if passed else 'not '}clearly above {config.min_auc:g}"
        yield _finding("min_auc", passed, facts, auc, config.min_auc)
    if (ne := found.of_candidate("ne")) and config.max_ne is not None:
        facts = f"Normalized entropy is {_shown(ne)}; the most is {config.max_ne:g}"
        yield _finding("max_ne", ne.value <= config.max_ne, facts, ne, config.max_ne)
    if (calibration := found.of_candidate("calibration")) and (ratio := config.max_calibration_ratio):
        noise = CLEARLY * calibration.error
        passed = calibration.value + noise >= 1 / ratio and calibration.value - noise <= ratio
        facts = f"It predicts {_shown(calibration, '.2f')} times the positives; the limit is a factor of {ratio:g}"
        yield _finding("max_calibration_ratio", passed, facts, calibration, ratio)


def comparison(found: Evaluation, config: GateConfig) -> Iterator[GateFinding]:
    """Judge the candidate's paired differences from the champion."""
    for metric, title, worse, errors, limit in (
        ("auc", "AUC", -1, PROBABLY, config.max_auc_loss),
        ("ne", "Normalized entropy", 1, PROBABLY, config.max_ne_loss),
        ("group_auc", f"AUC within each {config.group_by}", -1, VERY_PROBABLY, config.max_group_auc_loss),
    ):
        if (change := found.difference(metric)) and limit is not None:
            ours, theirs = getattr(found.candidate, metric), getattr(found.champion, metric)
            facts = f"{title} is {ours:.4f} against the champion's {theirs:.4f}: {_shown(change, '+.4f')}"
            passed = worse * change.value - errors * change.error <= limit
            yield _finding(f"max_{metric}_loss", passed, facts, change, limit)


def slices(found: Evaluation, config: GateConfig) -> Iterator[GateFinding]:
    """Give a finding for every slice that fails, or one for all."""
    large = (each for each in found.slices if each.rarer_class_rows >= config.min_positives)
    changes = [(each.title, change) for each in large if (change := each.difference("auc"))]
    if not changes or (limit := config.max_slice_auc_loss) is None:
        return
    errors = NormalDist().inv_cdf(1 - SLICE_FALSE_ALARMS / len(changes))
    failed = [(title, change) for title, change in changes if change.value + errors * change.error < -limit]
    for title, change in failed:
        facts = f"Where {title}, AUC changes by {_shown(change, '+.4f')}"
        yield _finding("max_slice_auc_loss", False, facts, change, limit)
    if not failed:
        title, change = min(changes, key=lambda each: each[1].value)
        facts = f"No slice of {len(changes)} is clearly worse. The weakest is where {title}: {_shown(change, '+.4f')}"
        yield _finding("max_slice_auc_loss", True, facts, change, limit)


def decline(found: Evaluation, config: GateConfig, earlier: Sequence[Estimate]) -> Iterator[GateFinding]:
    """Check that losses which were each small enough do not add up.

    Every stretch of promotions that ends today is tried.
    A candidate that loses nothing today passes: keeping the champion would not undo the decline.
    """
    if not (today := found.difference("auc")) or not earlier or (limit := config.max_auc_decline) is None:
        return
    totals = [today]
    for step in reversed(earlier):
        totals.append(Estimate(value=totals[-1].value + step.value, error=math.hypot(totals[-1].error, step.error)))
    count, total = min(enumerate(totals[1:], 2), key=lambda each: each[1].value + CLEARLY * each[1].error)
    passed = today.value >= 0 or total.value + CLEARLY * total.error >= -limit
    facts = f"Over {count} models in a row, ending with this one, the changes in AUC add up to {_shown(total, '+.4f')}"
    yield _finding("max_auc_decline", passed, facts, total, limit)


def _shown(estimate: Estimate, form: str = ".4f") -> str:
    low, high = estimate.interval
    return f"{estimate.value:{form}} ({low:{form}} to {high:{form}})"


def _finding(key: str, passed: bool, facts: str, found: Estimate, limit: float) -> GateFinding:
    return GateFinding(
        test=key,
        decision="passed" if passed else "rejected",
        reason=f"{facts}." if passed else f"{facts}; gate.{key} is {limit:g}.",
        value=found.value,
        interval=found.interval,
        limit=limit,
    )
