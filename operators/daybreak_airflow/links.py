"""Links from tasks to the plugin's pages."""

from typing import Any
from urllib.parse import quote

from airflow.sdk import BaseOperator, BaseOperatorLink, conf

REPORT_TAB, MODELS_TAB = "daybreak-report", "daybreak-models"


def base_url() -> str:
    return str(conf.get("api", "base_url", fallback="") or "").rstrip("/")


def report_url(dag_id: str, run_id: str) -> str:
    return f"{base_url()}/dags/{quote(dag_id)}/runs/{quote(run_id, safe='')}/plugin/{REPORT_TAB}"


def models_url(dag_id: str) -> str:
    return f"{base_url()}/dags/{quote(dag_id)}/plugin/{MODELS_TAB}"


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        return report_url(ti_key.dag_id, ti_key.run_id)
