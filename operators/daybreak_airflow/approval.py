"""Tasks that ask a person about a held model. The answer is about one candidate and one champion."""

import re
from datetime import UTC, datetime
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from daybreak.config.root import Config
from daybreak_airflow.base import CommandOperator, Result
from daybreak_airflow.links import ReportLink, report_url
from daybreak_airflow.notices import Notices
from daybreak_airflow.schedule import next_start
from daybreak_airflow.verdicts import verdict

DECLINE = "Decline"
_APPROVAL = re.compile(r"Promote (?P<version>\S+)(?: over (?P<champion>\S+))?")


class HeldOperator(HITLOperator):
    """Ask for approval, until the next scheduled run.

    The button itself names both models. When a task is cleared Airflow keeps showing its first request, so only the
    chosen option says what the person saw.
    """

    operator_extra_links = (ReportLink(),)

    def __init__(self, *, config: Config, notices: Notices, **kwargs: Any) -> None:
        super().__init__(subject="A model is held", options=[DECLINE], **kwargs)
        self.config = config
        self.notices = notices

    def execute(self, context: Context) -> None:
        result, task = verdict(context, "held"), context["ti"]
        self.notices.send(context, "held", f"the model of {result['day']} is held", " ".join(result["reasons"]))
        if self.config.airflow.approval == "never" or task.xcom_pull(task_ids="day", key="dry_run"):
            return
        now = datetime.now(UTC)
        expiry = next_start(self.config, now)
        self.subject = f"Promote the model of {result['day']}?"
        self.body = _body(result, expiry, report_url(task.dag_id, task.run_id))
        self.options = [f"Promote {result['version']}{f' over {old}' if (old := result['champion']) else ''}", DECLINE]
        self.response_timeout = expiry - now
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Result | None:
        if event.get("error_type") == "timeout":
            self.log.info("The request has expired. `daybreak promote --force` can still promote the model.")
            return None
        if "error" in event:
            self.process_trigger_event_error(event)
        user = event["responded_by_user"]["name"]
        self.log.info("%s answered: %s", user, event["chosen_options"][0])
        approval = _APPROVAL.fullmatch(event["chosen_options"][0])
        return approval.groupdict() | {"user": user} if approval else None


class ApproveOperator(CommandOperator):
    """Promote the approved model, unless it has been retrained or the champion has changed."""

    def execute(self, context: Context) -> Result:
        approval = context["ti"].xcom_pull(task_ids="held")
        if not approval:
            raise AirflowSkipException("Nobody approved the model.")
        models = [f"--version={approval['version']}", f"--champion={approval['champion'] or 'none'}"]
        reason = f"--reason=Approved in Airflow, in the run {context['ti'].run_id}."
        result = self.daybreak(["approve", self.config_path, *models, reason, "--json"], DAYBREAK_USER=approval["user"])
        if result["status"] != "promoted":
            raise AirflowSkipException(" ".join(result["reasons"]))
        return result


def _body(result: Result, expiry: datetime, link: str) -> str:
    """Write the request's text. Reasons may quote log values, so they are set as code and not as Markdown."""
    models = {"Candidate": result.get("metrics"), "Champion": result.get("champion_metrics")}
    figures = [
        f"{model}: " + ", ".join(f"{name} {value:.4f}" for name, value in metrics.items() if isinstance(value, float))
        for model, metrics in models.items()
        if metrics
    ]
    quoted = "\n".join(f"    {line}" for line in "\n".join([*result["reasons"], *figures]).splitlines())
    return f"{quoted}\n\nSee [the report]({link}). This request expires on {expiry:%Y-%m-%d at %H:%M} UTC."
