"""A listener that gives each finished run a note with its data day and verdict. A person's own note is left alone."""

from typing import Any

from airflow.listeners import hookimpl

_MARK = "Daybreak: "


@hookimpl
def on_dag_run_running(dag_run: Any, msg: str) -> None:
    if (dag_run.clear_number or 0) > 0 and (dag_run.note or "").startswith(_MARK):
        dag_run.dag_run_note = None


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _annotate(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _annotate(dag_run)


def _annotate(run: Any) -> None:
    from sqlalchemy.orm import object_session

    from daybreak_airflow.runs import read_run

    session = object_session(run)
    if session and run.dag and "daybreak" in run.dag.tags and (run.note or _MARK).startswith(_MARK):
        facts = read_run(session, run)
        if facts.day:
            where = f" in {facts.task}" if facts.status == "failed" and facts.task else ""
            run.note = f"{_MARK}{facts.day}, {facts.status.replace('_', ' ')}{where}"
