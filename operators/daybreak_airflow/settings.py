"""What a DAG file needs of a config, and what its DAGs share."""

import logging
import os
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import CronDataIntervalTimetable

from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak.errors import PermanentError, TransientError
from daybreak.record import fingerprint
from daybreak.storage.uris import locate
from daybreak_airflow.notices import Notices
from daybreak_airflow.schedule import start_time

COPY_SECONDS = 15 * 60


class Settings:
    def __init__(self, config_path: str | Path, default_args: dict[str, Any] | None) -> None:
        self.uri = os.fspath(config_path).replace("s3a://", "s3://", 1)
        if self.uri.startswith("s3://"):
            self.config = _from_copy(self.uri)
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
            "on_failure_callback": self.notices.failed,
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

    def daily(self, hours_later: int = 0) -> CronDataIntervalTimetable:
        start = start_time(self.config)
        return CronDataIntervalTimetable(
            f"{start.minute} {(start.hour + hours_later) % 24} * * *", self.config.timezone
        )


def _from_copy(uri: str) -> Config:
    """Airflow parses DAG files all day long, so they read a local copy. Tasks read the config itself."""
    copy = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / f"daybreak-configs/{fingerprint(uri)}.yaml"
    if not copy.exists() or time.time() - copy.stat().st_mtime > COPY_SECONDS:
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            locate(copy).write(locate(uri).read())
        except FileNotFoundError:
            raise PermanentError(f"There is no config at {uri}. Correct its address.") from None
        except TransientError as error:
            if not copy.exists():
                raise
            copy.touch()
            logging.getLogger(__name__).warning("Using the last copy of %s. %s", uri, error)
    try:
        return load_config(copy)
    except PermanentError as error:
        copy.unlink(missing_ok=True)
        raise PermanentError(str(error).replace(str(copy), uri)) from None
