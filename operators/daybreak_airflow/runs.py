"""What Airflow's database knows of a run. Only the API server and the scheduler can read it."""

import json
from datetime import date
from typing import Any, NamedTuple

from airflow.models.dagrun import DagRun
from airflow.models.task_state_store import TaskStateStoreModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import select
from sqlalchemy.orm import Session

_KEYS = ("return_value", "failure", "summary", "status")


class RunFacts(NamedTuple):
    id: str
    status: str
    day: date | None
    reasons: list[str]
    version: str | None = None
    task: str | None = None
    """The one that failed, or is at work."""
    is_permanent: bool = False


def read_run(session: Session, run: DagRun) -> RunFacts:
    ours = {"dag_id": run.dag_id, "run_id": run.run_id}
    stored = select(XComModel.task_id, XComModel.key, XComModel.value).filter_by(**ours).where(XComModel.key.in_(_KEYS))
    xcom: dict[tuple[str, str], Any] = {(task, key): value for task, key, value in session.execute(stored)}
    tasks = select(TaskInstance.task_id, TaskInstance.state).filter_by(**ours).order_by(TaskInstance.start_date)
    states = list(session.execute(tasks))
    day = xcom.get(("day", "return_value"))
    facts = RunFacts(run.run_id, "", date.fromisoformat(day) if day else None, [])
    if failed := next((task for task, state in states if state == "failed"), None):
        failure = xcom.get((failed, "failure"), {})
        return facts._replace(
            status=failure.get("status", "failed"),
            reasons=[failure.get("reason", "Its log has the cause.")],
            task=failed,
            is_permanent=failure.get("is_permanent", False),
        )
    if isinstance(result := xcom.get(("promote", "return_value")), dict) and "status" in result:
        status = str(xcom.get(("approve", "status"), result["status"]))
        status = "dry_run" if (run.conf or {}).get("dry_run") else status
        return facts._replace(status=status, reasons=result.get("reasons", []), version=result.get("version"))
    if run.state in ("success", "failed"):
        summary = [value for (_, key), value in xcom.items() if key == "summary"]
        status = (
            "failed"
            if run.state == "failed"
            else "done"
            if {state for _, state in states} == {"success"}
            else "skipped"
        )
        return facts._replace(status=status, reasons=summary)
    active = next((task for task, state in states if state in ("running", "deferred", "up_for_retry")), None)
    progress = select(TaskStateStoreModel.value).filter_by(**ours, task_id=active, key="progress")
    return facts._replace(status="running", task=active, reasons=[*map(json.loads, session.scalars(progress))])
