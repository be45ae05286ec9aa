"""Compare configs with the first of them, and with a regression for each label, by replaying the same days."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from daybreak import progress
from daybreak.config.root import Config
from daybreak.config.tasks import TaskConfig
from daybreak.errors import PermanentError
from daybreak.evaluation.metrics import Comparison, Estimate, Evaluation, Interval, Metrics
from daybreak.models import kinds
from daybreak.record import Record
from daybreak.rows.expressions import Expression
from daybreak.rows.meaning import Meaning
from daybreak.run.replay import Paired, Replay, Replayer
from daybreak.spark import Cluster
from daybreak.storage.location import AccessError, DamagedError
from daybreak.tasks.metrics import BINARY, Scorecard

REGRESSION = "regression"


class Figures(Metrics):
    """A config's metrics, and its paired differences from the first config's."""

    auc_gain: Interval | None
    group_auc_gain: Interval | None
    logloss_change: Interval | None
    concordance_gain: Interval | None
    rmse_change: Interval | None

    @property
    def gain(self) -> Interval | None:
        return self.auc_gain or self.concordance_gain


class DayFigures(Figures):
    day: date
    rows: int


class TaskFigures(Figures):
    days: list[DayFigures]


class ConfigFigures(TaskFigures):
    """The main task's figures, and then, where the first config has `tasks`, those of each by name."""

    name: str
    tasks: dict[str, TaskFigures]


class Compared(Record):
    """What `compare` found."""

    days: list[date]
    """Those that were scored."""
    rows: int
    group_by: str | None
    """The id whose repeats the intervals allow for."""
    results: list[ConfigFigures]
    notes: list[str]

    def tables(self) -> Iterator[tuple[str, Scorecard, dict[str, TaskFigures]]]:
        """Yield each task's name, metrics, and figures by config. A `label` has no name."""
        for task in self.results[0].tasks or [""]:
            found = {each.name: own for each in self.results if (own := each.tasks.get(task) if task else each)}
            yield task, found[self.results[0].name].scorecard or BINARY, found


def compare(configs: Mapping[str, Config], cluster: Cluster, first: date, last: date) -> Compared:
    """Replay the days for each config, given by name, and for a regression on each of the first one's labels alone."""
    (base_name, base), *others = configs.items()
    own_names = {name: _shared_tasks(base_name, base, name, config) for name, config in configs.items()}
    main, paired, notes = next(iter(base.logs.tasks)), dict[str, tuple[list[str], Paired]](), list[str]()
    with Replayer(base, cluster, first, last) as replayer:
        replayer.require_days(2, "one to learn and one to score")
        for _, config in others:
            replayer.convert(config)  # so that a mistake in the last is found before the first has trained
        replays = {name: replayer.replay(config, name) for name, config in configs.items()}
        for task in base.logs.tasks:
            title = f"{REGRESSION} for {task}" if base.tasks else REGRESSION
            names = {name: own[task] for name, own in own_names.items() if task in own}
            try:
                replays[title] = replayer.replay(_regression(_alone(base, task, replayer), replayer), title)
                played = [*(replays[name] for name in names), replays[title]]
                paired[task] = [*names, REGRESSION], replayer.pair(played, names=[*names.values(), task])
            except PermanentError as error:
                if task == main or isinstance(error, AccessError | DamagedError):
                    raise
                notes.append(f"{task} is not compared. {error}")
    figures = {task: _task_figures(names, found.against_first) for task, (names, found) in paired.items()}
    results = [
        ConfigFigures(
            name=name,
            **dict(own),
            tasks={task: each[name] for task, each in figures.items() if base.tasks and name in each},
        )
        for name, own in figures[main].items()
    ]
    notes += [f"{task}: {note}" if base.tasks else note for task, (_, found) in paired.items() for note in found.notes]
    notes += [note for name, replay in replays.items() for note in _gate_notes(name, replay)]
    for name, config in others:
        if unshared := [task for task in config.tasks if task not in own_names[name].values()]:
            notes.append(f"{name}: {base_name} has no task like {', '.join(unshared)}. For those, name it first.")
    days, rows = paired[main][1].days, paired[main][1].against_first[0].rows
    return Compared(days=days, rows=rows, group_by=replayer.group_by, results=results, notes=notes)


