"""Commands for getting started."""

from pathlib import Path
from typing import Annotated

import typer

from daybreak.cli.options import AsJson, Overrides, load
from daybreak.cli.output import print_json, print_lines, print_table
from daybreak.errors import PermanentError


def setup(
    gpu: Annotated[bool, typer.Option("--gpu", help="With NCCL. It needs the CUDA 12 toolkit.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build Horovod and the native operations for this environment. Commands that need them do so on first use."""
    from daybreak import prerequisites, progress
    from daybreak.distributed.horovod_build import ensure_horovod
    from daybreak.native.build import ensure_operations

    prerequisites.require(prerequisites.JAVA)
    horovodrun, operations = str(ensure_horovod(gpu)), None
    try:
        operations = str(ensure_operations())
    except (PermanentError, OSError) as error:
        progress.say(
            f"Warning: the native operations were not built. Training works without them, more slowly. {error}"
        )
    if as_json:
        print_json({"horovodrun": horovodrun, "operations": operations})
        return
    print_lines(f"Horovod is ready: {horovodrun}")
    if operations:
        print_lines(f"The native operations are ready: {operations}")


def doctor(
    config_path: Annotated[str | None, typer.Argument(metavar="CONFIG", help="Adds its logs and stores.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Try Java, a Spark task, Horovod's ranks on their devices, and a config's storage."""
    from daybreak.cli.doctor import diagnose

    found = []
    for each in diagnose(load(config_path, overrides) if config_path else None):
        found.append(each)
        if not as_json:
            print_lines(f"{'ok' if each.passed else 'FAILED':7}{each.part:10}{each.detail}")
    failed = [each.part for each in found if not each.passed]
    if as_json:
        print_json({"passed": not failed, "checks": [each.model_dump() for each in found]})
    if failed:
        raise PermanentError(f"These need attention: {', '.join(failed)}.")


def init(
    file: Annotated[str, typer.Argument(help="A log file: a path or an s3:// address.")],
    label: Annotated[str | None, typer.Option(help="The label's column; its number, without a header.")] = None,
    join: Annotated[
        list[str] | None, typer.Option(metavar="TABLE", help="A side table, such as one of users. Its key is found.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a commented config, inferred from a log file."""
    from daybreak.cli.init.draft import draft_config

    text = draft_config(file, label, join or [])
    print_json({"config": text}) if as_json else print_lines(text.rstrip("\n"))


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For its logs and config.")] = Path("daybreak-demo"),
    as_json: AsJson = False,
) -> None:
    """Take several days of generated logs through the whole pipeline."""
    from daybreak.cli.demo.story import run_demo

    days = run_demo(folder)
    if as_json:
        print_json({"config": str(folder.absolute() / "daybreak.yaml"), "days": [day._asdict() for day in days]})
        return
    print_table(["day", "logs", "trained", "AUC", "best possible", "old champion", "verdict"], days)
    print_lines("", f"Next, try: daybreak models {folder / 'daybreak.yaml'}")
