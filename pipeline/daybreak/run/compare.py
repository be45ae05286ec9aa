"""Compare configs with the first of them, and with a logistic regression, by replaying the same days."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date

from daybreak import progress
from daybreak.config.root import Config
from daybreak.errors import PermanentError
from daybreak.evaluation.metrics import Comparison, Estimate, Interval, Metrics
from daybreak.models import kinds
from daybreak.record import Record
from daybreak.rows.meaning import Meaning
from daybreak.run.replay import Replay, Replayer
from daybreak.spark import Cluster

REGRESSION = "regression"


class Figures(Metrics):
    """A config's metrics, and its paired differences from the first config's."""

    auc_gain: Interval | None
    group_auc_gain: Interval | None
    logloss_change: Interval | None


class DayFigures(Figures):
    day: date
    rows: int


class ConfigFigures(Figures):
    name: str
    days: list[DayFigures]


class Compared(Record):
    """What `compare` found."""

    days: list[date]
    """Those that were scored."""
    rows: int
    group_by: str | None
    """The id whose repeats the intervals allow for."""
    results: list[ConfigFigures]
    notes: list[str]


def compare(configs: Mapping[str, Config], cluster: Cluster, first: date, last: date) -> Compared:
    """Replay the days for each config, given by name, and for a regression on the first one's features."""
    (base_name, base), *others = configs.items()
    for name, config in others:
        _require_same_question(base_name, base, name, config)
    with Replayer(base, cluster, first, last) as replayer:
        replayer.require_days(2, "one to learn and one to score")
        for _, config in others:
            replayer.convert(config)  # so that a mistake in the last is found before the first has trained
        replays = {name: replayer.replay(config, name) for name, config in configs.items()}
        replays[REGRESSION] = replayer.replay(_regression(base, replayer), REGRESSION)
        paired = replayer.pair(list(replays.values()))
    results = []
    for at, name in enumerate(replays):
        found = paired.against_first[max(0, at - 1)]
        days = sorted(found.slices, key=lambda each: str(each.value))
        by_day = [DayFigures(day=each.value, rows=each.rows, **dict(_figures(each, at == 0))) for each in days]
        results.append(ConfigFigures(name=name, days=by_day, **dict(_figures(found, at == 0))))
    notes = [*paired.notes, *(note for name, replay in replays.items() for note in _gate_notes(name, replay))]
    rows = paired.against_first[0].rows
    return Compared(days=paired.days, rows=rows, group_by=replayer.group_by, results=results, notes=notes)


def _require_same_question(base_name: str, base: Config, name: str, config: Config) -> None:
    ours, theirs = Meaning.of(base.logs, {}), Meaning.of(config.logs, {})
    for key in ours.changed_targets(theirs):
        before, after = getattr(ours, key), getattr(theirs, key)
        found = f"{before!r} and {after!r}" if before != after else f"{before!r} is derived in another way"
        raise PermanentError(
            f"{base_name} and {name} have a different {key} ({found}), so their figures would answer different "
            f"questions. Give both the same {key}."
        )


def _regression(base: Config, replayer: Replayer) -> Config:
    """Make the config of a regression that is fitted afresh each day, on the window.

    Its penalty is the one that does best on the first day's holdout, which is no part of the comparison.
    """

    def holdout_logloss(config: Config) -> float:
        with progress.silenced():
            return replayer.replay(config, REGRESSION, replayer.days[:2]).days[0].holdout_logloss or math.inf

    features = base.features
    if base.model.entities:  # a regression has none, so a pattern that matches only them would match nothing
        features = features.model_copy(update={"categorical": replayer.categorical})
    if replayer.is_small:  # as a network has
        features = features.replacing_min_count(None, 1)
    afresh = {"features": features, "train": base.train.model_copy(update={"warm_start": False})}
    with progress.timed("choose the regression's penalty"):
        tried = (base.model_copy(update=afresh | {"model": model}) for model in kinds.regressions())
        return min(tried, key=holdout_logloss)


def _figures(found: Comparison, is_first: bool) -> Figures:
    """Take one side of a comparison, in which the first config is the champion."""

    def gain(metric: str) -> Interval | None:
        if is_first:
            return Estimate(value=0, error=0).as_interval() if found.of_champion(metric) else None
        return found.gain(metric)

    metrics = found.champion if is_first and found.champion else found.candidate
    return Figures(
        **dict(metrics), auc_gain=gain("auc"), group_auc_gain=gain("group_auc"), logloss_change=gain("logloss")
    )


def _gate_notes(name: str, replay: Replay) -> Iterator[str]:
    statuses = Counter(each.status for each in replay.days if each.status in ("promoted", "rejected", "held"))
    if declined := statuses["rejected"] + statuses["held"]:
        yield f"{name}: the gate declined {declined} of its {statuses.total()} models."
    if days := sum(bool(each.scores) and not each.had_champion for each in replay.days):
        yield f"{name}: on {days} of the days it had no champion, so its newest model is scored instead."