def _shared_tasks(base_name: str, base: Config, name: str, config: Config) -> dict[str, str]:
    """Give a config's name for each of the first one's tasks that it has. It must have the main one, on like rows."""
    ours, theirs = Meaning.of(base.logs, {}), Meaning.of(config.logs, {})
    shared, changed = ours.counterparts(theirs), [key for key in ours.changed_targets(theirs) if key != "label"]
    for key in changed if ours.main_task in shared else ["label"]:
        before, after = getattr(ours, key), getattr(theirs, key)
        found = f"{before!r} and {after!r}" if before != after else f"{before!r} is derived in another way"
        raise PermanentError(
            f"{base_name} and {name} have a different {key} ({found}), so their figures would answer different "
            f"questions. Give both the same {key}."
        )
    return shared


def _alone(base: Config, name: str, replayer: Replayer) -> Config:
    """Make a config that has only this task. It rejects the rows that lack the label, however many they are."""
    if not base.tasks:
        return base

    def sql(name: str) -> str:
        task = base.tasks[name]
        own = f"CAST(({Expression(name, task.label).to_sql(replayer.columns)}) AS DOUBLE)"
        return f"IF(({sql(task.given)}) = 0, 0, {own})" if task.given else own

    task, check = base.tasks[name], base.check.model_copy(update={"max_rejected_share": None})
    alone = TaskConfig(label=sql(name) if task.given else task.label, kind=task.kind)
    source = base.logs.after(base.logs.delays[name]).source
    return base.model_copy(update={"source": source, "tasks": {name: alone}, "score": None, "check": check})


def _regression(base: Config, replayer: Replayer) -> Config:
    """Make the config of a regression that is fitted afresh each day, on the window: logistic, or Poisson's.

    Its penalty is the one that does best on the first day's holdout, which is no part of the comparison.
    """

    def holdout_loss(config: Config) -> float:
        with progress.silenced():
            return replayer.replay(config, REGRESSION, replayer.days[:2]).days[0].holdout_loss or math.inf

    features = base.features
    if base.model.entities:  # a regression has none, so a pattern that matches only them would match nothing
        features = features.model_copy(update={"categorical": replayer.categorical})
    if replayer.is_small:  # as a network has
        features = features.replacing_min_count(None, 1)
    afresh = {"features": features, "train": base.train.model_copy(update={"warm_start": False})}
    with progress.timed("choose the regression's penalty"):
        tried = (base.model_copy(update=afresh | {"model": model}) for model in kinds.regressions())
        return min(tried, key=holdout_loss)


def _task_figures(names: Sequence[str], against_first: Sequence[Evaluation]) -> dict[str, TaskFigures]:
    figures = {}
    for at, name in enumerate(names):
        found = against_first[max(0, at - 1)]
        days = sorted(found.slices, key=lambda each: str(each.value))
        by_day = [DayFigures(day=each.value, rows=each.rows, **dict(_figures(each, at == 0))) for each in days]
        figures[name] = TaskFigures(days=by_day, **dict(_figures(found, at == 0)))
    return figures


def _figures(found: Comparison, is_first: bool) -> Figures:
    """Take one side of a comparison, in which the first config is the champion."""

    def gain(metric: str) -> Interval | None:
        if is_first:
            return Estimate(value=0, error=0).as_interval() if found.of_champion(metric) else None
        return found.gain(metric)

    metrics = found.champion if is_first and found.champion else found.candidate
    return Figures(
        **dict(metrics),
        auc_gain=gain("auc"),
        group_auc_gain=gain("group_auc"),
        logloss_change=gain("logloss"),
        concordance_gain=gain("concordance"),
        rmse_change=gain("rmse"),
    )


def _gate_notes(name: str, replay: Replay) -> Iterator[str]:
    statuses = Counter(each.status for each in replay.days if each.status in ("promoted", "rejected", "held"))
    if declined := statuses["rejected"] + statuses["held"]:
        yield f"{name}: the gate declined {declined} of its {statuses.total()} models."
    if days := sum(bool(each.scores) and not each.had_champion for each in replay.days):
        yield f"{name}: on {days} of the days it had no champion, so its newest model is scored instead."
