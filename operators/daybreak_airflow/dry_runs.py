"""Keep a dry run from causing a real one.

Airflow runs nothing in a paused DAG, so its trigger form switches the DAG on. The scheduler then starts the run that
was missed while it was off.
"""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import Context, Param
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import GetDagRun

LATE = timedelta(minutes=1)
BOTH_REQUESTS = timedelta(seconds=5)
"""The form switches on and triggers with two requests, and the scheduler may act between them."""


def dry_run_field(does: str, schedule_does: str) -> Param:
    warning = (
        f"If the DAG is paused, triggering switches it on, and from its next scheduled time it {schedule_does} for "
        "real. To prevent that, pause it again afterwards."
    )
    return Param(False, type="boolean", title="Dry run", description=f"{does} {warning}")


def is_woken_by(due: datetime, started: datetime, dry_runs: Iterable[datetime]) -> bool:
    """Tell whether a scheduled run was overdue when one of these dry runs was triggered, and began only then."""
    return any(due + LATE < triggered and started > triggered - BOTH_REQUESTS for triggered in dry_runs)


def why_unwanted(context: Context) -> str | None:
    """Say why a scheduled run must do nothing, if only a dry run has woken it. One that is cleared is wanted."""
    run = context["dag_run"]
    if run.run_type != "scheduled" or run.clear_number or not run.start_date or run.start_date < run.run_after + LATE:
        return None
    time.sleep(max(0, (run.start_date + BOTH_REQUESTS - datetime.now(UTC)).total_seconds()))
    if not is_woken_by(run.run_after, run.start_date, _dry_runs(context["ti"])):
        return None
    return (
        f"A dry run has switched {run.dag_id} on, so this overdue run does nothing; clear it to run it. "
        "The next scheduled run is real, unless you pause the DAG again."
    )


def _dry_runs(task: Any) -> Iterator[datetime]:
    for run_id in task.get_task_states(task.dag_id, task_ids=[task.task_id]):
        if not run_id.startswith(("scheduled__", "backfill__")):
            run: Any = task_runner.SUPERVISOR_COMMS.send(GetDagRun(dag_id=task.dag_id, run_id=run_id))
            if (run.conf or {}).get("dry_run"):
                yield run.run_after
