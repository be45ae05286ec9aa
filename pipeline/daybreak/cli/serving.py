"""Commands that put a model to use: on files, behind a server, or in other systems."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from daybreak.cli.options import AsJson, ConfigPath, Overrides, VersionName, day_of, load
from daybreak.cli.output import print_json, print_lines, print_result, results
from daybreak.errors import PermanentError, TransientError

if TYPE_CHECKING:
    import pyarrow as pa

    from daybreak.config.root import Config


def predict(
    config_path: ConfigPath,
    file: Annotated[str, typer.Argument(help="Raw rows, in the format of the logs. They need no label.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A folder or s3:// for Parquet. FILE may be a folder or glob.")
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy this column to --output.")] = None,
    version: VersionName = None,
    day: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Picks side tables with {day}.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a file with the champion, and print CSV; or, with --output, score any amount to Parquet."""
    from daybreak.registry.store import Registry
    from daybreak.serving import predict as scoring
    from daybreak.storage.uris import locate

    config = load(config_path, overrides)
    registry, chosen = Registry(config.registry_location), day_of(day, config)
    if output:
        predictor = scoring.Predictor(config.logs, registry, version, chosen)
        result = scoring.predict_to(predictor, file, locate(output), keep or (), config.spark)
        print_result(result.model_dump(mode="json"), as_json)
    elif keep:
        raise PermanentError("--keep goes with --output. Add it, with a folder for the scores.")
    else:
        _print_scores(scoring.predict(config.logs, registry, locate(file), version, chosen), as_json)


def _print_scores(rows: "pa.Table", as_json: bool) -> None:
    import pyarrow as pa
    from pyarrow import csv

    from daybreak import progress
    from daybreak.serving.predict import PREDICTIONS

    # By place, since a task may be named as one of the other columns is.
    rows, tasks = rows.select(range(len(PREDICTIONS))), rows.select(range(len(PREDICTIONS), rows.num_columns))
    unreadable = rows.filter(rows["reason"].is_valid())
    for first in unreadable[:1].to_pylist():
        progress.say(f"Rows without a score: {len(unreadable):,}. The first is line {first['line']}: {first['reason']}")
    if as_json:
        by_task = {"tasks": tasks.to_pydict()} if tasks.num_columns else {}
        print_json({"lines": rows["line"].to_pylist(), "scores": rows["score"].to_pylist()} | by_task)
    else:
        shown = pa.table([rows["line"], rows["score"], *tasks.columns], ["line", "score", *tasks.column_names])
        print(",".join(shown.column_names), file=results(), flush=True)
        csv.write_csv(shown, results().buffer, csv.WriteOptions(include_header=False))
        results().flush()


def serve(
    config_path: ConfigPath,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8501,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    overrides: Overrides = None,
) -> None:
    """Serve the champion by TensorFlow Serving's REST API, and follow it. Ctrl-C stops it."""
    from daybreak.registry.store import Registry
    from daybreak.serving.server import run_server

    config = load(config_path, overrides)
    run_server(config.name, Registry(config.registry_location), host, port, print_lines)


def publish(config_path: ConfigPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Bring the places under `publish` up to date. Runs and decisions do so by themselves."""
    config = load(config_path, overrides)
    if not config.publish.targets:
        raise PermanentError("The config has nowhere to publish to. Set publish.tf_serving or publish.mlflow.")
    result = with_publishing(config, {})
    print_result({"published": result["published"]}, as_json)
    if failed := [each["target"] for each in result["published"] if each["error"]]:
        raise TransientError(f"Publishing to {' and '.join(failed)} failed, as said above.")


def with_publishing(config: "Config", result: dict[str, Any]) -> dict[str, Any]:
    """Publish, and add to a command's result how that went. A failure is a warning: what was decided stands."""
    if not config.publish.targets:
        return result
    from daybreak import progress
    from daybreak.registry.store import Registry
    from daybreak.run.publications import LastPublication, record_publication
    from daybreak.serving.publishing import publish_all

    published = publish_all(config.publish, Registry(config.registry_location), config.folder)
    for each in published:
        record_publication(config.work_location, each.target, LastPublication(champion=each.champion, error=each.error))
    warnings = [
        f"Warning: publish.{each.target} is not up to date. {each.error} The registry's champion stands; "
        "`daybreak publish CONFIG`, or the next run, tries again."
        for each in published
        if each.error
    ]
    for warning in warnings:
        progress.say(warning)
    notes = [*result.get("notes", []), *warnings]
    return result | {"notes": notes, "published": [each.model_dump() for each in published]}
