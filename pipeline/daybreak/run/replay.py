"""Replay days: run each as the daily loop would, and score it with the champion of the day before.

A replay has a workdir and a registry of its own, which end with it. It shares the real workdir's clean rows, and leaves
only its scores there. They are found again by the config and the logs, so an interrupted comparison goes on.
"""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from importlib import metadata

from pydantic import AliasChoices, Field

from daybreak import progress
from daybreak.config.gate import GateConfig
from daybreak.config.logs import LogsConfig
from daybreak.config.root import Config
from daybreak.distributed.launcher import ranks_in_this_process
from daybreak.errors import PermanentError
from daybreak.evaluation.evaluate import evaluate
from daybreak.evaluation.grouping import user_column
from daybreak.evaluation.metrics import Evaluation
from daybreak.evaluation.pairing import DAY, SCORE, pair_scores
from daybreak.evaluation.scoring import StoredModel, score_holdout
from daybreak.ingest.convert import Converter
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.manifest import CleanDay
from daybreak.models.kinds import kind_of
from daybreak.record import Record, fingerprint
from daybreak.registry.store import Registry
from daybreak.registry.versions import Status
from daybreak.rows.inputs import resolve_features
from daybreak.rows.names import LABEL
from daybreak.run.history import Historian
from daybreak.run.leases import running
from daybreak.run.repair import scratch_folder
from daybreak.run.resources import Resources
from daybreak.run.results import RunResult, Stage
from daybreak.run.stages import run_day
from daybreak.spark import Cluster, InlineCluster
from daybreak.split.holdout import earlier_days
from daybreak.split.slow_labels import mature_ranges
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, once
from daybreak.tasks.task import ONE_TASK, AnyTask, tasks_of

SMALL_DAY_ROWS = 500_000
"""Up to here, starting Spark's jobs and the ranks takes longer than their work, so a replay stays in this process."""
LEAST_SHARED_ROWS = 0.9
"""Configs reject different rows, as they parse different columns. Below this share, they read different logs."""


class NoLabelsError(PermanentError):
    """None of the scored rows has a task's label."""


class ReplayedDay(Record):
    day: date
    scores: list[str]
    """Files within the workdir. There are none for bad data, or before the first model."""
    had_champion: bool
    """Until a model has passed the gate, the newest one scores the day."""
    status: Status | None
    """Of the day's own run. The last day is only checked, as no day is left to judge its model by."""
    holdout_loss: float | None = Field(validation_alias=AliasChoices("holdout_loss", "holdout_logloss"))
    """The main task's logloss or deviance."""


class Replay(Manifest):
    days: list[ReplayedDay]
    tasks: tuple[AnyTask, ...] = ONE_TASK


@dataclass(frozen=True)
class Paired:
    """Replays measured on the rows that they all scored."""

    days: list[date]
    against_first: list[Evaluation]
    """For each replay after the first: it as the candidate, and the first as the champion. The slices are the days."""
    notes: list[str]


