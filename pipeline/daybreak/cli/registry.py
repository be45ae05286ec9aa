"""Commands that show the registry, record a person's decisions in it, and keep it small."""

from contextlib import suppress
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from daybreak.cli.options import AsJson, ConfigPath, Overrides, Reason, VersionName, day_of, load
from daybreak.cli.output import print_json, print_lines, print_result, print_table
from daybreak.cli.serving import with_publishing
from daybreak.errors import PermanentError

if TYPE_CHECKING:
    from daybreak.config.differences import Difference
    from daybreak.config.root import Config
    from daybreak.evaluation.metrics import Comparison
    from daybreak.registry.pointer import Pointer
    from daybreak.registry.store import Registry
    from daybreak.registry.versions import Outcome


def models(config_path: ConfigPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """List the versions, and how each one's settings differ from its parent's."""
    from daybreak.run.status import Records

    records = Records.of(load(config_path, overrides))
    registry, pointer = records.registry, records.pointer
    registry.champion(pointer)
    outcomes = registry.outcomes_of(sorted({*registry.names()} - pointer.removed))
    statuses = pointer.shown_statuses()
    if as_json:
        history = [event.model_dump(mode="json") for event in pointer.history]
        versions = [_listed(registry, outcome, pointer, statuses) for outcome in outcomes]
        print_json(_state(pointer) | {"versions": versions, "history": history})
    elif outcomes:
        held = records.fates([outcome for outcome in outcomes if outcome.status == "held"])
        statuses = {name: fate.status for name, fate in held.items()} | statuses
        newest = outcomes[-1].evaluation
        header = ["", "version", "status", *_figures(newest, newest)]
        print_table(header, (_row(outcome, newest, pointer, statuses) for outcome in outcomes))
        for outcome in outcomes:
            if changes := _changes(registry, outcome):
                print_lines("", f"{outcome.version} changed:", *(f"  {change}" for change in changes))
        print_lines("")
        print_result(_state(pointer), as_json=False)
    else:
        print_lines(f"{registry.root} has no versions yet. `daybreak run` makes one.")


def rollback(
    config_path: ConfigPath,
    to: Annotated[str | None, typer.Option("--to", "--version", help="By default the champion before this.")] = None,
    keep_days: Annotated[bool, typer.Option("--keep-days", help="Let later runs learn the undone days.")] = False,
    reason: Reason = "",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Go back to an earlier champion, and exclude the days learnt since."""
    from daybreak.registry import decisions

    config = load(config_path, overrides)
    print_result(with_publishing(config, _state(decisions.rollback(_registry(config), to, keep_days, reason))), as_json)


def pin(config_path: ConfigPath, reason: Reason = "", overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Keep the champion: models that pass are held."""
    from daybreak.registry import decisions

    print_result(_state(decisions.pin(_registry(load(config_path, overrides)), reason)), as_json)


def unpin(config_path: ConfigPath, reason: Reason = "", overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Let models be promoted again."""
    from daybreak.registry import decisions

    print_result(_state(decisions.unpin(_registry(load(config_path, overrides)), reason)), as_json)


def exclude(
    config_path: ConfigPath,
    day: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="The data's day.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take the day back, even if it failed its check.")] = False,
    reason: Reason = "",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Leave a day out of later runs."""
    from daybreak.checks.findings import recorded_checks
    from daybreak.registry import decisions

    config = load(config_path, overrides)
    registry, chosen = _registry(config), day_of(day, config)
    if undo:
        checks = recorded_checks(config.work_location, chosen, config.logs.delays.values())
        fails_check = not all(each.passed for each in checks) if checks else chosen not in registry.pointer().exclusions
        print_result(_state(decisions.include(registry, chosen, fails_check, reason)), as_json)
    else:
        print_result(_state(decisions.exclude(registry, chosen, reason)), as_json)


def promote_by_force(config: "Config", version: str | None, day: date, reason: str, as_json: bool) -> None:
    from daybreak.registry import decisions
    from daybreak.run.results import result_of

    if not reason.strip():
        raise PermanentError("--force needs --reason, which is kept in the registry's history.")
    registry = _registry(config)
    chosen = registry.find(version) if version else registry.newest_of(day)
    pointer = decisions.force(registry, chosen, reason)
    result = result_of(registry, registry.outcome(chosen.version), pointer).model_dump(mode="json")
    print_result(with_publishing(config, result), as_json)


def _registry(config: "Config") -> "Registry":
    from daybreak.registry.store import Registry

    return Registry(config.registry_location)


def _listed(
    registry: "Registry", outcome: "Outcome", pointer: "Pointer", statuses: dict[str, str]
) -> dict[str, object]:
    return {
        "version": outcome.version,
        "day": str(outcome.day),
        "status": "promoted" if outcome.version in statuses else outcome.status,
        "rolled_back": statuses.get(outcome.version) == "rolled_back",
        "saved_model": (registry.folder(outcome.version) / "saved_model").uri,
        "metrics": outcome.evaluation.candidate.model_dump(),
        "auc_gain": (gain := outcome.evaluation.gain()) and gain.model_dump(),
        "tasks": {name: each.model_dump() for name, each in outcome.evaluation.candidate_by_task.items()},
        "changes": [change.model_dump(mode="json") for change in _changes(registry, outcome)],
        "report": registry.report(outcome, pointer).uri,
    }


def _changes(registry: "Registry", outcome: "Outcome") -> list["Difference"]:
    """Compare a version's config with its parent's; or, where it started fresh, with that of the champion it met."""
    from daybreak.config.differences import differences

    with suppress(PermanentError):  # one damaged record must not hide the other versions
        version = registry.version(outcome.version)
        if before := version.parent or outcome.champion:
            return list(differences(registry.version(before).config, version.config))
    return []


def _row(outcome: "Outcome", newest: "Comparison", pointer: "Pointer", statuses: dict[str, str]) -> list[object]:
    name = outcome.version
    status = statuses.get(name, outcome.status).replace("_", " ")
    return ["*" * (name == pointer.champion), name, status, *_figures(outcome.evaluation, newest).values()]


def _figures(found: "Comparison", newest: "Comparison") -> dict[str, object]:
    """Give a version's figures by heading. The newest version's tasks decide what those are."""
    own, metrics = newest.counterparts(found), newest.metrics

    def figure(task: str, metric: str) -> object:
        return getattr(own[task].candidate, metric) if task in own else None

    return {
        metrics.ranking.noun: figure(newest.task, metrics.ranking.name),
        "gain": own[newest.task].ranking_gain if newest.task in own else None,
        metrics.plain_loss.noun: figure(newest.task, metrics.plain_loss.name),
        "NE" if metrics.loss.name == "ne" else metrics.loss.name: figure(newest.task, metrics.loss.name),
        "calibration": figure(newest.task, "calibration"),
    } | {
        f"{each.task} {each.metrics.ranking.noun}": figure(each.task, each.metrics.ranking.name)
        for each in newest.side_tasks
    }


def _state(pointer: "Pointer") -> dict[str, object]:
    return {
        "champion": pointer.champion,
        "pinned": pointer.pin is not None,
        "excluded_days": sorted(map(str, pointer.exclusions)),
        "accepted_days": sorted(map(str, pointer.accepted_days)),
    }


def report(
    config_path: ConfigPath,
    day: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The page of this day's run.")] = None,
    version: VersionName = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A path or s3:// address. By default a file in this folder.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write an HTML page: the health and the history; or, with --day or --version, one run's report."""
    from daybreak.run.pages import history_page, stored_page
    from daybreak.run.status import Expectations
    from daybreak.storage.uris import locate

    config = load(config_path, overrides)
    if day and version:
        raise PermanentError("Give --day or --version, not both.")
    chosen = day_of(day, config) if day else None
    stores = _registry(config), config.work_location
    expected = Expectations.of(config, datetime.now(UTC))
    page = stored_page(*stores, chosen, version, expected) if day or version else history_page(*stores, expected)
    file = locate(output or f"{config.name}-{version or chosen or 'history'}.html")
    file.write(page)
    print_json({"report": file.uri}) if as_json else print_lines(file.uri)


def gc(
    config_path: ConfigPath,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be removed.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Remove old models and finished work. The config's gc section says how much to keep."""
    from rich.filesize import decimal

    from daybreak.run.garbage_collection import collect_garbage

    result = collect_garbage(load(config_path, overrides), dry_run)
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif result.removed:
        print_table(
            ["folder", "files", "size"], ([each.uri, each.files, decimal(each.bytes)] for each in result.removed)
        )
        print_lines(f"{'Would free' if dry_run else 'Freed'} {decimal(result.bytes)}.")
    else:
        print_lines("There is nothing to remove.")
