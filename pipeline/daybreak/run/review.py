"""Before a run is planned, review the recent champions and the days that they have not learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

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
from daybreak.ingest.manifest import CleanDay
from daybreak.models.kinds import kind_of
from daybreak.record import fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.versions import Outcome, Version, day_of_run
from daybreak.rows.meaning import is_same_task
from daybreak.run.planning import Review, RunRequest
from daybreak.run.resources import Resources
from daybreak.run.window import Window
from daybreak.split.holdout import first_holdout_day
from daybreak.split.row_ranges import row_ranges_of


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
        line, outcomes = self._line(champions[-1]), self._outcomes_since(champions[-PREDECESSORS - 1 :][0])
        usual = second_look.usual_performance([version.evaluation for version in line])
        looks = self._look(line)
        collapsed = second_look.collapsed_days(looks, usual, self.gate.collapse_share)
        bad = self._suspects(champions[-1], outcomes) | second_look.bad_days(looks, collapsed)
        bad = {day: reason for day, reason in bad.items() if day not in self.pointer.inclusions}
        unlike = {*collapsed, *self.pointer.accepted_days, *(day for each in self.window.changes for day in each.days)}
        looks = [look.model_copy(update={"is_fair": look.day not in unlike}) for look in looks]
        earlier = [look for outcome in outcomes if self.pointer.was_promoted(outcome.version) for look in outcome.looks]
        review = Review(looks=looks, usual=usual, is_stale=is_stale, min_positives=is_stale * self.gate.min_positives)
        if blame := self._blame(line, earlier, looks):
            at = [version.version for version in line].index(blame.version)
            undoes = tuple(version.version for version in line[at:])
            base = line[at - 1].version if at else None
            review = review.model_copy(update={"undoes": undoes, "base": base, "reason": blame.reason})
            bad |= dict.fromkeys(
                _days_at_fault(line[at], line[at - 1] if at else None),
                f"It spoilt the model that learnt it. {blame.reason}",
            )
        return review.model_copy(update={"refused": self._refusals(bad)})

    def _line(self, champion: str) -> list[Version]:
        """List the champion and its predecessors, oldest first, as far back as they compare with it on today's rows."""
        registry, line = self.resources.registry, list[Version]()
        for name in reversed(self.pointer.line_to(champion, PREDECESSORS)):
            try:
                version = registry.version(name)
                if not self._can_score(version) or (line and not _is_alike(version, line[0])):
                    break
                registry.verified(version, "saved_model", "features")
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
        models = {each.version: StoredModel(registry.folder(each.version), kind_of(each.model)) for each in line}
        with progress.timed("second look"):
            return look_at(self.resources.cluster, work, draws, models) if draws else []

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

    def _blame(self, line: Sequence[Version], earlier: Sequence[Look], looks: Sequence[Look]) -> Blame | None:
        if (limit := self.limits.max_champion_loss) is None or not looks:
            return None
        if len(line) == 1 and not line[0].parent and self.gate.collapse_share:
            return second_look.was_too_good(line[0].evaluation, looks[-1], self.gate.collapse_share)
        names, accepted = [version.version for version in line], self.pointer.accepted_days
        vouched_for = [name for name in names if day_of_run(name) in accepted]
        return second_look.bad_champion(names, [*earlier, *looks], limit, vouched_for)

    def _refusals(self, reasons: dict[date, str]) -> dict[date, Refusal]:
        inclusions = {day: event.id for day, event in self.pointer.inclusions.items()}
        return {
            each.day: Refusal(data_id=each.data_id, reason=reasons[each.day], despite=inclusions.get(each.day))
            for each in self.window.days[:-1]
            if each.day in reasons
        }


def _is_alike(version: Version, other: Version) -> bool:
    """Tell whether two versions have one design. Where a person has changed it, the data is not to blame."""
    return (version.model, version.code, version.meaning.inputs) == (other.model, other.code, other.meaning.inputs)


def _days_at_fault(bad: Version, predecessor: Version | None) -> set[date]:
    """Find the days that a bad model was the first to learn. For a first champion, blame the one that flattered it."""
    if predecessor is None:
        return {bad.day}
    return {log.day for log in bad.logs} - {entry.day for entry in predecessor.lineage}
