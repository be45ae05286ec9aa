"""A day's stages, in order. Any can be asked for alone: a plain loop does those before it, or finds them done."""

from dataclasses import replace
from datetime import date, timedelta
from typing import get_args

from daybreak import progress
from daybreak.checks.day import Checker
from daybreak.config.root import Config
from daybreak.config.training import TrainConfig
from daybreak.distributed.launcher import keeping_rank, rank_count
from daybreak.errors import TransientError
from daybreak.features.encode import Encoding
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.ingest.convert import Converter
from daybreak.ingest.manifest import CleanDay, reopen_days
from daybreak.models.kinds import kind_of
from daybreak.record import fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.retention import is_overdue
from daybreak.registry.store import Registry, require_kept
from daybreak.registry.versions import Outcome, RunRows, Status, Version, day_of_run
from daybreak.rows.inputs import column_types, missing_column, resolve_features
from daybreak.rows.meaning import Meaning
from daybreak.rows.names import resolve
from daybreak.run.attempts import Attempt, forget_attempt, record_attempt
from daybreak.run.bookmark import Bookmark, bookmark_location
from daybreak.run.candidate import TRAINING_FILE, encode_run, require_room, train_run
from daybreak.run.history import Historian
from daybreak.run.leases import running
from daybreak.run.pages import store_failed_check
from daybreak.run.planning import PLAN_FILE, Run, RunRequest, RunSettings, make_run, run_name, stored_run
from daybreak.run.promotion import settle
from daybreak.run.repair import with_repairs
from daybreak.run.resources import Resources, row_width
from daybreak.run.results import (
    Checked,
    Converted,
    Encoded,
    RunResult,
    Sharded,
    Stage,
    StageResult,
    Trained,
    Validated,
    figures_of,
    result_of,
)
from daybreak.run.review import Reviewer
from daybreak.run.state import Mode, final_outcome, why_stopped
from daybreak.run.status import bad_data_remedy
from daybreak.run.validation import Validator
from daybreak.run.window import Window, check_window, days_with_logs, describe_lost
from daybreak.spark import Cluster
from daybreak.split.holdout import earlier_days
from daybreak.split.ordering import LARGEST_SHIFT, Ordering
from daybreak.storage.manifests import once, read_manifest, require_manifest
from daybreak.tasks.task import tasks_of
from daybreak.training.job import plan_reading

STAGES: tuple[Stage, ...] = get_args(Stage)
JUDGING_ATTEMPTS = 8
_NOTHING_TO_JUDGE = "The champion has learnt all the newest rows, so there are none to judge a new model on."
_MAY_BE_LEARNT = (
    "The champion dealt its rows into days in another way, so it may have learnt these, and there are none to judge "
    "on. A day that is logged over two days after it was trained will do. To replay old days, use a new registry."
)
_STAYS_ON_ITS_LOGS = (
    "Warning: the day's files have changed since this run converted them, and it goes on with the old rows. To take "
    "the new ones now, start again from convert."
)


