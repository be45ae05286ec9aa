"""Commands for getting started, and for using a model."""

from pathlib import Path
from typing import Annotated

import typer

from daybreak.cli.options import AsJson, ConfigPath, Overrides, VersionName, day_of, load
from daybreak.cli.output import print_json, print_lines, print_table, results
from daybreak.errors import PermanentError


def setup(
    gpu: Annotated[bool, typer.Option("--gpu", help="With NCCL. It needs the CUDA 12 toolkit.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build Horovod for this environment. Commands that need it do so on first use."""
    from daybreak import prerequisites
    from daybreak.distributed.horovod_build import ensure_horovod

    prerequisites.require(prerequisites.JAVA)
    horovodrun = ensure_horovod(gpu)
    print_json({"horovodrun": str(horovodrun)}) if as_json else print_lines(f"Horovod is ready: {horovodrun}")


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


def predict(
    config_path: ConfigPath,
    file: Annotated[str, typer.Argument(help="Raw rows, in the format of the logs. They need no label.")],
    version: VersionName = None,
    day: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Picks side tables with {day}.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a file with the champion. Prints CSV: one row for each of the file's, in order."""
    from pyarrow import csv

    from daybreak import progress
    from daybreak.registry.store import Registry
    from daybreak.serving.predict import predict as predict_file
    from daybreak.storage.uris import locate

    config = load(config_path, overrides)
    rows = predict_file(config.logs, Registry(config.registry_location), locate(file), version, day_of(day, config))
    unreadable = rows.filter(rows["reason"].is_valid())
    for first in unreadable[:1].to_pylist():
        progress.say(f"Rows without a score: {len(unreadable):,}. The first is line {first['line']}: {first['reason']}")
    if as_json:
        print_json({"lines": rows["line"].to_pylist(), "scores": rows["score"].to_pylist()})
    else:
        print_lines("line,score")
        csv.write_csv(rows.select(["line", "score"]), results().buffer, csv.WriteOptions(include_header=False))
        results().flush()
