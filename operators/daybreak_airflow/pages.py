"""What the tabs show. `daybreak report` makes the pages, in a process that has the DAG's own credentials."""

import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path
from typing import Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.connection import Connection
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from daybreak.errors import PermanentError
from daybreak_airflow.credentials import child_environment, missing_connection

PAGE_TIMEOUT_SECONDS = 120
# The tab shares Airflow's origin, where a script could act as the user. So no page may run one.
_HEADERS = {
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}

app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.RUN))])


@app.get("/dags/{dag_id}/models")
def models(dag_id: str) -> HTMLResponse:
    return _report(dag_id)


@app.get("/dags/{dag_id}/report")
def report(dag_id: str, run_id: str) -> HTMLResponse:
    with create_session() as session:
        run = {"dag_id": dag_id, "run_id": run_id}
        returned = select(XComModel.task_id, XComModel.value).filter_by(**run, key="return_value")
        results: dict[str, Any] = {task: value for task, value in session.execute(returned)}  # noqa: C416
        check = session.scalar(select(TaskInstance.state).filter_by(**run, task_id="check"))
    day, result = results.get("day"), results.get("promote")
    if not isinstance(result, dict):
        if check == "failed":
            return _report(dag_id, f"--day={day}")
        return _note(f"Data day {day}", "There is no verdict yet.") if day else _note("This run has no report")
    if result.get("version"):
        return _report(dag_id, f"--version={result['version']}")
    return _note(f"Data day {day}: {result.get('status')}", *result.get("reasons", []))


def _report(dag_id: str, *options: str) -> HTMLResponse:
    """Make a page with `daybreak report`.

    The config is the one that the DAG file names. A request, or an edited XCom, cannot choose another.
    """
    dag = SerializedDagModel.get_dag(dag_id)
    task = next((task for task in (dag.tasks if dag else ()) if "config_path" in task.template_fields), None)
    if task is None or dag is None or "daybreak" not in dag.tags:
        return _note("This is not a Daybreak DAG", status=404)
    name = getattr(task, "aws_conn_id", None)
    with tempfile.TemporaryDirectory(prefix="daybreak-page-") as folder:
        page = Path(folder, "page.html")
        command = [sys.executable, "-m", "daybreak", "report", getattr(task, "config_path", ""), *options, "-o", page]
        try:
            environment = child_environment(Connection.get_connection_from_secrets(name) if name else None)
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=PAGE_TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return _note("The registry did not answer in time", status=504)
        except AirflowNotFoundException:
            return _note("There is no page to show", str(missing_connection(name)), status=404)
        except PermanentError as error:
            return _note("There is no page to show", str(error), status=404)
        if done.returncode:
            return _note("There is no page to show", *done.stderr.splitlines()[-1:], status=404)
        return HTMLResponse(page.read_bytes(), headers=_HEADERS)


def _note(title: str, *paragraphs: str, status: int = 200) -> HTMLResponse:
    body = f"<h2>{escape(title)}</h2>" + "".join(f"<p>{escape(str(text))}</p>" for text in paragraphs)
    style = "font: 14px/1.5 system-ui, sans-serif; background: #fff; color: #1c2330; padding: 16px"
    return HTMLResponse(f'<!doctype html><meta charset="utf-8"><body style="{style}">{body}', status, _HEADERS)
