"""The second look: what a new day's rows say of the recent champions, and of the day itself. Nothing here reads rows.

Before a day is learnt no champion has seen any of it, so it holds five times the evidence of a holdout. Where a
champion does clearly worse there than the one before it, the champion is bad. Where all do badly, the day is.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from daybreak.checks.rate_jump import USUAL_SPREAD
from daybreak.evaluation.gate import CLEARLY, PROBABLY, Verdict, false_alarm_share, widened
from daybreak.evaluation.metrics import INTERVAL_ERRORS, Comparison, Estimate
from daybreak.record import Record

PREDECESSORS = 3
"""How far back a run can go. So each champion is compared with the one before it on three days."""
BEYOND_DOUBT = 3.0
"""In standard errors. A model faces this test on three days, and is also undone with any ancestor that fails it."""
NE_PER_AUC = 4
"""The limit on normalized entropy, as a multiple of that on AUC. It catches a model that ranks well, miscalibrated."""
FEWEST_POSITIVES = 20
"""With fewer rows of a class, standard errors mean little."""
TOO_GOOD_AUC = 0.95
WINDFALL_AUC = 0.05
"""An unusual gain of this size that is gone a day later came from a leak."""
_COMPARISONS = ("max_auc_loss", "max_ne_loss")


class Look(Record):
    """How one version did on a day that it had not seen."""

    day: date
    version: str
    predecessor: str | None
    found: Comparison
    """Its `candidate` is the version, and its `champion` the predecessor."""
    is_fair: bool = True
    """False on a day unlike those that the models have learnt, which says little about which of them is better."""


class Blame(NamedTuple):
    version: str
    reason: str
    is_for_last_day: bool = False
    """The evidence is against the newest of the days that it was the first to learn, and not against all of them."""


def bad_champion(
    line: Sequence[str], looks: Sequence[Look], most_loss: float, vouched_for: Collection[str] = ()
) -> Blame | None:
    """Find the oldest of these successive champions that is clearly worse than the one before, on all days since.

    Any task will do, and all share one chance of a false alarm, as at the gate.
    Those `vouched_for` have learnt a day that a person called real, so they are excused its effect on calibration.
    """
    for predecessor, version in pairwise(line):
        by_task = defaultdict(list)
        for found in _fair_days(looks, version, predecessor):
            for name, each in found.by_task.items():
                by_task[name, each.kind, each is found].append(each)
        sides = sum(not is_main for _, _, is_main in by_task)
        for (_, _, is_main), days in by_task.items():
            metrics, errors = days[0].metrics, widened(BEYOND_DOUBT, false_alarm_share(is_main, sides))
            for metric, limit in (
                (metrics.ranking, most_loss),
                (metrics.loss, math.inf if version in vouched_for else NE_PER_AUC * most_loss),
            ):
                change = _pooled(days, metric.name)
                if change and -metric.direction * change.value > max(limit, errors * change.error):
                    facts = f"differs from that of {predecessor} by {change.value:+.4f} ± {change.error:.4f}"
                    rows = f"{sum(each.rows for each in days):,} rows that neither had seen"
                    title = metric.noun + days[0].for_task
                    return Blame(version, f"{version} is a bad model: its {title} {facts}, on {rows}.")
    return None


def bad_champions(
    new_days: Mapping[str, Collection[date]],
    looks: Sequence[Look],
    most_loss: float,
    vouched_for: Collection[str] = (),
    known: Sequence[Blame] = (),
) -> list[Blame]:
    """Find all the bad ones among successive champions, oldest first. Each comes with the days that it first learnt.

    A day that has spoilt one model flatters any that learnt the same fault, so it is no evidence about the others.
    """
    line, found = list(new_days), {blame.version: blame for blame in known}
    while True:
        spoilt = {day for version in found for day in new_days[version]}
        evidence = [look for look in looks if look.day not in spoilt and look.version not in found]
        if not (blame := bad_champion(line, evidence, most_loss, vouched_for)):
            return [found[version] for version in line if version in found]
        found[blame.version] = blame


def _fair_days(looks: Sequence[Look], version: str, predecessor: str) -> list[Comparison]:
    """Pick one comparison of the two for each day that is evidence."""
    ours = (each for each in looks if (each.version, each.predecessor) == (version, predecessor))
    return list({each.day: each.found for each in ours if each.is_fair}.values())


def _pooled(days: Sequence[Comparison], metric: str) -> Estimate | None:
    """Average the days' differences, each by the evidence that it holds."""
    found = [(each.rarer_class_rows, change) for each in days if (change := each.difference(metric))]
    if (total := sum(rows for rows, _ in found)) < FEWEST_POSITIVES:
        return None
    return Estimate(
        value=sum(rows * change.value for rows, change in found) / total,
        error=math.hypot(*(rows * change.error for rows, change in found)) / total,
    )


