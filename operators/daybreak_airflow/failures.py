"""Keep the cause of a task's failure where the run's Report tab and `daybreak status` find it."""

from datetime import date
from typing import get_args

from airflow.sdk import Context
from airflow.sdk._shared.secrets_masker import redact
from airflow.sdk.exceptions import AirflowFailException

from daybreak.config.airflow import Stage
from daybreak.run.attempts import Attempt, last_attempt, record_attempt
from daybreak_airflow.base import BadDataError, ConfiguredOperator


def cause_of(context: Context) -> str:
    """Quote the error without the secrets that a child may have printed. Airflow itself masks only its logs."""
    return str(redact(str(context.get("exception") or "Its log has the cause.")))


def record_failure(context: Context) -> None:
    """Record a failure that no command has: logs that are late, a task that was killed or ran out of time."""
    task, operator, error = context["ti"], context["task"], context.get("exception")
    status, is_permanent = (
        "bad_data" if isinstance(error, BadDataError) else "failed",
        isinstance(error, AirflowFailException),
    )
    task.xcom_push("failure", {"status": status, "reason": cause_of(context), "is_permanent": is_permanent})
    if status == "failed" and task.task_id in ("wait", *get_args(Stage)) and isinstance(operator, ConfiguredOperator):
        day = date.fromisoformat(task.xcom_pull(task_ids="day"))
        with operator.configured() as config:
            if not (known := last_attempt(config.work_location, day)) or known.at < task.start_date:
                facts = {"stage": task.task_id, "reason": cause_of(context), "is_permanent": is_permanent}
                record_attempt(config.work_location, Attempt.model_validate({"day": day, "status": status} | facts))
