"""Promotion by a person's leave, in two steps."""

from typing import Annotated

import typer

from daybreak.cli.options import AsJson, ConfigPath, Day, Overrides, Reason, day_of, load
from daybreak.cli.output import print_result
from daybreak.cli.stages import fail_on_bad_data


def propose(config_path: ConfigPath, day: Day = None, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Like promote, but a model that passes is held for `daybreak approve`."""
    from daybreak.cluster import Cluster
    from daybreak.flow.results import RunResult
    from daybreak.flow.run import run_day
    from daybreak.registry.store import Registry

    config = load(config_path, overrides)
    registry, chosen = Registry(config.registry_location), day_of(day, config)
    with Cluster(config.spark) as cluster:
        result = run_day(config, cluster, chosen, may_promote=False)
        assert isinstance(result, RunResult)
        outcome = registry.outcome(result.version) if result.version else None
        if outcome and outcome.verdict.is_collapse and result.status == "rejected":
            run_day(config, cluster, chosen)  # only a run that may promote excludes the bad day
    has_passed = outcome and outcome.verdict.decision == "passed" and outcome.champion == result.champion
    if outcome and has_passed and result.status == "skipped":
        held = {"status": "held", "reasons": ["It passed the gate, and awaits approval.", *outcome.verdict.reasons]}
        registry.record(outcome.model_copy(update=held))
        result = result.model_copy(update=held)
    document = result.model_dump(mode="json")
    print_result(document, as_json)
    fail_on_bad_data([document])


def approve(
    config_path: ConfigPath,
    version: Annotated[str, typer.Option(help="The held version.")],
    champion: Annotated[str, typer.Option(help="The champion that it is to replace, or none.")],
    reason: Reason = "Approved.",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Promote a held version, unless its day has been retrained or the champion has changed."""
    from daybreak.flow.summaries import ended
    from daybreak.registry import approval
    from daybreak.registry.store import Registry

    registry = Registry(load(config_path, overrides).registry_location)
    pointer, void = approval.approve(registry, registry.find(version), None if champion == "none" else champion, reason)
    result = ended(registry, registry.outcome(version), pointer)
    if void:
        result = result.model_copy(update={"status": "skipped", "reasons": [f"The approval is void. {void}"]})
    print_result(result.model_dump(mode="json"), as_json)