def run_day(
    config: Config,
    cluster: Cluster,
    day: date,
    until: Stage = "promote",
    mode: Mode = "promote",
    *,
    goes_on: bool = False,
    dag_run: str | None = None,
    converter: Converter | None = None,
) -> StageResult:
    """Take a day as far as the stage `until`, and return its result; or a RunResult, where the run ends sooner.

    With `goes_on`, it follows the run that earlier stages' commands began, though files have arrived since. So do all
    tasks of a `dag_run` after the first. A replay hands in one `converter` for all its days.
    """
    resources = Resources(cluster, config.work_location, Registry(config.registry_location))
    learning = (config.features, config.model, config.train.learning_settings(), config.holdout, config.check)
    form = [config.export.tables] if config.export.tables != "inside" else []
    label = config.label or (list(config.tasks.items()), config.score)
    settings_id = fingerprint(config.source, label, config.weight, config.timezone, learning, *form)
    location = bookmark_location(resources.work, day, fingerprint(dag_run) if dag_run else settings_id)

    stage = STAGES[0]

    def attempt(is_repaired: bool) -> StageResult:
        nonlocal stage
        left = read_manifest(location, Bookmark)
        has_ended = bool(left and left.run and not dag_run and resources.registry.names(left.run))
        follows = left and (
            left.binds_task(until, settings_id) if dag_run else goes_on and left.binds_person(until, has_ended)
        )
        converting = converter if converter and not is_repaired else Converter(config.logs, resources.work, cluster)
        stages = _Stages(config, resources, converting, day, until, mode, left if follows else None)
        for stage in STAGES:
            result: StageResult = getattr(stages, stage)()
            if result.stage in (until, "promote"):
                break
        bookmark = stages.bookmark.model_copy(update={"settings_id": settings_id})
        if isinstance(result, RunResult) and result.version is None and (result.status == "bad_data" or not dag_run):
            location.delete()  # nothing was made, so the next command looks at the logs again
        elif bookmark != left and not (left and has_ended and bookmark.is_start_of(left)):
            location.write(bookmark.to_bytes())
        return result

    with running(resources.work, day), keeping_rank():
        try:
            result = with_repairs(resources.work, day, attempt)
        except Exception as error:
            record_attempt(resources.work, Attempt.failed_with(error, day, stage))
            raise
        if isinstance(result, RunResult) and result.status == "skipped" and result.version is None:
            record_attempt(resources.work, Attempt(day=day, status="skipped", stage=stage, reason=result.reasons[0]))
        else:
            forget_attempt(resources.work, day, result.stage)
        return result


