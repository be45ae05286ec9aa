"""The commands that improve a model and store no version: `compare`, `tune` and `explain`."""

import shlex
from collections.abc import Callable, Sequence
from datetime import date
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from daybreak.cli.options import AsJson, ConfigPath, Overrides, VersionName, day_of, load
from daybreak.cli.output import print_json, print_lines, print_table, shown
from daybreak.errors import PermanentError

if TYPE_CHECKING:
    from daybreak.config.root import Config
    from daybreak.evaluation.importance import Importances
    from daybreak.spark import Cluster
    from daybreak.tasks.task import AnyTask

T = TypeVar("T")
First = Annotated[str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day. It is learnt, not scored.")]
Last = Annotated[str | None, typer.Option("--to", metavar="YYYY-MM-DD", help="By default the last complete day.")]


def compare(
    config_path: ConfigPath,
    first: First,
    others: Annotated[
        list[str] | None, typer.Argument(metavar="[OTHER]...", help="Configs to compare it with.")
    ] = None,
    last: Last = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="For the page. By default a file in this folder.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Replay days for each config and for a regression on each label, scoring each day before learning it."""
    paths = [config_path, *(others or [])]
    for path in paths:
        if [*paths, "regression"].count(path) > 1:
            raise PermanentError(f"Two results would be named {path}. Give each config once, under a name of its own.")
    configs = {path: load(path, overrides) for path in paths}
    config = configs[config_path]
    days = _days(first, last, config)

    from daybreak.reports.pages import render
    from daybreak.run import compare
    from daybreak.storage.uris import locate

    page = locate(output or f"{config.name}-compare.html")
    found = _on_spark(config, days[1], lambda cluster: compare.compare(configs, cluster, *days))
    page.write(render("compare.html", name=config.name, tables=list(found.tables()), **dict(found)))
    if as_json:
        print_json(found.model_dump(mode="json") | {"report": page.uri})
        return
    print_lines(f"{found.rows:,} rows of {_span(found.days)}, each scored before it was learnt.", "")
    for task, metrics, figures in found.tables():
        (base, _), *rest = figures.items()
        ranking, loss = metrics.ranking, metrics.plain_loss
        rows = (
            [name, getattr(each, ranking.name), None if name == base else each.gain, getattr(each, loss.name)]
            for name, each in figures.items()
        )
        print_table([task, ranking.noun, "gain over the first", loss.noun], rows)
        print_lines("", *(f"{name} is {each.gain.verdict} {base}." for name, each in rest if each.gain), "")
    print_lines(_intervals(found.group_by), *found.notes, f"The curves by day: {page}")


def tune(
    config_path: ConfigPath,
    first: First,
    last: Last = None,
    trials: Annotated[int, typer.Option(min=1, help="How many settings to try, a replay each.")] = 20,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Search the settings that matter by replays, confirm the best on later days, and print the keys to set."""
    config = load(config_path, overrides)
    days = _days(first, last, config)

    from daybreak.run import tune

    def load_with(more: Sequence[str]) -> "Config":
        return load(config_path, [*(overrides or []), *more])

    found = _on_spark(config, days[1], lambda cluster: tune.tune(load_with, cluster, *days, trials))
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    ranked = sorted(found.trials, key=lambda each: (each.gain is None, -(each.gain or 0)))[:5]
    print_lines(
        f"The best of {len(found.trials)} trials, against the config as it is, on {_span(found.search_days)}:", ""
    )
    rows = ([*map(str, each.settings.values()), each.gain and f"{each.gain:+.4f}"] for each in ranked)
    print_table([*found.best.settings, "concordance gain" if found.best.auc_gain is None else "AUC gain"], rows)
    gain = found.auc_gain or found.concordance_gain
    print_lines(
        "",
        f"On {_span(found.confirmation_days)}, which the search did not use, the first gains {shown(gain)}.",
        *(f"  {name}: {shown(each)}" for name, each in found.task_gains.items()),
        _intervals(found.group_by),
        *found.notes,
        "",
    )
    if found.settings:
        flags = [text for override in tune.overrides(found.settings) for text in ("--set", override)]
        lines = (f"  {override.replace('=', ': ', 1)}" for override in tune.overrides(found.settings))
        print_lines("Set these keys:", *lines, f"On the command line: {shlex.join(flags)}")
    else:
        print_lines("Nothing clearly beats the config as it is. Keep its settings.")


def explain(
    config_path: ConfigPath, version: VersionName = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Show the AUC or concordance that the champion, or another version, loses on its holdout without each feature."""
    config = load(config_path, overrides)

    from daybreak.registry.store import Registry
    from daybreak.run import explain
    from daybreak.run.resources import Resources

    registry = Registry(config.registry_location)
    chosen = registry.find(version)

    def explained(cluster: "Cluster") -> explain.Explained:
        resources = Resources(cluster, config.work_location, registry)
        return explain.explain(chosen, config.logs, config.gate.group_by, resources)

    found = _on_spark(config, chosen.day, explained)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    for task in chosen.tasks:
        if each := found.tasks.get(task.name) if found.tasks else found:
            _print_importances(f"For {task.name}, {found.version}" if found.tasks else found.version, task, each)
    print_lines(_intervals(found.group_by))


def _print_importances(whose: str, task: "AnyTask", found: "Importances") -> None:
    ranking, most = task.metrics.ranking, max((each.loss for each in found.features), default=0)
    figure = f"{'an' if ranking.noun == 'AUC' else 'a'} {ranking.noun} of {getattr(found, ranking.name):.4f}"
    print_lines(f"{whose} has {figure} on {found.rows:,} rows that it has not learnt.", "")
    rows = (
        [
            each.name,
            {"value": each.loss, "low": each.low, "high": each.high},
            "#" * max(1, round(24 * each.loss / most)) if each.low > 0 else "",
        ]
        for each in found.features
    )
    print_table(["feature", f"{ranking.noun} lost when it is shuffled", ""], rows)
    print_lines("")


def _on_spark(config: "Config", day: date, work: Callable[["Cluster"], T]) -> T:
    """Do the work, and again if it meets a damaged file in the workdir. Spark starts only if it is needed."""
    from daybreak.run.repair import with_repairs
    from daybreak.spark import Cluster

    with Cluster(config.spark) as cluster:
        return with_repairs(config.work_location, day, lambda _: work(cluster))


def _days(first: str, last: str | None, config: "Config") -> tuple[date, date]:
    start, end = day_of(first, config), day_of(last, config)
    if start > end:
        raise PermanentError(f"--from, {start}, is after --to, {end}. Give the earlier day first.")
    return start, end


def _span(days: list[date]) -> str:
    return f"{days[0]} to {days[-1]}" if len(days) > 1 else str(days[0])


def _intervals(group_by: str | None) -> str:
    if group_by:
        return f"Intervals are 95%, and allow for rows that share a {group_by}."
    return "Intervals are 95%, and take rows as independent. If users repeat, name their id in gate.group_by."
