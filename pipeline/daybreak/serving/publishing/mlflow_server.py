"""Mirror the registry in MLflow: a run for each judged version, a model version for each champion, and an alias."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daybreak.config.publish import MlflowConfig
from daybreak.errors import PermanentError
from daybreak.record import fingerprint
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Outcome, Version
from daybreak.serving.pyfunc import PARTS
from daybreak.storage.artifacts import copy_files
from daybreak.storage.manifests import read_if_whole
from daybreak.storage.uris import locate

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

VERSION_TAG, STATUS_TAG, LOGGED_TAG = "daybreak.version", "daybreak.status", "daybreak.logged"
"""The last is written last, and is a fingerprint of what was logged."""
LONGEST_VALUE = 6000
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # with its own 7, a server that is down holds a rollback up for minutes
}


def publish_to_mlflow(config: MlflowConfig, registry: Registry, pointer: Pointer) -> int | None:
    """Log the runs that MLflow lacks, and point the alias at the champion. Returns the champion's number there."""
    client = _client(config)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or config.model
    experiment = client.get_experiment_by_name(name)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
    runs = {run.data.tags.get(VERSION_TAG): run for run in _runs(client, experiment_id)}
    statuses, number = pointer.shown_statuses(), None
    # The champion comes first: it is what callers wait for.
    for outcome in sorted(registry.outcomes(), key=lambda each: each.version != pointer.champion):
        if version := read_if_whole(registry.folder(outcome.version) / "version.json", Version):
            created = int(version.created.timestamp() * 1000)
            run = runs.get(version.version) or client.create_run(
                experiment_id, created, {VERSION_TAG: version.version}, version.version
            )
            _log(client, run, version, outcome, statuses.get(version.version, outcome.status))
            if version.version == pointer.champion:
                number = _register(client, config, run, registry, version)
    if pointer.champion and number is None:
        raise PermanentError(f"The records of {pointer.champion} in {registry.root} are damaged. Restore them.")
    return number


def _client(config: MlflowConfig) -> "MlflowClient":
    if not (uri := config.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")):
        raise PermanentError("No MLflow server is named. Set publish.mlflow.tracking_uri, or MLFLOW_TRACKING_URI.")
    os.environ.update(_DEFAULTS | dict(os.environ))
    try:
        from mlflow import MlflowClient
    except ImportError:
        raise PermanentError('It needs MLflow\'s client: pip install "daybreak[mlflow]".') from None
    return MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


def _runs(client: "MlflowClient", experiment_id: str) -> Iterator["Run"]:
    page = client.search_runs([experiment_id])
    yield from page
    while page.token:
        yield from (page := client.search_runs([experiment_id], page_token=page.token))


def _log(client: "MlflowClient", run: "Run", version: Version, outcome: Outcome, status: str) -> None:
    from mlflow.entities import Metric, Param, RunTag

    if run.data.tags.get(LOGGED_TAG) == (logged := fingerprint(outcome.evaluation, outcome.reasons, status)):
        return
    at = int(version.created.timestamp() * 1000)
    tags = {STATUS_TAG: status, "daybreak.day": str(version.day), "daybreak.parent": version.parent or ""}
    tags["mlflow.note.content"] = " ".join(outcome.verdict.reasons)[:LONGEST_VALUE]
    client.log_batch(
        run.info.run_id,
        [Metric(name, value, at, 0) for name, value in metrics_of(outcome).items()],
        [Param(name, value) for name, value in settings_of(version).items()],
        [RunTag(name, value) for name, value in tags.items()],
    )
    client.set_terminated(run.info.run_id, end_time=at)
    client.set_tag(run.info.run_id, LOGGED_TAG, logged)


def settings_of(version: Version) -> dict[str, str]:
    """List the config as it was written, with the model's defaults, by dotted key."""
    settings = version.config | {"model": version.model.model_dump(mode="json", exclude_none=True)}
    return {
        re.sub(r"[^\w.-]", "_", key)[:250]: (value if isinstance(value, str) else json.dumps(value))[:LONGEST_VALUE]
        for key, value in _flattened(settings)
    }


def metrics_of(outcome: Outcome) -> dict[str, float]:
    found = outcome.evaluation
    figures = found.candidate.model_dump() | {
        "champion": found.champion and found.champion.model_dump(),
        "auc_gain": (gain := found.gain()) and gain.model_dump(),
        "tasks": {
            name: each.candidate.model_dump() | {"gain": each.ranking_gain and each.ranking_gain.model_dump()}
            for name, each in found.named_tasks.items()
        },
        "rows": outcome.rows.model_dump(),
    }
    return {key: float(value) for key, value in _flattened(figures) if isinstance(value, int | float)}


def _flattened(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]


def _register(client: "MlflowClient", config: MlflowConfig, run: "Run", registry: Registry, version: Version) -> int:
    """Point the alias at a version, which is uploaded and registered only if it has not been before."""
    from mlflow.exceptions import MlflowException

    try:
        model = client.get_registered_model(config.model)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        model = client.create_registered_model(config.model)
    known = client.search_model_versions(f"name = '{config.model}' AND tags.`{VERSION_TAG}` = '{version.version}'")
    if not (number := min((int(each.version) for each in known if each.status == "READY"), default=None)):
        with tempfile.TemporaryDirectory(prefix="daybreak-mlflow-") as scratch:
            _write_model(Path(scratch), registry, version)
            client.log_artifacts(run.info.run_id, scratch, "model")
        source, tags = f"{run.info.artifact_uri}/model", {VERSION_TAG: version.version}
        number = int(client.create_model_version(config.model, source, run.info.run_id, tags).version)
    if str(model.aliases.get(config.alias)) != str(number):
        client.set_registered_model_alias(config.model, config.alias, str(number))
    return number


def _write_model(folder: Path, registry: Registry, version: Version) -> None:
    """Lay a version out as an MLflow model, which `daybreak.consumer` loads. Nothing in it is a pickle."""
    from mlflow import pyfunc
    from mlflow.models import Model

    names = [name for name in version.files if name.partition("/")[0] in PARTS]
    copy_files(registry.verified(version, *PARTS), locate(folder / "data"), [*names, "version.json"])
    (folder / "requirements.txt").write_text(f"daybreak>={version.package_version}\n")
    model = Model()
    pyfunc.add_to_model(model, loader_module="daybreak.consumer", data="data")
    model.save(str(folder / "MLmodel"))
