"""The validate stage: score the candidate and a champion on rows that neither has learnt, and judge."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from daybreak import progress
from daybreak.checks.findings import DayCheck
from daybreak.config.gate import GateConfig
from daybreak.config.logs import LogsConfig
from daybreak.config.tasks import SCORE
from daybreak.errors import PermanentError
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.gate import FORCE, GateFinding, Verdict, judge
from daybreak.evaluation.importance import QUICK, Importances, permutation_importance
from daybreak.evaluation.metrics import Curves, Evaluation
from daybreak.evaluation.own_rows import OwnRows, make_own_rows, needs_own_rows
from daybreak.evaluation.scoring import StoredModel, score_holdout, write_row_scores
from daybreak.features.history.state import HISTORY
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest.manifest import CleanDay
from daybreak.models.kinds import kind_of
from daybreak.record import Record, fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import DamagedVersionError
from daybreak.registry.versions import RunRows, Version
from daybreak.reports.pages import render
from daybreak.rows.meaning import changed_outputs, changes, is_same_task
from daybreak.run.candidate import Candidate
from daybreak.run.history import Historian
from daybreak.run.resources import Resources
from daybreak.run.state import earlier_gains
from daybreak.run.window import Window
from daybreak.serving.preprocessing import Recipe, read_recipe
from daybreak.serving.proof import describe_limits
from daybreak.split.reading import count_rows
from daybreak.split.row_ranges import RowRange
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, once, read_manifest, require_manifest

SUSPECT_AUC_LOSS = 0.1
_UNCOMPARED = GateFinding(
    test="scores",
    decision="held",
    reason=f"The champion is damaged, so the two cannot be compared. {FORCE} takes this model in its place.",
)


class Scoring(Manifest):
    """The scores of a candidate and a champion on one holdout, and what was measured of them."""

    files: list[str]
    """Within the run's folder."""
    evaluation: Evaluation | None
    """None where the champion has learnt every row."""
    curves: dict[str, Curves]
    seconds: float
    importances: Importances | None = None
    """Of the candidate's features, for the main task, on a sample of the holdout."""
    side_importances: dict[str, Importances] = {}  # noqa: RUF012 - pydantic copies it

    def importances_for(self, task: str) -> Importances | None:
        return self.importances if self.evaluation and task == self.evaluation.task else self.side_importances.get(task)


class RowScores(Manifest):
    """Files with every row's logit by coordinate, within the run's folder."""

    training: tuple[str, ...] = ()
    holdout: tuple[str, ...] = ()


class Judgement(Record):
    champion: str | None
    verdict: Verdict
    evaluation: Evaluation
    rows: RunRows
    notes: list[str]
    check: DayCheck
    scoring: Scoring
    row_scores: RowScores
    report: str
    """Within the run's folder."""


