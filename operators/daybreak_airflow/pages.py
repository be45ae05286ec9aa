"""The tabs' routes: who may see and do what. The pages come from a process that has the DAG's own credentials."""

import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Annotated, Any
from urllib.parse import quote, urlencode, urlsplit

from airflow.api.common.trigger_dag import trigger_dag
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.base_auth_manager import ResourceMethod
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.exceptions import ParamValidationError
from airflow.models.connection import Connection
from airflow.models.dag import DagModel, DagTag
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from fastapi import Depends, FastAPI, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from sqlalchemy import select

from daybreak import progress
from daybreak.errors import DaybreakError, PermanentError, TransientError
from daybreak.reports.pages import render
from daybreak.run.attempts import Attempt
from daybreak.run.status import Expectations, ModelStatus, Tab, severity
from daybreak_airflow.credentials import child_environment, missing_connection
from daybreak_airflow.links import base_url
from daybreak_airflow.runs import RunFacts, read_run

PAGE_TIMEOUT_SECONDS, REFRESH_SECONDS, LISTED_RUNS = 120, 5, 50
# The tab shares Airflow's origin, where a script could act as the user. So no page may run one.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; base-uri 'none'",
    "Cache-Control": "no-store",
}
Field = Annotated[str, Form()]

app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.RUN))])


@app.exception_handler(DaybreakError)
def _no_page(_: Request, error: DaybreakError) -> HTMLResponse:
    code = 404 if isinstance(error, PermanentError) else 504
    return _note("There is no page to show", [str(error)], "absent", code=code, has_history=False)


@app.get("/models")
def overview(user: GetUserDep) -> HTMLResponse:
    """Show the health of every model that the user may see, the worst first."""

    def status(dag_id: str) -> ModelStatus | str:
        try:
            return ModelStatus.model_validate_json(_made(dag_id, Tab(), "status"))
        except DaybreakError as error:
            return str(error)

    with create_session() as session:
        tagged = select(DagModel.dag_id).join(DagTag).where(DagTag.name == "daybreak", ~DagModel.is_stale)
        names = sorted(name for name in session.scalars(tagged) if _may(user, "GET", name))
    names = [name for name in names if _model_of(name) == name]
    with ThreadPoolExecutor(4) as pool:
        found = zip(names, pool.map(status, names), strict=True)
        ordered = sorted(found, key=lambda pair: -3 if isinstance(pair[1], str) else -severity(pair[1].health))
    return HTMLResponse(render("overview.html", models=dict(ordered)), headers=_HEADERS)


@app.get("/dags/{dag_id}/models")
def models(dag_id: str, user: GetUserDep) -> HTMLResponse:
    return _page(dag_id, user, "history")


@app.get("/dags/{dag_id}/day")
def day_page(dag_id: str, day: date, user: GetUserDep) -> HTMLResponse:
    return _page(dag_id, user, "day", str(day))


@app.get("/dags/{dag_id}/version")
def version_page(dag_id: str, version: str, user: GetUserDep) -> HTMLResponse:
    return _page(dag_id, user, "version", version)


@app.get("/dags/{dag_id}/runs")
def runs(dag_id: str) -> HTMLResponse:
    _configured_task(dag_id)
    with create_session() as session:
        newest = select(DagRun).filter_by(dag_id=dag_id).order_by(DagRun.run_after.desc()).limit(LISTED_RUNS)
        found = [read_run(session, run) for run in session.scalars(newest).all()]
    return HTMLResponse(render("runs.html", name=dag_id, runs=found), headers=_HEADERS)


@app.get("/dags/{dag_id}/report")
def report(dag_id: str, run_id: str, user: GetUserDep) -> HTMLResponse:
    config_uri = _configured_task(dag_id).config_path
    with create_session() as session:
        if not (found := session.scalar(select(DagRun).filter_by(dag_id=dag_id, run_id=run_id))):
            raise PermanentError(f"{dag_id} has no run {run_id!r}.")
        run = read_run(session, found)
    if run.version:
        return _page(dag_id, user, "version", run.version)
    if run.status == "bad_data":
        return _page(dag_id, user, "day", str(run.day))
    return _without_a_report(run, config_uri)


@app.post("/dags/{dag_id}/rollback")
def rollback(
    dag_id: str, request: Request, user: GetUserDep, version: Field, reason: Field = "", keep_days: Field = ""
) -> Response:
    answers = {"version": version, "reason": reason, "keep_days": bool(keep_days)}
    return _trigger(f"{_model_of(dag_id)}_rollback", answers, request, user)


@app.post("/dags/{dag_id}/decide")
def decide(
    dag_id: str, request: Request, user: GetUserDep, action: Field, day: Field = "", reason: Field = ""
) -> Response:
    answers = {"action": action, "day": day or None, "reason": reason}
    return _trigger(f"{_model_of(dag_id)}_decide", answers, request, user)


