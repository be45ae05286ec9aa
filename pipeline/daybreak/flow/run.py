"""A day's stages, in order. Any stage can be asked for alone: those before it are done, or found done, on the way."""

from collections.abc import Iterator
from datetime import date

from daybreak import progress
from daybreak.checks.stage import DayCheck
from daybreak.cluster import Cluster
from daybreak.config.root import Config
from daybreak.errors import TransientError
from daybreak.flow import summaries
from daybreak.flow.candidate import Candidate, run_folder
from daybreak.flow.judging import validate
from daybreak.flow.planning import Plan, make_plan, run_name
from daybreak.flow.promotion import settle
from daybreak.flow.results import Checked, RunResult, Stage, StageResult
from daybreak.flow.window import Window, check_window, describe_exclusion
from daybreak.ingest.convert import Converter
from daybreak.record import fingerprint
from daybreak.registry.pointer import GATE, Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Outcome, RunRows, Status, Version
from daybreak.storage.manifests import once, read_manifest

JUDGING_ATTEMPTS = 8
_NOTHING_TO_JUDGE = "The champion has learnt all the newest rows, so there are none to judge a new model on."


def run_day(
    config: Config,
    cluster: Cluster,
    day: date,
    until: Stage = "promote",
    may_promote: bool = True,
    converter: Converter | None = None,
) -> StageResult:
    """The result of the stage `until`; or a RunResult, where the run ends before it."""
    run = _Run(config, cluster, converter or Converter(config, cluster), day, may_promote)
    return next(result for result in run.stages(until) if result.stage in (until, "promote"))


class _Run:
    def __init__(self, config: Config, cluster: Cluster, converter: Converter, day: date, may_promote: bool) -> None:
        self._config, self._cluster, self._converter, self._may_promote = config, cluster, converter, may_promote
        self._registry = Registry(config.registry_location)
        self._today = converter.convert(day, strict=True)
        self._notes: list[str] = []

    def stages(self, until: Stage) -> Iterator[StageResult]:
        """The caller stops at the first RunResult."""
        config, day = self._config, self._today.day
        yield summaries.converted(self._today)
        pointer = self._registry.pointer()
        window, check = check_window(config, self._converter, self._today, pointer)
        self._notes = window.notes
        for note in window.notes:
            progress.say(note)
        if not check.passed and day not in pointer.accepted_days:
            remedy = f"If the data is right, `daybreak exclude --day {day} --undo` accepts it."
            yield self._ended("bad_data", pointer, *check.reasons, remedy)
        yield Checked(day=day, findings=check.findings, notes=window.notes)
        name = run_name(config, window)
        plan = read_manifest(run_folder(config, name) / "plan.json", Plan)
        recorded = self._recorded(name, pointer)
        if recorded and (until == "promote" or plan is None):
            yield self._result(recorded, pointer)
        champion = self._registry.champion(pointer)
        if not recorded and (reason := self._why_not(pointer, champion, plan)):
            yield self._ended("skipped", pointer, reason)
        plan = plan or self._plan(name, champion, window)
        candidate = Candidate(config, self._cluster, self._registry, self._today, name, plan)
        if not plan.holdout_rows:
            yield self._ended("skipped", pointer, _NOTHING_TO_JUDGE)
        if not plan.training_rows or not candidate.encoding.rows:
            yield self._ended("skipped", pointer, "There are no new rows to learn before the holdout.")
        yield summaries.encoded(candidate)
        yield summaries.sharded(candidate)
        yield summaries.trained(candidate)
        if recorded:
            champion = self._registry.version(recorded.champion) if recorded.champion else None
        if until == "validate" and (judgement := validate(candidate, champion, check, self._notes)):
            yield summaries.validated(candidate, judgement)
        yield self._promote(candidate, check)

    def _plan(self, name: str, champion: Version | None, window: Window) -> Plan:
        """A plan with nothing to do is not kept: another champion may leave more."""
        plan = make_plan(self._config, self._cluster, self._registry, champion, window)
        for note in plan.notes:
            progress.say(note)
        if not plan.training_rows or not plan.holdout_rows:
            return plan
        return once(run_folder(self._config, name) / "plan.json", Plan, lambda: plan)

    def _promote(self, candidate: Candidate, check: DayCheck) -> RunResult:
        for _ in range(JUDGING_ATTEMPTS):
            pointer = self._registry.pointer()
            if recorded := self._recorded(candidate.name, pointer):
                return self._result(recorded, pointer)
            champion = self._registry.champion(pointer)
            if reason := self._why_not(pointer, champion, candidate.plan):
                return self._ended("skipped", pointer, reason)
            if (judgement := validate(candidate, champion, check, self._notes)) is None:
                return self._ended("skipped", pointer, _NOTHING_TO_JUDGE)
            if outcome := settle(candidate, judgement, pointer, self._may_promote):
                return self._result(outcome, self._registry.pointer())
        raise TransientError(f"The champion changed {JUDGING_ATTEMPTS} times while this model was judged. Try again.")

    def _recorded(self, name: str, pointer: Pointer) -> Outcome | None:
        """This run's result, if it has ended. One that passed but was not promoted has not."""
        outcomes, gate_id = self._registry.outcomes(name), fingerprint(self._config.gate)
        promoted = [outcome for outcome in outcomes if pointer.was_promoted(outcome.version)]
        declined = [
            outcome for outcome in outcomes if outcome.verdict.decision != "passed" and outcome.gate_id == gate_id
        ]
        is_noted = any(self._today.day in event.days for event in pointer.history) or not self._may_promote
        return next(iter(promoted or [each for each in declined if is_noted or not each.verdict.is_collapse]), None)

    def _why_not(self, pointer: Pointer, champion: Version | None, plan: Plan | None) -> str | None:
        day = self._today.day
        if (exclusion := pointer.exclusions.get(day)) and exclusion.by != GATE:
            return describe_exclusion(day, exclusion)
        if champion and champion.day > day:
            return f"The champion is from a later day, {champion.day}. The next run learns this day's rows."
        if plan and plan.parent and plan.parent not in pointer.succession:
            return f"Its parent, {plan.parent}, has been rolled back. The next run learns this day's rows."
        return None

    def _ended(self, status: Status, pointer: Pointer, *reasons: str) -> RunResult:
        rows = RunRows(**dict(self._today.manifest.rows))
        return RunResult(
            day=self._today.day,
            status=status,
            champion=pointer.champion,
            reasons=list(reasons),
            notes=self._notes,
            rows=rows,
        )

    def _result(self, outcome: Outcome, pointer: Pointer) -> RunResult:
        return summaries.ended(self._registry, outcome, pointer)
