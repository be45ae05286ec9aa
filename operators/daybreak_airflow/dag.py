"""DAGs from configs."""

import logging
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import DAG, BaseOperator, Context, CronDataIntervalTimetable, Param, chain
from airflow.sdk.exceptions import AirflowFailException

from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak.errors import DaybreakError, PermanentError
from daybreak.record import fingerprint
from daybreak.storage.uris import locate
from daybreak_airflow import stages
from daybreak_airflow.days import DayOperator

STAGES = (
    stages.ConvertOperator,
    stages.CheckOperator,
    stages.EncodeOperator,
    stages.ShardOperator,
    stages.TrainOperator,
    stages.ValidateOperator,
    stages.PromoteOperator,
)
RETRIES = {"retries": 2, "retry_delay": timedelta(minutes=5)}
RUNBOOK = """\
Retrains a model on one day's logs. To run another day, trigger the DAG and fill in **day**.

- **promote** succeeded: its log and XCom give the verdict, which is `promoted`, `rejected`, `held` or `skipped`.
- **check** failed: the day's data is unlike recent days', and its log has the numbers. Correct the logs and clear
  **convert**; or accept the day with `daybreak exclude CONFIG --day DAY --undo --reason TEXT` and clear **check**.
- Another task failed: the end of its log has the cause. Any task is safe to clear.
"""


def retraining_dag(config_path: str | Path, *, hour: int = 0, default_args: dict[str, Any] | None = None) -> DAG:
    """A DAG that retrains on each day's logs, at `hour` on the next day in the config's time zone.

    `default_args` go to every task: Airflow's own, such as `retries` or `pool`, and `python`, the stages' interpreter.
    """
    return _dag(load_config(config_path), config_path, hour, default_args or {})


def dags_from_environment() -> dict[str, DAG]:
    """By id, a DAG for each of the comma-separated configs in DAYBREAK_CONFIGS.

    A broken config gets a DAG that fails with the cause, since an exception would hide the other configs' DAGs.
    """
    listed = re.split(r",|:(?!//)", os.environ.get("DAYBREAK_CONFIGS", ""))
    dags: dict[str, DAG] = {}
    for path in dict.fromkeys(filter(None, map(str.strip, listed))):
        try:
            config = load_config(path)
            if config.name in dags:
                raise PermanentError(f"{path} has the name {config.name!r}, as has an earlier config. Rename one.")
            dag = _dag(config, path, hour=0, default_args={})
        except Exception as error:
            dag = _failing_dag(path, str(error) if isinstance(error, DaybreakError) else f"{path}: {error!r}")
        dags[dag.dag_id] = dag
    if not dags:
        logging.getLogger(__name__).warning("DAYBREAK_CONFIGS names no config, so there is no retraining DAG.")
    return dags


def _dag(config: Config, config_path: str | Path, hour: int, default_args: dict[str, Any]) -> DAG:
    uri = locate(config_path).uri  # absolute, as a task has another working directory
    asked = Param(None, type=["null", "string"], format="date", description="By default, the last complete day.")
    with DAG(
        config.name,
        description=f"Daily retraining from {uri}",
        doc_md=RUNBOOK,
        schedule=CronDataIntervalTimetable(f"0 {hour} * * *", timezone=config.timezone),
        # It gives the DAG its zone, and is early because Airflow runs no task, even in a backfill, before it.
        start_date=pendulum.datetime(1970, 1, 2, tz=config.timezone),
        catchup=False,
        max_active_runs=1,
        params={"day": asked},
        default_args=RETRIES | default_args,
        tags=["daybreak"],
    ) as dag:
        day = DayOperator(task_id="day", timezone=config.timezone)
        chain(day, *(operator(task_id=operator.stage, config_path=uri, day=day.output) for operator in STAGES))
    return dag


class _BrokenConfigOperator(BaseOperator):
    def __init__(self, *, cause: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cause = cause

    def execute(self, context: Context) -> None:
        raise AirflowFailException(self.cause)


def _failing_dag(path: str, cause: str) -> DAG:
    """Unpaused, so that it turns red without anyone's help."""
    stem = re.sub(r"[^\w.-]+|\.\.+", "_", Path(path).stem, flags=re.ASCII)[:100]
    with DAG(
        f"broken_config_{stem}_{fingerprint(path)[:6]}",
        description=cause,
        doc_md="".join(f"    {line}\n" for line in cause.splitlines()),
        schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),  # "@daily" would wait for midnight
        catchup=False,
        is_paused_upon_creation=False,
        tags=["daybreak"],
    ) as dag:
        _BrokenConfigOperator(task_id="load_config", cause=cause)
    return dag
