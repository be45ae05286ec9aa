"""The gate: a pure function from measurements to a verdict. Each test allows for noise, and gives its numbers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from daybreak.config.gate import GateConfig
from daybreak.config.tasks import SCORE
from daybreak.evaluation.metrics import Comparison, Estimate, Evaluation
from daybreak.record import Record
from daybreak.tasks.metrics import GROUP_AUC

Decision = Literal["passed", "rejected", "held"]
FORCE = "`daybreak promote --force`"

CLEARLY = 2.5
"""In standard errors: for the floors, a decline and a collapse."""
PROBABLY = 1.28
"""For the comparison: a candidate that is just as good as a limit asks passes it nine times in ten."""
VERY_PROBABLY = 1.645
"""For AUC within ids, whose noise dwarfs the limit: a candidate as good as the champion passes 19 times in 20."""
SLICE_FALSE_ALARMS = 0.02
"""The chance that noise fails any slice. It is divided among them (Bonferroni)."""
SIDE_SHARE = 0.1
"""The part of each test's chance of a false alarm that the side tasks divide among them. The main task has the rest."""


class GateFinding(Record):
    test: str
    decision: Decision
    reason: str
    value: float | None = None
    """What was measured."""
    interval: tuple[float, float] | None = None
    """Its 95% confidence interval."""
    limit: float | None = None
    task: str = SCORE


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
    earlier_gains: Mapping[str, Sequence[Estimate]] = {},
) -> Verdict:
    """Decide whether the candidate may replace the champion.

    `champion_before` is the champion's own evaluation as a candidate. Give None where its label or inputs have
    changed since, as a fall would then say nothing about the data. `earlier_gains` has, by task, the ranking measure
    that each recent champion gained on the one before it, oldest first.
    """
    sides = sum(each.rarer_class_rows >= config.min_positives for each in found.side_tasks)
    gates = [_TaskGate(each, config, each is found, sides) for each in found.by_task.values()]
    before = found.counterparts(champion_before) if champion_before else {}
    for gate in gates:
        if collapse := gate.collapse(before.get(gate.found.task)):
            return Verdict(findings=[collapse])
    findings = [each for gate in gates for each in gate.findings(earlier_gains.get(gate.found.task, ()))]
    findings.sort(key=lambda each: each.decision == "held")  # a loss on one task outweighs a doubt about another
    for change in changes if gates[0].has_ranking else ():
        remedy = "" if config.accept_changes else f" When callers are ready, {FORCE} takes this model."
        decision: Decision = "passed" if config.accept_changes else "held"
        findings.append(GateFinding(test="change", decision=decision, reason=change + remedy))
    return Verdict(findings=findings or [GateFinding(test="none", decision="passed", reason="Every limit is off.")])


def false_alarm_share(is_main: bool, sides: int) -> float:
    """Give one task's part of a test's chance of a false alarm. However many tasks there are, the parts add up to 1."""
    return 1 - SIDE_SHARE * bool(sides) if is_main else SIDE_SHARE / max(1, sides)


def widened(errors: float, share: float) -> float:
    """Give the number of standard errors that noise exceeds only this share as often as it exceeds `errors`."""
    return errors if share == 1 else -NormalDist().inv_cdf(share * NormalDist().cdf(-errors))


