"""Search a model's settings by replays, and confirm the best on later days, which the search has not seen."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date

import optuna

from daybreak import progress
from daybreak.config.differences import as_written
from daybreak.config.root import Config
from daybreak.errors import PermanentError
from daybreak.evaluation.metrics import Evaluation, Interval
from daybreak.record import Record
from daybreak.run.replay import NoLabelsError, Replay, Replayer
from daybreak.spark import Cluster
from daybreak.storage.location import AccessError, DamagedError

RANDOM_TRIALS = 6
"""After these, Optuna proposes settings near the best so far."""

Settings = dict[str, object]
"""Values by dotted key."""


class Trial(Record):
    settings: Settings
    auc_gain: float | None = None
    concordance_gain: float | None = None
    """The main task's, over the config as it is, on the days of the search. None where the trial failed."""
    error: str | None = None

    @property
    def gain(self) -> float | None:
        return self.concordance_gain if self.auc_gain is None else self.auc_gain


class Tuned(Record):
    """What `tune` found."""

    settings: Settings
    """The keys to set. There are none unless, on the confirmation days, the best trial is clearly ahead on the main
    task and clearly behind on no other."""
    auc_gain: Interval | None
    concordance_gain: Interval | None
    """The best trial's, on those days."""
    task_gains: dict[str, Interval]
    best: Trial
    search_days: list[date]
    confirmation_days: list[date]
    group_by: str | None
    trials: list[Trial]
    notes: list[str]


def tune(load: Callable[[Sequence[str]], Config], cluster: Cluster, first: date, last: date, trials: int) -> Tuned:
    """Search what the config's kind of model says is worth searching. `load` gives the config with overrides.

    The search is seeded and replays are kept, so a repeat proposes the same trials and finds the finished ones done.
    """
    config = load([])
    if not (space := config.model.search_space(config.train)):
        raise PermanentError(f"kind: {config.model.kind} has no settings to search. Try your own with `compare`.")
    with Replayer(config, cluster, first, last) as replayer:
        replayer.require_days(3, "one to learn, one to search on and one to confirm on")
        search, confirmation = part_days(replayer.days)
        untuned = replayer.replay(config, "as it is")
        for days in (search[1:], confirmation):
            replayer.pair([untuned, untuned], days)  # refuses days that cannot be scored, before the search

        def attempt(settings: Settings) -> Trial:
            try:
                with progress.silenced():
                    replay = replayer.replay(load(overrides(settings)), "trial", search)
                found = replayer.pair([untuned, replay], search[1:]).against_first[0]
            except (AccessError, DamagedError):
                raise
            except PermanentError as error:
                return Trial(settings=settings, error=str(error))
            gain = found.ranking_gain
            return Trial(settings=settings, **{f"{found.metrics.ranking.name}_gain": gain and gain.value})

        done = _search(space, attempt, trials)
        if (best := max(done, key=_merit)).gain is None:
            raise PermanentError(f"No trial could be judged. {best.error or 'The days need rows whose labels differ.'}")
        tuned = replayer.replay(load(overrides(best.settings)), "confirm the best")
        confirmed = replayer.pair([untuned, tuned], confirmation)
        main, sides = confirmed.against_first[0], _side_tasks(replayer, untuned, tuned, confirmation)
    found, gain = main.model_copy(update={"side_tasks": sides}), main.ranking_gain
    gains = {name: each.ranking_gain for name, each in found.named_tasks.items() if each.ranking_gain}
    worse = [name for name, each in gains.items() if name != main.task and each.high < -(config.gate.max_auc_loss or 0)]
    return Tuned(
        settings=best.settings if gain and gain.low > 0 and not worse else {},
        auc_gain=main.gain(),
        concordance_gain=main.gain("concordance"),
        task_gains=gains,
        best=best,
        search_days=search[1:],
        confirmation_days=confirmed.days,
        group_by=replayer.group_by,
        trials=done,
        notes=[
            *confirmed.notes,
            *(f"The best trial is clearly worse for {name}." for name in worse),
            *dict.fromkeys(f"A trial failed: {each.error}" for each in done if each.error),
        ],
    )


def _side_tasks(replayer: Replayer, untuned: Replay, tuned: Replay, days: Sequence[date]) -> tuple[Evaluation, ...]:
    found = []
    for task in untuned.tasks[1:]:
        with suppress(NoLabelsError):
            found += replayer.pair([untuned, tuned], days, [task.name] * 2).against_first
    return tuple(found)


def part_days(days: Sequence[date]) -> tuple[list[date], list[date]]:
    """Keep the last third of the days, and at least one, from the search."""
    kept = max(1, len(days) // 3)
    return list(days[:-kept]), list(days[-kept:])


def overrides(settings: Settings) -> list[str]:
    return [f"{key}={as_written(value)}" for key, value in settings.items()]


def _search(space: dict[str, Sequence[object]], attempt: Callable[[Settings], Trial], trials: int) -> list[Trial]:
    """Try up to so many different settings. A key's values are in order, so Optuna searches their places."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=0)
    study, done = optuna.create_study(direction="maximize", sampler=sampler), dict[str, Trial]()
    with progress.bar("tune", trials) as advance:
        while len(done) < trials and len(study.trials) < 10 * trials:
            asked = study.ask()
            settings = {key: values[asked.suggest_int(key, 0, len(values) - 1)] for key, values in space.items()}
            if (name := repr(settings)) not in done:
                done[name] = attempt(settings)
                advance(len(done), f"best gain {max(map(_merit, done.values())):+.4f}")
            study.tell(asked, _merit(done[name]))
    return list(done.values())


def _merit(trial: Trial) -> float:
    return -1 if trial.gain is None else trial.gain
