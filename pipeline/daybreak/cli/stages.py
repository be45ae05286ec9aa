"""`run`, each of its stages alone, and promotion by a person's leave."""

import shlex
from collections.abc import Callable
from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from daybreak.cli.options import AsJson, ConfigPath, DagRun, Day, Overrides, Reason, VersionName, day_of, load
from daybreak.cli.output import print_json, print_lines, print_result, print_table, shown
from daybreak.cli.registry import promote_by_force
from daybreak.cli.serving import with_publishing
from daybreak.errors import PermanentError

if TYPE_CHECKING:
    from daybreak.config.root import Config
    from daybreak.run.results import Stage
    from daybreak.run.state import Mode


def run(
    config_path: ConfigPath,
    day: Day = None,
    first: Annotated[
        str | None, typer.Option("--from", metavar="YYYY-MM-DD", help="Run each day from this one.")
    ] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day to run.")] = None,
    no_promote: Annotated[bool, typer.Option("--no-promote", help="Judge, and leave the champion alone.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
    dag_run: DagRun = None,
) -> None:
    """Run all stages: from a day's raw logs to a verdict, and a new champion if it passes."""
    config = load(config_path, overrides)
    mode: Mode = "dry_run" if no_promote else "promote"
    if first is None and last is None:
        result = _run_until("promote", config, day_of(day, config), as_json, dag_run, mode, goes_on=False)
        _suggest_force(result, config_path, as_json)
    elif day is not None or first is None or day_of(first, config) > day_of(last, config):
        raise PermanentError("Give --day; or --from and --to, the earlier day first.")
    else:
        result = _run_days(config, day_of(first, config), day_of(last, config), as_json, mode)
        _suggest_force(result, config_path, as_json)


def promote(
    config_path: ConfigPath,
    day: Day = None,
    force: Annotated[bool, typer.Option("--force", help="Promote a stored version whatever the gate said.")] = False,
    version: VersionName = None,
    reason: Reason = "",
    overrides: Overrides = None,
    as_json: AsJson = False,
    dag_run: DagRun = None,
) -> None:
    """Store the day's model as a version, and make it champion if it has passed."""
    config = load(config_path, overrides)
    if force:
        promote_by_force(config, version, day_of(day, config), reason, as_json)
    elif version:
        raise PermanentError("--version goes with --force and --reason. Without them, give --day.")
    else:
        _suggest_force(_run_until("promote", config, day_of(day, config), as_json, dag_run), config_path, as_json)


def _command(stage: "Stage", description: str) -> Callable[..., None]:
    def command(
        config_path: ConfigPath,
        day: Day = None,
        overrides: Overrides = None,
        as_json: AsJson = False,
        dag_run: DagRun = None,
    ) -> None:
        config = load(config_path, overrides)
        _run_until(stage, config, day_of(day, config), as_json, dag_run)

    command.__name__, command.__doc__ = stage, description
    return command


STAGES = (
    _command("convert", "Convert a day's raw logs to clean Parquet."),
    _command("check", "Compare the day's data with recent good days."),
    _command("encode", "Extend the vocabularies, and write shuffled examples."),
    _command("shard", "Plan which rows each rank reads."),
    _command("train", "Train under horovodrun, and export a SavedModel."),
    _command("validate", "Score the candidate and the champion on the holdout, and judge."),
)


def _run_until(
    stage: "Stage",
    config: "Config",
    day: date,
    as_json: bool,
    dag_run: str | None,
    mode: "Mode" = "promote",
    goes_on: bool = True,
) -> dict[str, Any]:
    from daybreak.config.airflow import IMMATURE_EXIT_STATUS
    from daybreak.ingest.errors import ImmatureError
    from daybreak.run.stages import run_day
    from daybreak.run.status import Expectations
    from daybreak.spark import Cluster

    try:
        with Cluster(config.spark) as cluster:
            result = run_day(config, cluster, day, stage, mode, goes_on=goes_on, dag_run=dag_run).model_dump(
                mode="json"
            )
    except ImmatureError as error:
        error.exit_status = IMMATURE_EXIT_STATUS if dag_run else error.exit_status
        raise
    result = with_publishing(config, result) if result["stage"] == "promote" else result
    spelt_out = Expectations(config.uri).spelt_out
    result |= {key: list(map(spelt_out, result[key])) for key in ("reasons", "notes") if key in result}
    print_result(result, as_json)
    fail_on_bad_data([result])
    return result


def _suggest_force(result: dict[str, Any], config_path: str, as_json: bool) -> None:
    """Spell out the command that takes a held model."""
    if not as_json and result["status"] == "held":
        command = ["daybreak", "promote", config_path, "--force", "--version", result["version"], "--reason", "WHY"]
        print_lines("", f"To take this model, once: {shlex.join(command)}")


def _run_days(config: "Config", first: date, last: date, as_json: bool, mode: "Mode") -> dict[str, Any]:
    """Run each day in turn, and return the last result. One that is absent or bad does not stop those after it."""
    from daybreak import progress
    from daybreak.distributed.launcher import keeping_rank
    from daybreak.ingest.convert import Converter
    from daybreak.ingest.errors import NoRowsError
    from daybreak.run.stages import run_day
    from daybreak.spark import Cluster

    runs = []
    with Cluster(config.spark) as cluster, keeping_rank():
        converter = Converter(config.logs, config.work_location, cluster)
        for day in (first + timedelta(offset) for offset in range((last - first).days + 1)):
            try:
                result = run_day(config, cluster, day, mode=mode, converter=converter).model_dump(mode="json")
                runs.append(with_publishing(config, result))
                progress.say(f"{day}: {runs[-1]['status']} {shown(_main_gain(runs[-1]))}".rstrip())
            except NoRowsError as error:
                progress.say(f"{day} is passed over: {error}")
    if not runs:
        raise PermanentError(f"There are no logs from {first} to {last}. Check the days, and source.path.")
    if as_json:
        print_json(runs[-1] | {"runs": runs})
    else:
        _print_runs(runs, config)
    fail_on_bad_data(runs)
    return runs[-1]


def _print_runs(runs: list[dict[str, Any]], config: "Config") -> None:
    """Show a line for each day: the main task's ranking and gain, and each side task's ranking."""
    from daybreak.tasks.task import tasks_of

    main, *sides = tasks_of(config.logs.tasks)
    rows = (
        [
            *(each["day"], each["status"], (each["metrics"] or {}).get(main.metrics.ranking.name), _main_gain(each)),
            *(each["tasks"].get(task.name, {}).get(task.metrics.ranking.name) for task in sides),
            each["version"],
        ]
        for each in runs
    )
    titles = (f"{task.name} {task.metrics.ranking.noun}" for task in sides)
    print_table(["day", "status", main.metrics.ranking.noun, "gain on the champion", *titles, "version"], rows)


def _main_gain(result: dict[str, Any]) -> object:
    return result["auc_gain"] or result["task_gains"].get(next(iter(result["tasks"]), None))


def fail_on_bad_data(runs: list[dict[str, Any]]) -> None:
    if bad := [each for each in runs if each.get("status") == "bad_data"]:
        raise PermanentError("\n".join(f"{each['day']} failed its check. {' '.join(each['reasons'])}" for each in bad))


def propose(
    config_path: ConfigPath,
    day: Day = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    dag_run: DagRun = None,
) -> None:
    """Like promote, but a model that passes is held for `daybreak approve`."""
    config = load(config_path, overrides)
    _run_until("promote", config, day_of(day, config), as_json, dag_run, "propose")


def approve(
    config_path: ConfigPath,
    version: Annotated[str, typer.Option(help="The held version.")],
    champion: Annotated[str, typer.Option(help="The champion that it is to replace, or none.")],
    reason: Reason = "Approved.",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Promote a held version, unless its day has been retrained or the champion has changed."""
    from daybreak.registry.decisions import approve
    from daybreak.registry.store import Registry
    from daybreak.run.results import result_of

    registry = Registry((config := load(config_path, overrides)).registry_location)
    pointer, void = approve(registry, registry.find(version), None if champion == "none" else champion, reason)
    result = result_of(registry, registry.outcome(version), pointer)
    if void:
        result = result.model_copy(update={"status": "skipped", "reasons": [f"The approval is void. {void}"]})
    print_result(with_publishing(config, result.model_dump(mode="json")), as_json)


def decline(
    config_path: ConfigPath,
    version: Annotated[str, typer.Option(help="The held version.")],
    reason: Reason = "",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Record that a held version is not wanted, so that it stops waiting for a person."""
    from daybreak.registry import decisions
    from daybreak.registry.store import Registry

    registry = Registry(load(config_path, overrides).registry_location)
    pointer = decisions.decline(registry, registry.find(version).version, reason)
    print_result({"version": version, "champion": pointer.champion}, as_json)
