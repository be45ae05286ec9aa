"""The `daybreak` command. Commands import their work when they run, so `--help` and a bad config answer at once."""

import signal
import sys

import typer

from daybreak.cli import modelling, registry, serving, stages, status, tools, up
from daybreak.cli.output import keep_stdout_for_results
from daybreak.errors import DaybreakError
from daybreak.storage.outages import without_waiting
from daybreak.storage.scratch import own_scratch

app = typer.Typer(
    help="Turn yesterday's raw logs into a validated model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for panel, commands in (
    ("Start", (tools.demo, tools.init, tools.setup, tools.doctor)),
    ("Run", (stages.run, status.status, up.up)),
    ("Use the model", (serving.predict, serving.serve, serving.publish)),
    ("Improve the model", (modelling.compare, modelling.tune, modelling.explain)),
    ("One stage", (*stages.STAGES, stages.promote)),
    ("Approval", (stages.propose, stages.approve, stages.decline)),
    (
        "Registry",
        (
            registry.models,
            registry.report,
            registry.rollback,
            registry.pin,
            registry.unpin,
            registry.exclude,
            registry.gc,
        ),
    ),
):
    for command in commands:
        app.command(rich_help_panel=panel)(command)


@app.callback()
def _prepare(context: typer.Context) -> None:
    # An exception, unlike the default action, lets Spark and the ranks be stopped on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if "--help" not in sys.argv:
        keep_stdout_for_results()
        if context.invoked_subcommand in {
            each.__name__ for each in (stages.run, *stages.STAGES, stages.promote, stages.propose)
        }:
            context.with_resource(own_scratch())
        if context.invoked_subcommand in {each.__name__ for each in (status.status, registry.models, registry.report)}:
            context.with_resource(without_waiting())  # whoever asks would rather hear of an outage than sit through it


def main() -> None:
    try:
        app(prog_name="daybreak")
    except (DaybreakError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, DaybreakError) else 1)