@dataclass(frozen=True)
class Validator:
    """Judges one candidate, against whichever version is champion at the time."""

    candidate: Candidate
    window: Window
    days: Sequence[CleanDay]
    resources: Resources
    gate: GateConfig
    logs: LogsConfig
    config_as_written: dict[str, Any]
    historian: Historian

    def validate(self, champion: Version | None, pointer: Pointer) -> Judgement | None:
        """Judge, unless there are no rows to judge on. Scores are kept, so a changed limit costs nothing."""
        candidate, today, against = self.candidate, self.days[-1], champion.version if champion else None
        scoring, folder, notes = self._score(champion)
        if (found := scoring.evaluation) is None:
            return None
        meaning, columns = candidate.run.settings.meaning, today.conversion.columns
        recipe = read_recipe(candidate.model_folder) or Recipe()
        notes = [*notes, *describe_limits(recipe, meaning.inputs)]
        verdict = judge(
            found,
            self.gate,
            candidate.run.review.expected_of(champion, found)
            if champion and is_same_task(champion.meaning, meaning, columns)
            else None,
            self._changes(recipe, champion) if champion else [],
            earlier_gains(self.resources.registry, pointer, against, found),
        )
        is_compared = any(each.champion for each in found.by_task.values())
        uncompared = [_UNCOMPARED] if champion and self._counterparts(champion) and not is_compared else []
        verdict = Verdict(findings=[*verdict.findings, *self.window.doubts, *uncompared])
        report = folder / f"report-{fingerprint(self.gate)}.html"
        judgement = Judgement(
            champion=against,
            verdict=verdict,
            evaluation=found,
            rows=RunRows(**dict(today.manifest.rows), trained=candidate.trained_rows, holdout=found.rows),
            notes=[
                *self.window.notes,
                *candidate.run.notes,
                *candidate.encoding.warnings,
                *candidate.read_warnings(),
                *notes,
                *(self._task_notes(champion) if champion else ()),
                *self._leak_warnings(scoring, found, champion),
            ],
            check=self.window.check,
            scoring=scoring,
            row_scores=self._row_scores(),
            report=report.relative_to(candidate.folder),
        )
        if not report.exists():
            report.write(self.page(judgement, verdict.decision, verdict.reasons))
        return judgement

    def page(self, judgement: Judgement, status: str, reasons: list[str]) -> bytes:
        """Render the run's report."""
        candidate, today = self.candidate, self.days[-1]
        seconds = {
            "convert": today.conversion.seconds,
            "encode": candidate.encoding.seconds,
            "train": candidate.training.seconds,
            "validate": judgement.scoring.seconds,
        }
        return render(
            "run.html",
            **dict(judgement),
            name=self.resources.work.name,
            day=today.day,
            status=status,
            reasons=reasons,
            data=today.manifest,
            version=candidate.version,
            group_by=self.gate.group_by,
            plan=candidate.run,
            training=candidate.training,
            seconds=seconds,
            settings=self.config_as_written,
            package_version=metadata.version("daybreak"),
        )

    def _changes(self, recipe: Recipe, champion: Version) -> list[str]:
        """Describe all that the champion's callers must know of, before they take the candidate."""
        ours = self.candidate.run.settings
        return [
            *changes(champion.meaning, ours.meaning),
            *changed_outputs(champion.meaning, champion.score, ours.meaning, ours.score),
            *self._new_demands(recipe, champion),
        ]

    def _new_demands(self, recipe: Recipe, champion: Version) -> list[str]:
        """Describe what callers who rely on the champion's joins and `derive` would have to send to the candidate."""
        before, inputs = read_recipe(self.resources.registry.folder(champion.version)), champion.meaning.inputs
        shared = [name for name in self.candidate.run.settings.meaning.inputs if name in inputs]
        added = before and [name for name in recipe.required(shared) if name not in before.required(inputs)]
        return [f"Callers of the consumer must now send {', '.join(added)}, unlike the champion's."] if added else []

    def _counterparts(self, champion: Version) -> dict[str, str]:
        """Give the champion's name for each task on which the two are compared. Two with `label` always are."""
        ours, theirs = self.candidate.run.settings.meaning, champion.meaning
        return ours.counterparts(theirs) if ours.tasks or theirs.tasks else {SCORE: SCORE}

    def _task_notes(self, champion: Version) -> list[str]:
        """Name the tasks that the champion lacks."""
        ours, shared = self.candidate.run.settings.meaning, self._counterparts(champion)
        new = [f"the task {name}" if name != SCORE else "this label" for name in ours.all_tasks if name not in shared]
        return [f"The champion lacks {name}, so the candidate is judged alone on it." for name in new]

    def _leak_warnings(self, scoring: Scoring, found: Evaluation, champion: Version | None) -> list[str]:
        """Warn of a new numeric feature that the candidate rests on. Ids are often so strong; honest numbers rarely."""
        new = {each.name for each in self.candidate.run.settings.features.numeric}
        new -= champion.meaning.inputs.keys() if champion else set()
        return [
            f"Warning: without {each.name} the {task.metrics.ranking.noun}{task.for_task} falls by {each.loss:.2f}. "
            "Check that it is known when the model is asked, and is not written after the outcome."
            for task in found.by_task.values()
            if task is found or task.rarer_class_rows >= self.gate.min_positives
            if (importances := scoring.importances_for(task.task))
            for each in importances.features
            if each.name in new and each.low > SUSPECT_AUC_LOSS
        ]

    @property
    def _own_model(self) -> StoredModel:
        return StoredModel(self.candidate.model_folder, kind_of(self.candidate.run.settings.model), is_candidate=True)

    def _score(self, champion: Version | None) -> tuple[Scoring, Location, list[str]]:
        """Score both models, or find them scored. Returns that with its folder, and any notes."""
        candidate, gate, started = self.candidate, self.gate, time.monotonic()
        resources = self.resources.sized_for(scored_rows=candidate.run.holdout_rows)
        is_reshaped = champion and needs_own_rows(
            champion.shaping, champion.meaning, self.logs, self.days[-1].conversion
        )
        measured = [
            candidate.version,
            gate.slices,
            gate.max_slice_values,
            gate.group_by,
            *(["own"] if is_reshaped else []),
        ]
        folder = (
            candidate.folder / f"validation/{champion.version if champion else 'alone'}-{fingerprint(*measured)[:8]}"
        )
        notes = ["The champion is scored through its own joins and derive."] if is_reshaped else []
        if scoring := read_manifest(folder / "scoring.json", Scoring):
            return scoring, folder, notes
        holdout, models = candidate.run.holdout(champion), {"candidate": self._own_model}
        tasks, shared = candidate.run.settings.tasks, self._counterparts(champion) if champion else {}
        if not (rows := count_rows(resources.cluster, resources.work, holdout)):
            return Scoring(files=[], evaluation=None, curves={}, seconds=0), folder, []
        scratch, problem = folder / f"scores/{unique_name()}", self._damage_to(champion)
        with progress.timed(f"validate on {rows:,} rows"):
            if champion and not problem:
                stored = resources.registry.folder(champion.version)
                own, problem = self._own_rows(champion, stored, holdout, folder) if is_reshaped else (None, None)
                models["champion"] = StoredModel(stored, kind_of(champion.model), own, shared)
            models = {name: self.historian.prepare(model, holdout) for name, model in models.items()}
            files = score_holdout(resources.cluster, resources.work, holdout, models, tasks, gate, scratch)
            alone = [task.name for task in tasks if task.name not in shared]
            evaluation, curves = evaluate(resources.cluster, files, list(models), gate, tasks=tasks, alone=alone)
            importances = permutation_importance(
                resources.cluster, resources.work, holdout, rows, models["candidate"], tasks, gate.group_by, QUICK
            )
        found = Scoring(
            files=[file.relative_to(candidate.folder) for file in files],
            evaluation=evaluation,
            curves=curves,
            seconds=time.monotonic() - started,
            importances=importances.get(evaluation.task),
            side_importances={name: each for name, each in importances.items() if name != evaluation.task},
        )
        if problem:  # not kept, so that putting it right is enough
            return found, scratch, [problem]
        return once(folder / "scoring.json", Scoring, lambda: found), folder, notes

    def _damage_to(self, champion: Version | None) -> str | None:
        """Say what keeps a champion from being scored. That is an error, unless a person has asked to start afresh."""
        try:
            if champion:
                self.resources.registry.verified(champion, "saved_model", "features", HISTORY)
        except DamagedVersionError as error:
            if self.candidate.run.settings.train.warm_start:
                raise
            return str(error)
        return None

    def _own_rows(
        self, champion: Version, stored: Location, holdout: Sequence[RowRange], folder: Location
    ) -> tuple[OwnRows, str | None]:
        """Make the holdout's rows in the champion's form; or none, and say why."""
        sources = {row_range.source for row_range in holdout}
        days = [clean for clean in self.days if any(source.digest in sources for source in clean.manifest.sources)]
        schema = require_manifest(stored / "features" / SCHEMA_FILE, Schema)
        try:
            return make_own_rows(
                self.resources.cluster, self.logs, champion.shaping, schema, days, folder / "own"
            ), None
        except PermanentError as error:
            return OwnRows({}), f"The champion cannot be scored through its own joins and derive. {error}"

    def _row_scores(self) -> RowScores:
        candidate, model = self.candidate, self._own_model
        run, folder = candidate.run, candidate.folder / f"scores/{unique_name()}"
        resources = self.resources.sized_for(scored_rows=run.training_rows + run.holdout_rows)

        def write(name: str, rows: list[RowRange]) -> tuple[str, ...]:
            row_id = run.settings.model.id_column
            prepared = self.historian.prepare(model, rows)
            files = write_row_scores(resources.cluster, resources.work, rows, prepared, row_id, folder / name)
            return tuple(file.relative_to(candidate.folder) for file in files)

        def write_both() -> RowScores:
            with progress.timed(f"write each row's scores to {folder}"):
                return RowScores(
                    training=write("training", run.split.training), holdout=write("holdout", run.holdout(None))
                )

        return (
            once(candidate.folder / "scores.json", RowScores, write_both) if model.kind.has_coordinates else RowScores()
        )
