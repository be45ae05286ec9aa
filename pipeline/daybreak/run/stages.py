"""A day's stages, in order. Any stage can be asked for alone: those before it are done, or found done, on the way."""

from collections.abc import Iterator
from datetime import date

from daybreak import progress
from daybreak.checks.findings import DayCheck
from daybreak.config.root import Config
from daybreak.errors import TransientError
from daybreak.evaluation.scoring import require_scored_columns
from daybreak.ingest.convert import Converter
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry, require_kept
from daybreak.registry.versions import Outcome, RunRows, Status, Version
from daybreak.run import summaries
from daybreak.run.candidate import Candidate, run_folder
from daybreak.run.leases import running
from daybreak.run.pages import store_failed_check
from daybreak.run.planning import Plan, make_plan, run_name
from daybreak.run.promotion import settle
from daybreak.run.results import Checked, RunResult, Stage, StageResult
from daybreak.run.state import recorded, why_not
from daybreak.run.validation import validate
from daybreak.run.window import Window, check_window
from daybreak.spark import Cluster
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
    with running(config, day):
        run = _Run(
            config, cluster, converter or Converter(config.logs, config.work_location, cluster), day, may_promote
        )
        return next(result for result in run.stages(until) if result.stage in (until, "promote"))


class _Run:
    def __init__(self, config: Config, cluster: Cluster, converter: Converter, day: date, may_promote: bool) -> None:
        self._config, self._cluster, self._converter, self._may_promote = config, cluster, converter, may_promote
        self._registry = Registry(config.registry_location)
        self._today = converter.convert(day, strict=True)
        self._window = Window()

    def stages(self, until: Stage) -> Iterator[StageResult]:
        """The caller stops at the first RunResult."""
        config, day = self._config, self._today.day
        yield summaries.converted(self._today)
        pointer = self._registry.pointer()
        window, check = check_window(config, self._converter, self._today, pointer)
        self._window = window
        for note in window.notes:
            progress.say(note)
        if not check.passed and day not in pointer.accepted_days:
            remedy = f"If the data is right, `daybreak exclude CONFIG --day {day} --undo` accepts it."
            report = store_failed_check(config, self._today, check, window.notes, remedy)
            yield self._ended("bad_data", pointer, *check.reasons, remedy, report=report.uri)
        require_scored_columns(config, [*self._today.conversion.columns, *self._today.conversion.absent])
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
        if until == "validate" and (judgement := validate(candidate, champion, pointer, check, window.notes)):
            yield summaries.validated(candidate, judgement)
        if until == "validate":
            yield self._ended("skipped", pointer, _NOTHING_TO_JUDGE)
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
                return self._overtaken(candidate, pointer, reason)
            require_kept(pointer, candidate.version)
            if (judgement := validate(candidate, champion, pointer, check, self._window.notes)) is None:
                return self._overtaken(candidate, pointer, _NOTHING_TO_JUDGE)
            if outcome := settle(candidate, judgement, pointer, self._may_promote):
                return self._result(outcome, self._registry.pointer())
        raise TransientError(f"The champion changed {JUDGING_ATTEMPTS} times while this model was judged. Try again.")

    def _recorded(self, name: str, pointer: Pointer) -> Outcome | None:
        return recorded(self._registry.outcomes(name), pointer, self._config, self._today, self._may_promote)

    def _why_not(self, pointer: Pointer, champion: Version | None, plan: Plan | None) -> str | None:
        return why_not(self._registry, pointer, champion, self._window, plan.parent if plan else None)

    def _overtaken(self, candidate: Candidate, pointer: Pointer, reason: str) -> RunResult:
        """The loser of a race may have been stored already."""
        for stored in self._registry.outcomes(candidate.version):
            outcome = stored.model_copy(update={"status": "skipped", "reasons": [reason]})
            self._registry.record(outcome)
            return self._result(outcome, pointer)
        return self._ended("skipped", pointer, reason)

    def _ended(self, status: Status, pointer: Pointer, *reasons: str, report: str | None = None) -> RunResult:
        return RunResult(
            day=self._today.day,
            status=status,
            champion=pointer.champion,
            reasons=list(reasons),
            notes=self._window.notes,
            rows=RunRows(**dict(self._today.manifest.rows)),
            report=report,
        )

    def _result(self, outcome: Outcome, pointer: Pointer) -> RunResult:
        return summaries.ended(self._registry, outcome, self._registry.marked(pointer))
