"""The gate's tests of a candidate. Each allows for the noise of the holdout, and gives its numbers."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

from daybreak.config.judging import GateConfig
from daybreak.validation.metrics import Estimate, Evaluation
from daybreak.validation.verdict import Finding

CLEARLY = 2.5
"""In standard errors: for the floors, a decline and a collapse."""
PROBABLY = 1.28
"""For the comparison: a candidate that is just as good as a limit asks passes it nine times in ten."""
SLICE_FALSE_ALARMS = 0.02
"""The chance that noise fails any slice. It is divided among them (Bonferroni)."""


def floors(found: Evaluation, config: GateConfig) -> Iterator[Finding]:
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


def comparison(found: Evaluation, config: GateConfig) -> Iterator[Finding]:
    for metric, title, worse, limit in (
        ("auc", "AUC", -1, config.max_auc_loss),
        ("ne", "Normalized entropy", 1, config.max_ne_loss),
    ):
        if (change := found.difference(metric)) and limit is not None:
            ours, theirs = getattr(found.candidate, metric), getattr(found.champion, metric)
            facts = f"{title} is {ours:.4f} against the champion's {theirs:.4f}: {_shown(change, '+.4f')}"
            passed = worse * change.value - PROBABLY * change.error <= limit
            yield _finding(f"max_{metric}_loss", passed, facts, change, limit)


def slices(found: Evaluation, config: GateConfig) -> Iterator[Finding]:
    """Every slice that fails, or one finding for all."""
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


def decline(found: Evaluation, config: GateConfig, earlier: Sequence[Estimate]) -> Iterator[Finding]:
    """Losses that were each small enough must not add up. Every stretch of promotions that ends today is tried.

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


def _finding(key: str, passed: bool, facts: str, found: Estimate, limit: float) -> Finding:
    return Finding(
        test=key,
        decision="passed" if passed else "rejected",
        reason=f"{facts}." if passed else f"{facts}; gate.{key} is {limit:g}.",
        value=found.value,
        interval=found.interval,
        limit=limit,
    )