@dataclass(frozen=True)
class _TaskGate:
    """The tests of one task. The limits that are named for AUC and normalized entropy hold for its own two measures."""

    found: Evaluation
    config: GateConfig
    is_main: bool
    sides: int
    """How many side tasks have enough rows to be judged."""

    @property
    def has_ranking(self) -> bool:
        return self.found.rarer_class_rows >= self.config.min_positives and self.found.ranking is not None

    def findings(self, earlier_gains: Sequence[Estimate]) -> Iterator[GateFinding]:
        found = self.found
        if not self.has_ranking:
            yield self._why_unjudged()
            return
        yield from self._floors()
        yield from self._comparison()
        yield from self._slices()
        yield from self._decline(earlier_gains)
        if found.champion and not found.of_champion(found.metrics.ranking.name):
            reason = "The champion has no score for some of these rows, so the two cannot be compared."
            yield self._finding("scores", self._unsure, reason)

    def collapse(self, before: Comparison | None) -> GateFinding | None:
        """Find whether the champion ranks these rows far worse than it did its own."""
        found, share, ranking = self.found, self.config.collapse_share, self.found.metrics.ranking
        now, then = found.of_champion(ranking.name), before.ranking if before else None
        if not now or not then or then.value <= 0.5 or not share or found.rarer_class_rows < self.config.min_positives:
            return None
        limit = 0.5 + (1 - share) * (then.value - 0.5)
        if now.value + self._errors(CLEARLY) * math.hypot(now.error, (1 - share) * then.error) >= limit:
            return None
        reason = (
            f"The champion's own {ranking.noun} fell from {then.value:.4f} to {now.value:.4f} on these rows, which "
            f"points at the data. Look at the day's logs; if they are right, {FORCE} takes the new model."
        )
        return self._finding("collapse", self._unsure, reason, value=now.value, interval=now.interval, limit=limit)

    def _why_unjudged(self) -> GateFinding:
        """Say why there is no ranking to go by. A lack of rows holds the model only for the main task."""
        found, fewest, is_amount = self.found, self.config.min_positives, self.found.metrics.is_amount
        is_few, is_scored = found.rarer_class_rows < fewest, bool(found.of_candidate(found.metrics.plain_loss.name))
        if found.rows and not is_scored and not (is_few and self.is_main):
            reason = "The candidate's scores are not all numbers. Give large numeric features a transform."
            return self._finding("scores", "rejected", reason)
        more, rest = ("amounts above 0", "of 0") if is_amount else ("positives", "negatives")
        reason = f"The holdout has {found.positives:,} {more} and {found.rows - found.positives:,} {rest}"
        if not found.rows:
            reason = "No row of the holdout has its label, so it is not judged."
        elif is_few:
            reason += f": too few to judge by (gate.min_positives is {fewest}). "
            reason += f"Enlarge it with {'holdout.min_positives or ' * self.is_main}holdout.days."
        elif is_amount:
            reason += ", but all that have a weight are the same. Look at the label."
        else:
            reason += ", but one class has no weight. Look at the column or SQL under weight."
        decision = self._unsure if self.is_main else "passed"
        return self._finding("size", decision, reason, value=found.rarer_class_rows, limit=fewest)

    def _floors(self) -> Iterator[GateFinding]:
        """Judge the candidate alone. The main task must prove itself; a side task need only not be clearly useless."""
        found, config, metrics, errors = self.found, self.config, self.found.metrics, self._errors(CLEARLY)
        if (ranking := found.ranking) and (floor := config.min_auc) is not None:
            if self.is_main:
                passed = ranking.value - CLEARLY * ranking.error > floor
                place = "clearly above" if passed else "not clearly above"
            else:
                floor = min(floor, GateConfig().min_auc or 0)
                passed = ranking.value + errors * ranking.error >= floor
                place = "not clearly below" if passed else "clearly below"
            facts = f"{metrics.ranking.title} is {_shown(ranking)}, {place} {floor:g}"
            yield self._test("min_auc", passed, facts, ranking, floor)
        if (loss := found.of_candidate(metrics.loss.name)) and (most := config.max_ne) is not None:
            most = most if self.is_main else max(most, GateConfig().max_ne or 0)
            noise = 0 if self.is_main and not metrics.is_amount else errors * loss.error
            facts = f"{metrics.loss.title} is {_shown(loss)}; the most is {most:g}"
            yield self._test("max_ne", loss.value - noise <= most, facts, loss, most)
        if (calibration := found.of_candidate("calibration")) and (ratio := config.max_calibration_ratio):
            noise = errors * calibration.error
            passed = calibration.value + noise >= 1 / ratio and calibration.value - noise <= ratio
            total = "total" if metrics.is_amount else "positives"
            facts = f"It predicts {_shown(calibration, '.2f')} times the {total}; the limit is a factor of {ratio:g}"
            yield self._test("max_calibration_ratio", passed, facts, calibration, ratio)

    def _comparison(self) -> Iterator[GateFinding]:
        """Judge the candidate's paired differences from the champion."""
        found, config = self.found, self.config
        for key, (metric, title, better), errors in (
            ("max_auc_loss", found.metrics.ranking, PROBABLY),
            ("max_ne_loss", found.metrics.loss, PROBABLY),
            ("max_group_auc_loss", GROUP_AUC._replace(title=f"{GROUP_AUC.title} {config.group_by}"), VERY_PROBABLY),
        ):
            if (change := found.difference(metric)) and (limit := getattr(config, key)) is not None:
                ours, theirs = getattr(found.candidate, metric), getattr(found.champion, metric)
                facts = f"{title} is {ours:.4f} against the champion's {theirs:.4f}: {_shown(change, '+.4f')}"
                passed = -better * change.value - self._errors(errors) * change.error <= limit
                yield self._test(key, passed, facts, change, limit)

    def _slices(self) -> Iterator[GateFinding]:
        """Give a finding for every slice that fails, or one for all."""
        config, ranking = self.config, self.found.metrics.ranking
        large = (each for each in self.found.slices if each.rarer_class_rows >= config.min_positives)
        changes = [(each.title, change) for each in large if (change := each.difference(ranking.name))]
        if not changes or (limit := config.max_slice_auc_loss) is None:
            return
        errors = self._errors(NormalDist().inv_cdf(1 - SLICE_FALSE_ALARMS / len(changes)))
        failed = [(title, change) for title, change in changes if change.value + errors * change.error < -limit]
        for title, change in failed:
            facts = f"Where {title}, {ranking.noun} changes by {_shown(change, '+.4f')}"
            yield self._test("max_slice_auc_loss", False, facts, change, limit)
        if not failed:
            title, change = min(changes, key=lambda each: each[1].value)
            facts = f"No slice of {len(changes)} is clearly worse. The weakest is where {title}"
            yield self._test("max_slice_auc_loss", True, f"{facts}: {_shown(change, '+.4f')}", change, limit)

    def _decline(self, earlier: Sequence[Estimate]) -> Iterator[GateFinding]:
        """Check that losses which were each small enough do not add up.

        Every stretch of promotions that ends today is tried.
        A candidate that loses nothing today passes: keeping the champion would not undo the decline.
        """
        ranking, limit, errors = self.found.metrics.ranking, self.config.max_auc_decline, self._errors(CLEARLY)
        if not (today := self.found.difference(ranking.name)) or not earlier or limit is None:
            return
        totals = [today]
        for step in reversed(earlier):
            totals.append(Estimate(value=totals[-1].value + step.value, error=math.hypot(totals[-1].error, step.error)))
        count, total = min(enumerate(totals[1:], 2), key=lambda each: each[1].value + errors * each[1].error)
        passed = today.value >= 0 or total.value + errors * total.error >= -limit
        facts = f"Over {count} models in a row, ending with this one, the changes in {ranking.noun} add up to"
        yield self._test("max_auc_decline", passed, f"{facts} {_shown(total, '+.4f')}", total, limit)

    @property
    def _unsure(self) -> Decision:
        return "held" if self.config.when_unsure == "hold" else "rejected"

    def _errors(self, for_one_task: float) -> float:
        return widened(for_one_task, false_alarm_share(self.is_main, self.sides))

    def _test(self, key: str, passed: bool, facts: str, found: Estimate, limit: float) -> GateFinding:
        reason = f"{facts}." if passed else f"{facts}; gate.{key} is {getattr(self.config, key):g}."
        decision: Decision = "passed" if passed else "rejected"
        return self._finding(key, decision, reason, value=found.value, interval=found.interval, limit=limit)

    def _finding(self, test: str, decision: Decision, reason: str, **figures: object) -> GateFinding:
        task = self.found.task
        reason = reason if task == SCORE else f"{task}: {reason}"
        return GateFinding(test=test, decision=decision, reason=reason, task=task, **figures)


def _shown(estimate: Estimate, form: str = ".4f") -> str:
    low, high = estimate.interval
    return f"{estimate.value:{form}} ({low:{form}} to {high:{form}})"
