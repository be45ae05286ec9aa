"""`daybreak status`."""

from textwrap import shorten
from typing import Annotated

import typer

from daybreak.cli.options import AsJson, ConfigPath, Overrides, load
from daybreak.cli.output import print_json, print_lines, print_table, shown


def status(
    config_path: ConfigPath,
    check: Annotated[
        bool, typer.Option("--check", help="For a monitor: exit 1 if it needs attention, and 2 if it is failing.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Say whether all is well, and if not what to do."""
    from daybreak.run.status import Records, severity
    from daybreak.tasks.metrics import BINARY

    now = Records.of(load(config_path, overrides)).status()
    if as_json:
        print_json(now.model_dump(mode="json"))
    else:
        days = now.champion_age_days
        age = "" if days is None else f", {days} day{'s' * (days != 1)} behind the last complete day"
        print_lines(f"{now.name}: {now.health}", f"Champion: {now.champion or 'none'}{age}")
        for task, metrics in now.tasks.items():
            print_lines(f"  {task}: {shown(metrics) or 'not known'}")
        for problem in now.problems:
            print_lines("", problem.reason, f"  {problem.remedy}")
        print_lines("")
        ranking = ((now.metrics and now.metrics.scorecard) or BINARY).ranking
        later = {each.day: getattr(each.metrics, ranking.name) for each in now.next_day}
        rows = ([each.day, each.status, later.get(each.day), shorten(each.reason, 100)] for each in now.days)
        print_table(["day", "status", f"earlier champion's {ranking.noun}", "why"], rows)
    raise typer.Exit(severity(now.health) if check else 0)