class Replayer:
    """Replays one range of days for a config, and for others that read the same logs."""

    def __init__(self, config: Config, cluster: Cluster, first: date, last: date) -> None:
        if config.source.is_fixed:
            raise PermanentError(
                "This data set has no days to replay. Put {day} in source.path, or set source.timestamp. To judge a "
                "config on a fixed holdout, use `daybreak run --no-promote`."
            )
        self._config, self._spark, self._work = config, cluster, config.work_location
        self._range = [first + timedelta(offset) for offset in range((last - first).days + 1)]
        self._converters: list[tuple[LogsConfig, Converter]] = []
        self._leases = ExitStack()

    def __enter__(self) -> "Replayer":
        """Convert the range, and keep `gc` from its days."""
        found, config = self.convert(self._config), self._config
        self.days = [clean.day for clean in found]
        self.columns = found[0].conversion.columns
        self.categorical = resolve_features(config.logs, self.columns).categorical
        self.group_by = config.gate.group_by or user_column([each.name for each in self.categorical], found[0].files)
        self.is_small = max(clean.manifest.rows.kept for clean in found) <= SMALL_DAY_ROWS
        self._cluster = InlineCluster() if self.is_small else self._spark
        for day in self.days:
            self._leases.enter_context(running(self._work, day))
        return self

    def __exit__(self, *_: object) -> None:
        self._leases.close()

    def convert(self, config: Config) -> list[CleanDay]:
        """Convert the days of the range that have logs, or find them converted."""
        days = []
        for day in self._range:
            with suppress(NoRowsError):
                days.append(self._converter(config).convert(day, strict=True))
        if not days:
            raise PermanentError(
                f"There are no logs from {self._range[0]} to {self._range[-1]} at {config.source.path}. "
                "Check the days, and source.path."
            )
        return days

    def require_days(self, fewest: int, why: str) -> None:
        if len(self.days) < fewest:
            raise PermanentError(
                f"Too few days: from {self._range[0]} to {self._range[-1]} there are logs only for "
                f"{' and '.join(map(str, self.days))}. It takes at least {fewest}: {why}. Widen --from and --to."
            )

    def replay(self, config: Config, title: str, days: Sequence[date] = ()) -> Replay:
        """Replay these days, or by default all; or find them replayed."""
        days, converter = days or self.days, self._converter(config)
        data, converters = [], [converter, *map(converter.after, sorted(set(config.logs.delays.values()) - {0}))]
        for day in (*earlier_days(days[0], config.holdout, config.train.window_days, config.logs.delays), *days):
            with suppress(PermanentError):
                for each in converters:
                    data.append((day, each.convert(day, strict=False).manifest.data_id))
        learning = (config.features, config.model, config.train.learning_settings(), config.holdout)
        code = (metadata.version("daybreak"), kind_of(config.model).code_id(config.model, config.local_folder))
        tasks = [list(config.tasks.items())] if config.tasks else []
        name = fingerprint(learning, config.check, config.gate, code, data, list(days), self.group_by, *tasks)
        folder = self._folder(name)
        return once(folder / "replay.json", Replay, lambda: self._play(config, title, days, folder))

    def pair(self, replays: Sequence[Replay], among: Sequence[date] = (), names: Sequence[str] = ()) -> Paired:
        """Measure each replay against the first, on all the days that they scored or on those `among` these.

        `names` has each one's name for the task that is measured. By default that is the main task.
        """
        names = names or [one.tasks[0].name for one in replays]
        tasks = [task for one, name in zip(replays, names, strict=True) for task in one.tasks if task.name == name]
        scores = [{each.day: [self._work / path for path in each.scores] for each in one.days} for one in replays]
        wanted = among or self.days[1:]
        days = [day for day in wanted if all(files.get(day) for files in scores)]
        if not days:
            raise PermanentError(
                f"No day from {wanted[0]} to {wanted[-1]} could be scored: they fail their data check, or no model "
                "could be made before them. `daybreak check` says why a day fails. Choose other days."
            )
        left_out = ", ".join(str(day) for day in wanted if day not in days)
        notes = [f"Not scored, for bad data or for want of an earlier model: {left_out}."] if left_out else []
        measured = GateConfig(slices=(DAY,), group_by=self.group_by).model_copy(update={"max_slice_values": len(days)})
        with scratch_folder(self._work, self.days[-1]) as folder:
            by_day = [{day: each[day] for day in days} for each in scores]
            files, shared = pair_scores(self._cluster, by_day, tasks, folder)
            if shared < LEAST_SHARED_ROWS:
                raise PermanentError(
                    f"The configs have only {shared:.0%} of their rows in common, so they cannot be compared. Give "
                    "them the same source.path, source.timestamp and timezone."
                )
            if not files:
                raise NoLabelsError(
                    f"No row from {days[0]} to {days[-1]} has a label for {names[0]}. Choose other days."
                )
            pairs = ([str(at), "0"] for at in range(1, len(replays)))
            paired = [tasks[0].model_copy(update={"label_column": LABEL})]
            found = [evaluate(self._cluster, files, pair, measured, clustered=True, tasks=paired)[0] for pair in pairs]
        if shared < 1:
            notes.append(f"Only the {shared:.2%} of rows that every config keeps are compared.")
        return Paired(days, found, notes)

    def _play(self, config: Config, title: str, days: Sequence[date], folder: Location) -> Replay:
        replayed = list[ReplayedDay]()
        is_here = (
            self.is_small and not config.train.hosts and not config.train.hostfile and config.train.device != "gpu"
        )
        with (
            scratch_folder(self._work, self.days[-1]) as scratch,
            progress.bar(title, len(days)) as advance,
            ranks_in_this_process() if is_here else nullcontext(),
        ):
            own = config.model_copy(update={"workdir": scratch.uri, "registry": (scratch / "registry").uri})
            for done, day in enumerate(days, 1):
                with progress.silenced(), suppress(NoRowsError):
                    replayed.append(self._play_day(own, day, "check" if day == days[-1] else "promote", folder))
                advance(done, str(day))
        return Replay(days=replayed, tasks=tasks_of(config.logs.tasks))

    def _play_day(self, config: Config, day: date, until: Stage, folder: Location) -> ReplayedDay:
        """Run a day and, unless its data is bad, score it with the model that was in use before."""
        registry, converter = Registry(config.registry_location), self._converter(config)
        champion = registry.pointer().champion
        in_use = champion or max(registry.names(), default=None)
        result = run_day(config, self._cluster, day, until, converter=converter)
        status, metrics = (result.status, result.metrics) if isinstance(result, RunResult) else (None, None)
        files = []
        if in_use and status != "bad_data":
            today, resources = converter.convert(day, strict=True), Resources(self._cluster, self._work, registry)
            rows = mature_ranges([today], config.logs, converter, self._work)
            historian = Historian(resources, config.logs, config.work_location, [today], base=max(registry.names()))
            models = {SCORE: historian.prepare(StoredModel(registry.folder(in_use), kind_of(config.model)), rows)}
            tasks, measured = tasks_of(config.logs.tasks), GateConfig(group_by=self.group_by)
            files = score_holdout(self._cluster, self._work, rows, models, tasks, measured, folder)
        return ReplayedDay(
            day=day,
            scores=[file.relative_to(self._work) for file in files],
            had_champion=champion is not None,
            status=status,
            holdout_loss=(metrics.logloss or metrics.deviance) if metrics else None,
        )

    def _converter(self, config: Config) -> Converter:
        """Give the converter for a config's logs. Whatever its name, it shares the clean rows of the same files."""
        for other, converter in self._converters:
            if other == config.logs:
                return converter
        is_same = (config.source.path, config.folder) == (self._config.source.path, self._config.folder)
        converter = Converter(config.logs, self._work if is_same else config.work_location, self._spark, is_guest=True)
        self._converters.append((config.logs, converter))
        return converter

    def _folder(self, name: str) -> Location:
        """Name a folder by a day that is leased, as `gc` goes by that."""
        return self._work / f"replays/{self.days[-1]}-{name}"
