"""What a DAG file needs of a config, and what its DAGs share."""

import logging
import os
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import CronDataIntervalTimetable, conf

from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak.errors import PermanentError
from daybreak.storage.uris import locate
from daybreak_airflow.copies import Copy, is_remote
from daybreak_airflow.failures import record_failure
from daybreak_airflow.notices import Notices
from daybreak_airflow.schedule import start_time


class DagSettings:
    def __init__(self, config_path: str | Path, default_args: dict[str, Any] | None) -> None:
        if is_remote(path := os.fspath(config_path)):
            copy = Copy(path)
            self.uri, self.config = copy.uri, _from_copy(copy)
        else:
            self.uri = locate(config_path).uri  # absolute, as a task has another working directory
            self.config = load_config(self.uri)
        self.notices = Notices(self.config.airflow.notify)
        self._default_args = default_args or {}

    def dag_arguments(self) -> dict[str, Any]:
        airflow = self.config.airflow
        defaults = {
            "retries": airflow.retries,
            "retry_delay": timedelta(minutes=airflow.retry_minutes),
            "on_failure_callback": [record_failure, self.notices.failed],
        }
        return {
            # It gives the DAG its zone, and is early because Airflow runs no task, even in a backfill, before it.
            "start_date": pendulum.datetime(1970, 1, 2, tz=self.config.timezone),
            "catchup": False,
            "default_args": defaults | self._default_args,
            "tags": ["daybreak"],
        }

    def task_arguments(self, hours: float | None = None) -> dict[str, Any]:
        airflow = self.config.airflow
        timeout = timedelta(hours=hours or airflow.stage_timeout_hours)
        ours = {"config_path": self.uri, "aws_conn_id": airflow.aws_conn_id, "execution_timeout": timeout}
        return {key: self._default_args.get(key, value) for key, value in ours.items()}

    def placement(self, stage: str) -> dict[str, Any]:
        """Give the arguments that send a stage's task to its own queue or pod."""
        chosen = self.config.airflow.model_dump(include={"stages"}, exclude_defaults=True)
        arguments: dict[str, Any] = chosen.get("stages", {}).get(stage, {})
        if pod := arguments.get("executor_config", {}).get("pod_override"):
            arguments["executor_config"]["pod_override"] = _as_pod(pod, stage)
        return arguments

    def daily(self, hours_later: int = 0) -> CronDataIntervalTimetable:
        start = start_time(self.config)
        return CronDataIntervalTimetable(
            f"{start.minute} {(start.hour + hours_later) % 24} * * *", self.config.timezone
        )


def _as_pod(document: object, stage: str) -> object:
    """Turn a pod's YAML into the object that Kubernetes' executor insists on."""
    key = f"airflow.stages.{stage}.executor_config.pod_override"
    try:
        pods = import_module("airflow.providers.cncf.kubernetes.pod_generator")
    except ImportError:
        raise PermanentError(f"{key} needs `pip install apache-airflow-providers-cncf-kubernetes`.") from None
    try:
        return pods.PodGenerator.deserialize_model_dict(document)
    except (TypeError, ValueError) as error:
        raise PermanentError(f"{key} is not a pod: {error}. Write it as Kubernetes' YAML.") from None


def _from_copy(copy: Copy) -> Config:
    """Load a config on S3 from its local copy.

    Tasks read the config itself. Where Airflow has not been given the bundle, nobody else will fetch it.
    """
    has_bundle = "ConfigBundle" in str(conf.get("dag_processor", "dag_bundle_config_list", fallback=""))
    if not has_bundle and not copy.is_fresh:
        logging.getLogger(__name__).warning(
            "Fetching %s while a DAG file is parsed. To avoid that, use daybreak_airflow.ConfigBundle.", copy.uri
        )
        copy.renew()
    return copy.load()
