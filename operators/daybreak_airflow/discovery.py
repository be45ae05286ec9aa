"""DAGs for the configs that the environment names."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, BaseOperator, Context, CronDataIntervalTimetable
from airflow.sdk.exceptions import AirflowFailException

from daybreak.errors import DaybreakError, PermanentError
from daybreak.record import fingerprint
from daybreak_airflow.copies import listed_configs
from daybreak_airflow.dag import retraining_dag
from daybreak_airflow.maintenance import cleanup_dag, decide_dag, rollback_dag
from daybreak_airflow.settings import DagSettings

_MAKERS: dict[str, Callable[[str], DAG]] = {
    "": retraining_dag,
    "_rollback": rollback_dag,
    "_decide": decide_dag,
    "_cleanup": cleanup_dag,
}
"""By what each adds to the config's name."""


def dags_from_environment() -> dict[str, DAG]:
    """Make the retraining, rollback, decision and clean-up DAGs of each config in DAYBREAK_CONFIGS, by id.

    A broken config gets a DAG that fails with the cause, since an exception would hide the other configs' DAGs.
    """
    dags: dict[str, DAG] = {}
    for path in listed_configs():
        try:
            # Airflow registers a DAG as soon as it is made, so a name that is taken is refused before that.
            name = DagSettings(path, None).config.name
            if taken := dags.keys() & {name + suffix for suffix in _MAKERS}:
                raise PermanentError(f"{path} has a DAG named {min(taken)!r}, as has an earlier config. Rename one.")
            made = [make(path) for make in _MAKERS.values()]
        except Exception as error:
            made = [_failing_dag(path, str(error) if isinstance(error, DaybreakError) else f"{path}: {error!r}")]
        dags |= {dag.dag_id: dag for dag in made}
    if not dags:
        logging.getLogger(__name__).warning("DAYBREAK_CONFIGS names no config, so there is no retraining DAG.")
    return dags


class _BrokenConfigOperator(BaseOperator):
    def __init__(self, *, cause: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cause = cause

    def execute(self, context: Context) -> None:
        raise AirflowFailException(self.cause)


def _failing_dag(path: str, cause: str) -> DAG:
    """Make a DAG that reports a broken config. It is unpaused, so that it turns red without anyone's help."""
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