def is_too_good(own: Comparison) -> bool:
    return bool(own.ranking and own.ranking.value >= TOO_GOOD_AUC)


def was_too_good(own: Comparison, look: Look, share: float) -> Blame | None:
    """Judge a champion by itself: one that was near perfect, and has become only fair, had a leak."""
    then, now = own.ranking, look.found.ranking
    if not is_too_good(own) or not then or not now or now.value - CLEARLY * now.error <= 0.5:
        return None
    facts = f"{own.metrics.ranking.noun}{own.for_task} was {then.value:.4f}, and on {look.day} is {now.value:.4f}"
    has_fallen = collapsed_days([look], own.model_copy(update={"side_tasks": ()}), share)
    return Blame(look.version, f"{look.version} is a bad model: its {facts}.") if has_fallen else None


def leaky_champions(holdouts: Mapping[str, Comparison], looks: Sequence[Look], share: float | None) -> list[Blame]:
    """Find the newest of these successive champions that were all too good, going by the last day that was scored.

    None is where the one before them has collapsed too, as that points at the day.
    """
    if not looks or not share:
        return []
    newest, found = {look.version: look for look in looks}, list[Blame]()
    for version in reversed(list(holdouts)):
        own, look = holdouts[version], newest[version]
        if not (blame := was_too_good(own, look, share)):
            return [] if collapsed_days([look], own, share) else found
        found.insert(0, blame)
    return found


def lead_of(holdout: Comparison, rival: str | None, looks: Sequence[Look]) -> Estimate | None:
    """Give a model's gain on its own holdout over the best of the champions before it.

    It was measured against `rival` alone, which may have been a bad one. Its run's looks tell by how much.
    """
    scores = {look.version: _ranking_value(look.found) for look in looks}  # each one's newest
    if not (gain := holdout.difference(holdout.metrics.ranking.name)) or rival not in scores:
        return None
    return Estimate(value=gain.value + scores[rival] - max(scores.values()), error=gain.error)


def windfalls(line: Sequence[str], leads: Mapping[str, Estimate], looks: Sequence[Look]) -> list[Blame]:
    """Find the champions whose lead on their own holdout was far above the others', and is gone on later days.

    That shows a leak of which little was learnt: the lead grows with the leak's weight, and the harm with its square.
    Where ids last a day, every model has such a lead, and none stands out.
    """
    found = []
    for predecessor, version in pairwise(line):
        lead, days = leads.get(version), _fair_days(looks, version, predecessor)
        others = [each.value for name, each in leads.items() if name != version]
        if not (lead and others and days and (later := _pooled(days, days[0].metrics.ranking.name))):
            continue
        lost = lead.value - max(later.value, median_low(others), 0)
        if later.value < WINDFALL_AUC < lost and lost > BEYOND_DOUBT * math.hypot(lead.error, later.error):
            facts = f"its gain in {days[0].metrics.ranking.noun}{days[0].for_task} was {lead.value:+.4f} on its own day"
            reason = f"{version} is a bad model: {facts}, and is {later.value:+.4f} since, as after a leak."
            found.append(Blame(version, reason, is_for_last_day=True))
    return found