def _trigger(dag_id: str, answers: dict[str, Any], request: Request, user: Any) -> Response:
    """Act by triggering a DAG, so that Airflow's permissions, credentials and record of runs all apply."""
    if not _is_from_our_page(request) or not _may(user, "POST", dag_id):
        reason = f"That needs leave to trigger {dag_id}, and must be asked from Airflow's own pages."
        return _note("Nothing was done", [reason], "failed", code=403)
    if DagModel.get_dagmodel(dag_id).is_paused:  # type: ignore[union-attr]
        return _note("Nothing was done", [f"{dag_id} is paused. Switch it on first."], "failed", code=409)
    try:
        by = {"triggered_by": DagRunTriggeredByType.UI, "triggering_user_name": user.get_name()}
        run = trigger_dag(dag_id, conf=answers, **by)
    except (ParamValidationError, ValueError) as error:
        return _note("Nothing was done", [str(error)], "failed", code=400)
    return RedirectResponse(f"../{quote(dag_id)}/report?{urlencode({'run_id': run and run.run_id})}", 303)


def _is_from_our_page(request: Request) -> bool:
    """Tell our forms from those of another site, to which a browser may lend the user's login."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = request.headers.get("origin")
    return not origin or urlsplit(origin).netloc in (request.headers.get("host"), urlsplit(base_url()).netloc or None)


def _may(user: Any, method: ResourceMethod, dag_id: str) -> bool:
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return bool(DagModel.get_dagmodel(dag_id)) and get_auth_manager().is_authorized_dag(
        method=method, access_entity=DagAccessEntity.RUN, details=details, user=user
    )


def _model_of(dag_id: str) -> str:
    """Name the retraining DAG that a DAG belongs with."""
    dag = SerializedDagModel.get_dag(dag_id)
    is_small = dag and not {"promote", "load_config"} & set(dag.task_ids)
    return dag_id.rpartition("_")[0] if is_small else dag_id


def _without_a_report(run: RunFacts, config_uri: str) -> HTMLResponse:
    title = f"{run.day}: {run.status}" if run.day else run.status.capitalize()
    paragraphs = [*map(Expectations(config_uri).spelt_out, run.reasons)]
    if run.status == "running":
        title = f"{title} {run.task or ''}".replace("running wait", "waiting for the logs")
        note = _note(title, paragraphs, run.status, share_done=progress.share_done("".join(paragraphs)))
        note.headers["Refresh"] = str(REFRESH_SECONDS)
        return note
    if run.status == "failed" and run.task:
        title = f"{title} in {run.task}"
        if run.day:
            facts = {"day": run.day, "stage": run.task, "is_permanent": run.is_permanent}
            paragraphs.append(Attempt.model_validate({"status": "failed", "reason": ""} | facts).remedy(config_uri))
    return _note(title, paragraphs, "ok" if run.status == "done" else run.status, day=run.day)


def _page(dag_id: str, user: Any, *what: str) -> HTMLResponse:
    name = _model_of(dag_id)
    tab = Tab(can_roll_back=_may(user, "POST", f"{name}_rollback"), can_decide=_may(user, "POST", f"{name}_decide"))
    return HTMLResponse(_made(dag_id, tab, *what), headers=_HEADERS)


def _configured_task(dag_id: str) -> Any:
    """Find a task with the config that the DAG file names. A request, or an edited XCom, cannot choose another."""
    dag = SerializedDagModel.get_dag(dag_id)
    if dag is None or "daybreak" not in dag.tags:
        raise PermanentError("This is not a Daybreak DAG.")
    if task := next((task for task in dag.tasks if "config_path" in task.template_fields), None):
        return task
    raise PermanentError(dag.description or "This DAG names no config.")


def _made(dag_id: str, tab: Tab, *what: str) -> bytes:
    task = _configured_task(dag_id)
    name = getattr(task, "aws_conn_id", None)
    command = [sys.executable, "-P", "-m", "daybreak.cli.tab", task.config_path, tab.model_dump_json(), *what]
    try:
        environment = child_environment(Connection.get_connection_from_secrets(name) if name else None)
        done = subprocess.run(command, env=environment, capture_output=True, timeout=PAGE_TIMEOUT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise TransientError("The registry did not answer in time.") from None
    except AirflowNotFoundException:
        raise missing_connection(name) from None
    if done.returncode:
        raise PermanentError(done.stderr.decode(errors="replace")[-2000:])
    return done.stdout


def _note(title: str, paragraphs: Sequence[str], status: str, code: int = 200, **values: object) -> HTMLResponse:
    values = {"has_history": True, "share_done": None, "day": None} | values
    return HTMLResponse(
        render("note.html", title=title, paragraphs=paragraphs, status=status, **values), code, _HEADERS
    )