class _Stages:
    """A method for each stage. Each hands its function the settings that it needs, and what earlier ones made."""

    bookmark: Bookmark
    _days: list[CleanDay]
    _window: Window
    _pointer: Pointer
    _outcome: Outcome | None
    """That with which the run has ended before, if it has."""
    _run: Run
    _encoding: Encoding
    _historian: Historian
    _validator: Validator

    def __init__(
        self,
        config: Config,
        resources: Resources,
        converter: Converter,
        day: date,
        until: Stage,
        mode: Mode,
        followed: Bookmark | None,
    ) -> None:
        self._config, self._resources, self._registry, self._converter = (
            config,
            resources,
            resources.registry,
            converter,
        )
        self._day, self._until, self._mode, self._followed = day, until, mode, followed

    def convert(self) -> Converted:
        work, followed = self._resources.work, self._followed
        days = followed and reopen_days(work, followed.window.days if followed.window else [followed.today])
        if followed and days and reopen_days(work, followed.window.slow if followed.window else []) is not None:
            self._days, self.bookmark = days, followed
            if self._converter.has_other_files(days[-1]):
                progress.say(_STAYS_ON_ITS_LOGS)
        else:
            self._days = [self._converter.convert(self._day, strict=True)]
            self.bookmark = Bookmark(today=self._days[0].reference(work))
        today = self._days[-1]
        return Converted(
            day=self._day,
            rows=today.manifest.rows,
            shaping=today.manifest.shaping,
            events={name: stream.counts for name, stream in today.manifest.streams.items()},
            labels=today.manifest.labels,
            files=[file.uri for file in today.files],
            rejected_files=[(today.folder / path).uri for path in today.manifest.rejected_files],
            rejected_examples=today.manifest.rejected_examples,
            missing=today.manifest.missing,
            empty_files=today.conversion.empty_files,
        )

    def check(self) -> Checked | RunResult:
        config, day, today, self._pointer = self._config, self._day, self._days[-1], self._registry.pointer()
        if (window := self.bookmark.window) is None:
            window = self._check_window()
            self.bookmark = self.bookmark.model_copy(update={"window": window})
        self._window = window
        for note in window.notes:
            progress.say(note)
        if not window.is_usable and day not in self._pointer.accepted_days and not self._was_promoted_in_format_1():
            remedy = bad_data_remedy(config.uri, day)
            report = store_failed_check(self._resources.work, today, window, remedy)
            return self._ended("bad_data", *window.check.reasons, remedy, report=report.uri)
        _require_scored_columns(config, [*today.conversion.columns, *today.conversion.absent])
        return Checked(day=day, findings=window.check.findings, notes=window.notes)

    def encode(self) -> Encoded | RunResult:
        request = _request(self._config, self._window, self._days[-1])
        request = request.model_copy(update={"name": self.bookmark.run or request.name})
        self.bookmark = self.bookmark.model_copy(update={"run": request.name})
        run, self._outcome = stored_run(request, self._resources), self._final_outcome(request.name)
        if self._outcome and (self._until == "promote" or run is None):
            return self._result(self._outcome)
        champion = self._version(self._pointer.champion)
        if not self._outcome and (reason := self._why_stopped(champion, run.parent if run else None)):
            return self._ended("skipped", reason)
        largest_day = max(clean.manifest.rows.kept for clean in self._days)
        width = row_width(self._days[-1], self._config.features.history)
        self._resources = replace(self._resources, row_width=width).sized_for(encoded_rows=largest_day)
        self._warm_up(request, largest_day)
        self._run = run = run or self._plan(request, champion)
        self._resources = resources = self._resources.sized_for(encoded_rows=run.training_rows + run.holdout_rows)
        if not run.holdout_rows:
            is_reordered = champion and champion.row_ordering != run.settings.ordering
            return self._ended("skipped", _MAY_BE_LEARNT if is_reordered else _NOTHING_TO_JUDGE)
        historian = Historian.of(run, self._window, self._days, self._pointer, resources, self._config.logs)
        self._historian = historian.without(run.review.refused)
        if not run.training_rows or not (encoding := encode_run(run, resources, self._historian)).rows:
            return self._ended("skipped", "There are no new rows to learn before the holdout.")
        self._encoding, folder = encoding, resources.folder_of(run.name) / encoding.folder
        schema = require_manifest(folder / "features" / SCHEMA_FILE, Schema)
        return Encoded(
            day=self._day,
            parent=run.parent,
            trained=plan_reading(encoding, run.settings.model, run.settings.train)[0].rows,
            holdout=run.holdout_rows,
            table_rows={each.name: each.rows for each in schema.tables},
            files=[(folder / "examples" / file.path).uri for file in encoding.files],
        )

    def shard(self) -> Sharded:
        # Only `train` need be able to reach the training hosts. Counting GPUs takes seconds, so it waits to be asked.
        here = self._config.train.model_copy(update={"hosts": (), "hostfile": None})
        ranks = rank_count(here) if self._until == "shard" else 1
        settings = self._run.settings
        plan, _ = plan_reading(self._encoding, settings.model, settings.train)
        rows = [plan.rows_of(rank, ranks) for rank in range(ranks)]
        return Sharded(day=self._day, steps=plan.steps, batch_size=plan.batch_size, rows_by_rank=rows)

    def train(self) -> Trained:
        config, resources, speed = self._config, self._resources, self._config.train_with_absolute_paths()
        is_scored_here = config.spark.master.startswith("local")
        require_room(self._run, self._encoding, resources, self._pointer.champion if is_scored_here else None)
        self._warm_up(self._run, self._run.holdout_rows)
        candidate = train_run(
            self._run, self._encoding, resources, speed, config.local_folder, config.logs, self._days[-1]
        )
        self._validator = Validator(
            candidate,
            self._window,
            self._days,
            resources,
            config.gate,
            config.logs,
            config.without_secrets(),
            self._historian,
        )
        return Trained(
            day=self._day,
            version=candidate.version,
            parent=self._run.parent,
            steps=candidate.training.steps,
            rows_by_rank=candidate.training.rows_by_rank,
            hardware=candidate.training.hardware,
            loss=candidate.training.loss,
            saved_model=(candidate.model_folder / "saved_model").uri,
            coordinates=candidate.training.fits,
        )

    def validate(self) -> Validated | RunResult:
        """Judge against the champion; or, for a run that has ended, against the one that it met then."""
        self._pointer = self._registry.pointer()
        self._outcome = self._final_outcome(self._run.name)
        against = self._outcome.champion if self._outcome else self._pointer.champion
        judgement = self._validator.validate(self._version(against), self._pointer)
        if judgement is None:
            return self._overtaken(_NOTHING_TO_JUDGE)
        candidate = self._validator.candidate
        return Validated(
            day=self._day,
            version=candidate.version,
            champion=judgement.champion,
            verdict=judgement.verdict.decision,
            reasons=judgement.verdict.reasons,
            **figures_of(judgement.evaluation),
            scores=[(candidate.folder / path).uri for path in judgement.scoring.files],
            training_scores=[(candidate.folder / path).uri for path in judgement.row_scores.training],
            holdout_scores=[(candidate.folder / path).uri for path in judgement.row_scores.holdout],
            report=(candidate.folder / judgement.report).uri,
        )

    def promote(self) -> RunResult:
        """Act on the verdict. If the champion has changed since, the candidate is judged against the new one."""
        for _ in range(JUDGING_ATTEMPTS):
            self._pointer = pointer = self._registry.pointer()
            if outcome := self._final_outcome(self._run.name):
                return self._result(outcome)
            champion = self._version(pointer.champion)
            if reason := self._why_stopped(champion, self._run.parent):
                return self._overtaken(reason)
            require_kept(pointer, self._validator.candidate.version)
            if (judgement := self._validator.validate(champion, pointer)) is None:
                return self._overtaken(_NOTHING_TO_JUDGE)
            if outcome := settle(self._validator, judgement, pointer, self._mode):
                self._pointer = self._registry.pointer()
                return self._result(outcome)
        raise TransientError(f"The champion changed {JUDGING_ATTEMPTS} times while this model was judged. Try again.")

    def _check_window(self) -> Window:
        """Go on from the rulings of the last champion before this day, and say what is being neglected."""
        config, registry, pointer, today = self._config, self._registry, self._pointer, self._days[-1]
        champions = [] if config.source.is_fixed else pointer.champions_before(self._day)
        before = registry.version(champions[-1]) if champions else None
        checker = Checker(config.check, config.logs, self._resources.work, has_champion=bool(before))
        earlier = [] if config.source.is_fixed else self._earlier_days()
        rulings = before.rulings_or_lineage if before else None
        window, self._days = check_window(self._converter, checker, earlier, today, pointer, rulings)
        notes = list(window.notes)
        mature = before and before.day - timedelta(max(config.logs.delays.values()))
        if mature and (lost := days_with_logs(config.logs, today, mature, earlier[0], pointer.exclusions)):
            notes.append(describe_lost(lost, self._day, config.train.window_days + (earlier[0] - mature).days))
        if is_overdue(registry.names(), pointer, config.gc):
            notes.append("Warning: `daybreak gc CONFIG` is overdue. Until it runs, storage grows with every day.")
        return window.model_copy(update={"notes": notes})

    def _earlier_days(self) -> list[date]:
        config = self._config
        return earlier_days(self._day, config.holdout, config.train.window_days, config.logs.delays)

    def _was_promoted_in_format_1(self) -> bool:
        """Tell whether an earlier release, with fewer checks, has finished the day on these very logs."""
        digests = self._days[-1].digests
        versions = (self._registry.version(name) for name in self._pointer.succession if day_of_run(name) == self._day)
        return any(
            each.format_version == 1 and digests == {log.digest for log in each.logs if log.day == self._day}
            for each in versions
        )

    def _warm_up(self, request: RunRequest, scored_rows: int) -> None:
        """Start training's rank, and load what scores in this process, so that the two starts overlap."""
        is_trained = (self._resources.folder_of(request.name) / TRAINING_FILE).exists()
        is_small = self._resources.sized_for(scored_rows=scored_rows).is_in_driver
        if self._until in ("validate", "promote") and is_small and not is_trained:
            kind_of(self._config.model).warm_up(self._config.train, has_own_code=request.settings.code is not None)

    def _plan(self, request: RunRequest, champion: Version | None) -> Run:
        """Plan the run and store it. One with nothing to do is not kept, as another champion may leave more."""
        config, resources = self._config, self._resources
        reviewer = Reviewer(
            request, self._window, self._days, self._pointer, resources, config.logs, config.check, config.gate
        )
        run = make_run(request, self._days, champion, resources, reviewer.review())
        for note in run.notes:
            progress.say(note)
        has_work = run.training_rows and run.holdout_rows
        return once(self._resources.folder_of(run.name) / PLAN_FILE, Run, lambda: run) if has_work else run

    def _version(self, name: str | None) -> Version | None:
        """Read a version, with what it has learnt of this run's days. A fixed data set may hold any day's rows."""
        since = date.min if self._config.source.is_fixed else self._window.days[0].day - LARGEST_SHIFT
        return self._registry.with_lineage(self._registry.version(name), since) if name else None

    def _final_outcome(self, name: str) -> Outcome | None:
        outcomes = self._registry.outcomes(name)
        return final_outcome(outcomes, self._pointer, self._config.gate, self._window.days[-1], self._mode)

    def _why_stopped(self, champion: Version | None, parent: str | None) -> str | None:
        reach = len(self._earlier_days())
        return why_stopped(self._registry, self._pointer, champion, self._window.days, parent, reach)

    def _overtaken(self, reason: str) -> RunResult:
        """End a run that has lost a race. Its version may have been stored already."""
        for stored in self._registry.outcomes(self._validator.candidate.version):
            is_dry_run = self._mode == "dry_run"
            outcome = stored.model_copy(update={"status": "skipped", "reasons": [reason], "is_dry_run": is_dry_run})
            self._registry.record(outcome)
            return self._result(outcome)
        return self._ended("skipped", reason)

    def _ended(self, status: Status, *reasons: str, report: str | None = None) -> RunResult:
        return RunResult(
            day=self._day,
            status=status,
            champion=self._pointer.champion,
            reasons=list(reasons),
            notes=self._window.notes,
            rows=RunRows(**dict(self._days[-1].manifest.rows)),
            report=report,
        )

    def _result(self, outcome: Outcome) -> RunResult:
        return result_of(self._registry, outcome, self._registry.marked(self._pointer))


