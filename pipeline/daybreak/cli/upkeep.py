"""Commands that explain the registry, and keep it small."""

from typing import Annotated

import typer

from daybreak.cli.options import AsJson, ConfigPath, Overrides, VersionName, day_of, load
from daybreak.cli.output import print_json, print_lines, print_table
from daybreak.errors import PermanentError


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
    """Write an HTML page: the history; or, with --day or --version, one run's report."""
    from daybreak.flow import reports
    from daybreak.storage.uris import locate

    config = load(config_path, overrides)
    if day and version:
        raise PermanentError("Give --day or --version, not both.")
    chosen = day_of(day, config) if day else None
    page = reports.stored_page(config, chosen, version) if day or version else reports.history_page(config)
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

    from daybreak.flow.cleaning import collect_garbage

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