def why_rise_began_earlier(eve: Look, risen: Look, limit: float) -> str | None:
    """Say why the last day before a lasting rise in positives is suspect, if it had more than predicted too.

    A day that has lost some of its clicks can hide the start of the rise, which nothing shows until that has lasted.
    """
    before, after = (look.found.of_candidate("calibration") for look in (eve, risen))
    if not (eve.is_fair and before and after):
        return None
    ordinary = 1 - PROBABLY * math.hypot(before.error, USUAL_SPREAD)
    if not (0 < after.value < 1 / limit and after.value < before.value < ordinary):
        return None
    facts = f"{eve.day} had {1 / before.value:.2f} times the predicted positives, and {risen.day} {1 / after.value:.2f}"
    return f"{facts} times. The rise may have begun on the first, with some of them lost."


def usual_performance(holdouts: Sequence[Comparison]) -> Comparison | None:
    """Pick the middle one of recent champions' own results, so that one flattering day sets no standard."""
    ranked = sorted(filter(_ranking_value, holdouts), key=_ranking_value)
    return ranked[(len(ranked) - 1) // 2] if ranked else None


def collapsed_days(looks: Sequence[Look], usual: Comparison | None, share: float | None) -> dict[date, Comparison]:
    """Find the days on which even the best model has lost this share of a task's usual AUC above 0.5.

    Each comes with that model's figures for the task.
    """
    if not usual or share is None:
        return {}
    best, collapsed = dict[tuple[date, str], Comparison](), dict[date, Comparison]()
    for look in looks:
        for name, found in usual.counterparts(look.found).items():
            if found.rarer_class_rows >= FEWEST_POSITIVES and found.ranking:
                best[look.day, name] = max(found, best.get((look.day, name), found), key=_ranking_value)
    for (day, name), found in best.items():
        then, now = usual.by_task[name].ranking, found.ranking
        if then and now and then.value > 0.5:
            errors = widened(CLEARLY, false_alarm_share(name == usual.task, len(usual.side_tasks)))
            noise = errors * math.hypot(now.error, (1 - share) * then.error)
            if now.value + noise < 0.5 + (1 - share) * (then.value - 0.5):
                collapsed.setdefault(day, found)
    return collapsed


def _ranking_value(found: Comparison) -> float:
    return found.ranking.value if found.ranking else 0


def bad_days(looks: Sequence[Look], collapsed: dict[date, Comparison]) -> dict[date, str]:
    """Pick the collapses after which the models did well again. One that goes on may mean that they are out of date."""
    recovered = max((look.day for look in looks if look.day not in collapsed), default=date.min)
    return {
        day: f"The best {best.metrics.ranking.noun}{best.for_task} that a recent champion has on its rows is "
        f"{_ranking_value(best):.4f}, though they do well on {recovered}."
        for day, best in collapsed.items()
        if day < recovered
    }


def last_suspect_day(verdicts: dict[date, Verdict]) -> date | None:
    """Find the newest day whose rows two models have learnt, both of which lost to the champion by more than chance.

    Narrow losses count once there are four. Only every other run leaves such days out, as the cause may lie elsewhere,
    and the model then needs its rows.
    """
    losses = {day: errors for day, verdict in sorted(verdicts.items()) if (errors := _loss_in_errors(verdict))}
    if not losses or len(losses) % 2 or (len(losses) == 2 and min(losses.values()) < CLEARLY):
        return None
    return list(losses)[-2]


def _loss_in_errors(verdict: Verdict) -> float:
    """Say by how many standard errors a candidate lost its comparison with the champion; 0 if it did not."""
    lost = (each for each in verdict.findings if each.test in _COMPARISONS and each.decision == "rejected")
    intervals = (each.interval for each in lost if each.interval)
    return max((INTERVAL_ERRORS * abs(high + low) / max(high - low, 1e-12) for low, high in intervals), default=0)
