"""Before a run is planned, review the recent champions and the days that they have not learnt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

from daybreak import progress
from daybreak.checks.normal import Refusal
from daybreak.config.checks import CheckConfig
from daybreak.config.gate import GateConfig
from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.evaluation import second_look
from daybreak.evaluation.own_rows import needs_own_rows
from daybreak.evaluation.scoring import StoredModel
from daybreak.evaluation.second_look import PREDECESSORS, Blame, Look
from daybreak.evaluation.unseen_days import draw_of, look_at
from daybreak.features.history.state import HISTORY
from daybreak.ingest.manifest import CleanDay
from daybreak.models.kinds import kind_of
from daybreak.record import fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.versions import Outcome, Version, day_of_run
from daybreak.rows.meaning import is_same_task
from daybreak.run.history import Historian
from daybreak.run.planning import Review, RunRequest
from daybreak.run.resources import Resources
from daybreak.run.window import Window
from daybreak.split.holdout import first_holdout_day
from daybreak.split.row_ranges import row_ranges_of

ENOUGH_POSITIVES = GateConfig().min_positives
"""For a small day's holdout. It is the gate's default, not its setting, as a change to the gate starts no new run."""


@dataclass(frozen=True)
class Reviewer:
    """Gathers the evidence for the second look, and turns its findings into a run's parent and days."""

    request: RunRequest
    window: Window
    days: Sequence[CleanDay]
    pointer: Pointer
    resources: Resources
    logs: LogsConfig
    limits: CheckConfig
    gate: GateConfig

    def review(self) -> Review:
        request, champions = self.request, self.pointer.champions_before(self.request.day)
        if not champions or self.logs.source.is_fixed:
            return Review()
        age = first_holdout_day(request.day, request.settings.holdout) - day_of_run(champions[-1])
        is_stale = age.days >= self.limits.lasting_days
        line, looks, leaks = self._examine(champions[-1])
        outcomes, leaky = self._outcomes_since(champions[-PREDECESSORS - 1 :][0]), {blame.version for blame in leaks}
        usual = second_look.usual_performance([each.evaluation for each in line if each.version not in leaky])
        collapsed = second_look.collapsed_days(looks, usual, self.gate.collapse_share)
        promoted = [outcome for outcome in outcomes if self.pointer.was_promoted(outcome.version)]
        earlier = [look for outcome in promoted for look in outcome.looks]
        eves = self._eves_of_rises([*earlier, *looks])
        bad = self._suspects(champions[-1], outcomes) | second_look.bad_days(looks, collapsed) | eves
        bad = {day: reason for day, reason in bad.items() if day not in self.pointer.inclusions}
        changed = (day for change in self.window.changes if not change.is_of_volume for day in change.days)
        unlike = {*collapsed, *self.pointer.accepted_days, *changed}
        looks = [look.model_copy(update={"is_fair": look.day not in unlike}) for look in looks]
        min_positives = max(is_stale * self.gate.min_positives, self._is_small_day() * ENOUGH_POSITIVES)
        review = Review(looks=looks, usual=usual, is_stale=is_stale, min_positives=min_positives)
        if blames := self._blames(line, promoted, [*earlier, *looks] if looks else [], leaks, eves):
            names = [version.version for version in line]
            at = names.index(blames[0].version)
            undoes, base = tuple(names[at:]), names[at - 1] if at else None
            review = review.model_copy(update={"undoes": undoes, "base": base, "reason": blames[0].reason})
            bad |= self._days_at_fault(line, blames)
        return review.model_copy(update={"refused": self._refusals(bad)})

    def _is_small_day(self) -> bool:
        """Tell whether a holdout of the default size may have too few positives, though half of the day has enough."""
        holdout, positives = self.request.settings.holdout, self.days[-1].manifest.positives
        is_default = not holdout.model_fields_set & {"fraction", "days"}
        return is_default and holdout.fraction * positives / 4 < ENOUGH_POSITIVES <= positives / 2

    def _examine(self, champion: str) -> tuple[list[Version], list[Look], list[Blame]]:
        """Score the recent champions, and find those that learnt a leak. If it may be older, go further back.

        Where nothing sound precedes them, the fault is taken to be the day's, unless they are the very first.
        """
        share = None if self.limits.max_champion_loss is None else self.gate.collapse_share
        for reach in (PREDECESSORS, max(PREDECESSORS, self.request.settings.train.window_days)):
            line = self._line(champion, reach)
            looks = self._look(line)
            leaks = second_look.leaky_champions({each.version: each.evaluation for each in line}, looks, share)
            are_first = bool(leaks) and len(line) <= PREDECESSORS and not line[0].parent
            if not leaks or are_first or not second_look.is_too_good(line[0].evaluation):
                return line, looks, leaks
        return line, looks, leaks if len(leaks) < len(line) else []

    def _line(self, champion: str, reach: int) -> list[Version]:
        """List the champion and its predecessors, oldest first, as far back as they compare with it on today's rows."""
        registry, line = self.resources.registry, list[Version]()
        for name in reversed(self.pointer.line_to(champion, reach)):
            if len(line) > PREDECESSORS and not second_look.is_too_good(line[0].evaluation):
                break
            try:
                version = registry.version(name)
                if not self._can_score(version) or (line and not _is_alike(version, line[0])):
                    break
                registry.verified(version, "saved_model", "features", HISTORY)
            except PermanentError as error:  # a damaged champion is an error where it is needed
                progress.say(f"Warning: the second look goes without {name}. {error}")
                break
            line.insert(0, version)
        return line

    def _can_score(self, version: Version) -> bool:
        settings, conversion = self.request.settings, self.days[-1].conversion
        return (
            settings.ordering.has_same_days(version.row_ordering)
            and is_same_task(version.meaning, settings.meaning, conversion.columns)
            and not needs_own_rows(version.shaping, version.meaning, self.logs, conversion)
        )

    def _look(self, line: Sequence[Version]) -> list[Look]:
        """Score the days that are new since the champion's run, of which no model in the line has learnt a row."""
        if not line:
            return []
        work, registry = self.resources.work, self.resources.registry
        seen = {entry.day for version in line for entry in version.lineage} | line[-1].rulings_or_lineage.good.keys()
        draws = [
            draw_of(clean.day, row_ranges_of(clean, work, is_fixed=False), clean.manifest.positives)
            for clean in self.days
            if clean.day not in seen and clean.day >= (line[-1].lineage_start or date.min) and clean.manifest.rows.kept
        ]
        settings = self.request.settings
        shared = settings.meaning.counterparts(line[-1].meaning)
        tasks = [task for task in settings.tasks if task.name in shared]
        models = {
            each.version: StoredModel(registry.folder(each.version), kind_of(each.model), counterparts=shared)
            for each in line
        }
        with progress.timed("second look"):
            historian = Historian.of(self.request, self.window, self.days, self.pointer, self.resources, self.logs)
            rows = [row_range for draw in draws for row_range in draw.row_ranges]
            models = {name: historian.prepare(model, rows) for name, model in models.items()}
            return look_at(self.resources.cluster, work, draws, models, tasks) if draws else []

    def _outcomes_since(self, oldest: str) -> list[Outcome]:
        registry, first = self.resources.registry, max(day_of_run(oldest), self.request.first_day)
        return registry.outcomes_of([name for name in registry.names() if first <= day_of_run(name) < self.request.day])

    def _suspects(self, champion: str, outcomes: Sequence[Outcome]) -> dict[date, str]:
        """Name the days that may be why models with today's settings keep losing to this champion."""
        ours = (champion, fingerprint(self.request.settings), fingerprint(self.gate))
        verdicts = {
            each.day: each.verdict
            for each in outcomes
            if (each.champion, each.settings_id, each.gate_id) == ours and each.day > day_of_run(champion)
        }
        last = second_look.last_suspect_day(verdicts) or date.min
        reason = f"Two models that learnt it were both worse than {champion}."
        return {clean.day: reason for clean in self.days if day_of_run(champion) < clean.day <= last}

    def _eves_of_rises(self, looks: Sequence[Look]) -> dict[date, str]:
        """Name the day before a lasting rise in positives, where it may belong to the rise."""
        newest, limit, found = {look.day: look for look in looks}, self.limits.max_rate_jump, {}
        for change in self.window.changes:
            eve = max((clean.day for clean in self.days if clean.day < change.days[0]), default=date.min)
            is_known = {eve, change.days[-1]} <= newest.keys() - self.pointer.inclusions.keys()
            if limit and change.needs_approval and is_known:
                found[eve] = second_look.why_rise_began_earlier(newest[eve], newest[change.days[-1]], limit)
        return {day: reason for day, reason in found.items() if reason}

    def _blames(
        self,
        line: Sequence[Version],
        promoted: Sequence[Outcome],
        looks: Sequence[Look],
        leaks: Sequence[Blame],
        eves: Mapping[date, str],
    ) -> list[Blame]:
        """Find the bad champions, oldest first. Where there are several grounds, the widest counts."""
        if (limit := self.limits.max_champion_loss) is None:
            return []
        accepted = self.pointer.accepted_days
        vouched_for = [version.version for version in line if version.day in accepted]
        names, new_days = [version.version for version in line], _new_days(line)
        leads = {
            each.version: lead
            for each in promoted
            if each.day not in accepted and each.settings_id == promoted[-1].settings_id
            if (lead := second_look.lead_of(each.evaluation, each.champion, each.looks))
        }
        blames = [
            Blame(name, eves[day], is_for_last_day=True) for name in names[1:] for day in new_days[name] & eves.keys()
        ]
        blames += second_look.windfalls(names, leads, looks)
        blames += second_look.bad_champions(new_days, looks, limit, vouched_for, leaks)
        found = {blame.version: blame for blame in blames}
        return [found[name] for name in names if name in found]

    def _days_at_fault(self, line: Sequence[Version], blames: Sequence[Blame]) -> dict[date, str]:
        """Name the days that bad models were the first to learn, unless their rows have been replaced since.

        Evidence against a model's last day spares the others, but for any that an earlier run had refused.
        """
        refused = {day for version in line for day in version.rulings_or_lineage.refused}
        new_days, learnt = _new_days(line), {version.version: version.rulings_or_lineage.good for version in line}
        return {
            each.day: f"It spoilt the model that learnt it. {blame.reason}"
            for blame in blames
            for each in self.window.days
            if each.day in new_days[blame.version]
            and (not blame.is_for_last_day or each.day in {max(new_days[blame.version]), *refused})
            and learnt[blame.version].get(each.day) in (None, each.data_id)
        }

    def _refusals(self, reasons: dict[date, str]) -> dict[date, Refusal]:
        inclusions = {day: event.id for day, event in self.pointer.inclusions.items()}
        return {
            each.day: Refusal(data_id=each.data_id, reason=reasons[each.day], despite=inclusions.get(each.day))
            for each in self.window.days[:-1]
            if each.day in reasons
        }


def _is_alike(version: Version, other: Version) -> bool:
    """Tell whether two versions have one design. Where a person has changed it, the data is not to blame."""

    def design(each: Version) -> tuple[object, ...]:
        meaning, task_ids = each.meaning, list(map(each.meaning.task_id, each.meaning.all_tasks))
        return each.model, each.code, meaning.inputs, meaning.history, each.tasks, task_ids

    return design(version) == design(other)


def _new_days(line: Sequence[Version]) -> dict[str, set[date]]:
    """Find the days that each version was the first to learn. For the oldest, take the one that it was judged on."""
    return {oldest.version: {oldest.day} for oldest in line[:1]} | {
        version.version: {log.day for log in version.logs} - {entry.day for entry in predecessor.lineage}
        for predecessor, version in pairwise(line)
    }
