"""Tasks that ask a person about a held model. The answer is about one candidate and one champion."""

import re
from datetime import UTC, datetime
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from daybreak.config.root import Config
from daybreak.registry import decisions
from daybreak.registry.store import Registry
from daybreak_airflow.base import CommandOperator, Result
from daybreak_airflow.links import ReportLink, report_url
from daybreak_airflow.notices import Notices
from daybreak_airflow.schedule import next_start
from daybreak_airflow.verdicts import report_health, verdict

DECLINE = "Decline"
_FIGURES = {
    "auc": "AUC",
    "logloss": "Logloss",
    "concordance": "Concordance",
    "rmse": "RMSE",
    "calibration": "Calibration",
}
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

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Result:
        if event.get("error_type") == "timeout":
            return {"status": "expired"}
        if "error" in event:
            self.process_trigger_event_error(event)
        user, option = event["responded_by_user"]["name"], event["chosen_options"][0]
        self.log.info("%s answered: %s", user, option)
        answer = {"user": user, "reason": (event.get("params_input") or {}).get("reason")}
        return answer | (found.groupdict() if (found := _APPROVAL.fullmatch(option)) else {"status": "declined"})


class ApproveOperator(CommandOperator):
    """Record the answer. An approved model is promoted, unless it has been retrained or the champion has changed."""

    def execute(self, context: Context) -> Result:
        task = context["ti"]
        if not (answer := task.xcom_pull(task_ids="held")):
            raise AirflowSkipException("Nobody was asked about the model.")
        if status := answer.get("status"):
            self._leave_unpromoted(verdict(context, "held")["version"], answer)
            task.xcom_push("status", status)
            raise AirflowSkipException(f"The request was not approved: it is {status}.")
        models = [f"--version={answer['version']}", f"--champion={answer['champion'] or 'none'}"]
        reason = f"--reason={answer.get('reason') or 'Approved in Airflow.'}"
        result = self.daybreak(["approve", self.config_path, *models, reason, "--json"], DAYBREAK_USER=answer["user"])
        task.xcom_push("status", "promoted" if result["status"] == "promoted" else "overtaken")
        if result["status"] != "promoted":
            raise AirflowSkipException(" ".join(result["reasons"]))
        return result

    def _leave_unpromoted(self, version: str, answer: Result) -> None:
        with self.configured() as config:
            registry, reason = Registry(config.registry_location), answer.get("reason") or ""
            if answer["status"] == "expired":
                decisions.expire(registry, version, by="airflow")
            else:
                decisions.decline(registry, version, reason, by=answer["user"])
        report_health(self)


def _body(result: Result, expiry: datetime, link: str) -> str:
    """Write the request's text. A reason may quote log values, so it is set as code and not as Markdown."""
    models = {"Candidate": result.get("metrics"), "Champion": result.get("champion_metrics")}
    gains = {"Its AUC": result.get("auc_gain")}
    if tasks := result.get("tasks"):
        by_role = {"candidate": tasks, "champion": result["champion_tasks"]}
        models = {f"`{task}`, {role}": found.get(task) for task in tasks for role, found in by_role.items()}
        gains = {
            f"Its {'concordance' if tasks[task]['auc'] is None else 'AUC'} for `{task}`": gain
            for task, gain in result["task_gains"].items()
        }
    known = {model: metrics for model, metrics in models.items() if metrics}
    keys = [key for key in _FIGURES if any(metrics.get(key) is not None for metrics in known.values())]
    rows = [
        ["", *(_FIGURES[key] for key in keys)],
        ["---"] * (len(keys) + 1),
        *(
            [model, *("–" if each[key] is None else f"{each[key]:.4f}" for key in keys)]
            for model, each in known.items()
        ),
    ]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    form = "{} differs by **{value:+.4f}** ({low:+.4f} to {high:+.4f}). "
    change = "".join(form.format(what, **gain) for what, gain in gains.items() if gain)
    why = " ".join(result["reasons"][0].replace("`", "'").split())
    return (
        f"{table}\n\n{change}[Read the report]({link}).\n\nWhy you are asked: `{why}`\n\n"
        f"This request expires on {expiry:%Y-%m-%d at %H:%M} UTC."
    )