def _request(config: Config, window: Window, today: CleanDay) -> RunRequest:
    """Take from the config all that decides what is learnt."""
    features, kind = resolve_features(config.logs, today.conversion.columns), kind_of(config.model)
    features = features.with_lengths(today.manifest.vector_lengths)
    kind.check_features(config.model, [feature.name for feature in features.entries])
    meaning = Meaning.of(config.logs, column_types(features))
    settings = RunSettings(
        features=features,
        model=config.model,
        train=config.train.at_speed_of(TrainConfig(workers=1)),
        holdout=config.holdout,
        meaning=meaning,
        ordering=Ordering.of(config.source, config.timezone, meaning),
        origins=dict.fromkeys(today.conversion.joined, "joined") | dict.fromkeys(config.source.derive, "derived"),
        code=kind.code_id(config.model, config.local_folder),
        tables=config.export.tables,
        tasks=tasks_of(config.logs.tasks, config.logs.delays),
        score=config.score,
        delays={task: delay for task, delay in config.logs.delays.items() if delay},
    )
    name = run_name(config.features, settings, window.days, window.slow)
    return RunRequest(name=name, days=window.days, settings=settings, slow=window.slow)


def _require_scored_columns(config: Config, columns: list[str]) -> None:
    gate, row_id = config.gate, config.model.id_column
    for key, names in (("gate.slices", gate.slices), ("gate.group_by", [gate.group_by]), ("model.row_id", [row_id])):
        for name in filter(None, names):
            if not resolve(name, columns):
                raise missing_column("The log", name, key, columns)
