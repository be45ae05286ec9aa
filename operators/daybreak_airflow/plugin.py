"""Daybreak in Airflow's UI: a run's report, a DAG's models, all models' health, and a note on each run."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from daybreak_airflow import notes
from daybreak_airflow.links import MODELS_TAB, REPORT_TAB, base_url

PREFIX = "/daybreak"


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    """Serve the pages, importing them on first use.

    Every Airflow process loads plugins, and only the API server should pay for importing the pages.
    """
    from daybreak_airflow.pages import app

    await app(scope, receive, send)


class DaybreakPlugin(AirflowPlugin):
    name = "daybreak"
    fastapi_apps = [{"name": "Daybreak", "app": _pages, "url_prefix": PREFIX}]  # noqa: RUF012 - as in the base class
    listeners = [notes]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Report",
            "href": f"{base_url()}{PREFIX}/dags/{{DAG_ID}}/report?run_id={{RUN_ID}}",
            "destination": "dag_run",
            "url_route": REPORT_TAB,
        },
        {
            "name": "Models",
            "href": f"{base_url()}{PREFIX}/dags/{{DAG_ID}}/models",
            "destination": "dag",
            "url_route": MODELS_TAB,
        },
        {"name": "Daybreak", "href": f"{base_url()}{PREFIX}/models", "destination": "nav", "url_route": "daybreak"},
    ]
