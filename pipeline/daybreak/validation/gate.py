"""The gate: a pure function from measurements to a verdict, with the numbers behind it."""

import math
from collections.abc import Sequence

from daybreak.config.judging import GateConfig
from daybreak.validation import limits
from daybreak.validation.metrics import Comparison, Estimate, Evaluation
from daybreak.validation.verdict import Decision, Finding, Verdict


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
        return Verdict(findings=[Finding(test="scores", decision="rejected", reason=reason)])
    findings = [
        *limits.floors(found, config),
        *limits.comparison(found, config),
        *limits.slices(found, config),
        *limits.decline(found, config, earlier_gains),
    ]
    if found.champion and found.champion.auc is None:
        reason = "The champion's scores on these rows are not all numbers, so the two cannot be compared."
        findings.append(Finding(test="scores", decision=_unsure(config), reason=reason))
    for change in changes:
        remedy = "" if config.accept_changes else " When callers are ready, set gate.accept_changes: true."
        decision: Decision = "passed" if config.accept_changes else "held"
        findings.append(Finding(test="change", decision=decision, reason=change + remedy))
    return Verdict(findings=findings or [Finding(test="none", decision="passed", reason="Every limit is off.")])


def _unsure(config: GateConfig) -> Decision:
    return "held" if config.when_unsure == "hold" else "rejected"


def _too_few(found: Evaluation, config: GateConfig) -> Finding | None:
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
    return Finding(
        test="size", decision=_unsure(config), reason=reason, value=found.rarer_class_rows, limit=config.min_positives
    )


def _collapse(found: Evaluation, config: GateConfig, before: Comparison | None) -> Finding | None:
    now, then = found.of_champion("auc"), before.of_candidate("auc") if before else None
    if now is None or then is None or then.value <= 0.5 or config.collapse_share is None:
        return None
    limit = 0.5 + (1 - config.collapse_share) * (then.value - 0.5)
    if now.value + limits.CLEARLY * math.hypot(now.error, (1 - config.collapse_share) * then.error) >= limit:
        return None
    reason = (
        f"The champion's own AUC fell from {then.value:.4f} to {now.value:.4f} on these rows, which points at the "
        "data. Look at the day's logs; if they are right, `daybreak promote --force` takes the new model."
    )
    return Finding(
        test="collapse", decision=_unsure(config), reason=reason, value=now.value, interval=now.interval, limit=limit
    )
