"""Small DAGs that look after a config's registry."""

from datetime import date, datetime
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Context, Param, chain
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from daybreak.record import fingerprint
from daybreak.registry.decisions import DECISION_ID, decided_since
from daybreak.registry.pointer import Event
from daybreak_airflow.base import CommandOperator, Result
from daybreak_airflow.days import answers, reason_field
from daybreak_airflow.dry_runs import dry_run_field, why_unwanted
from daybreak_airflow.links import models_url
from daybreak_airflow.notices import Notices
from daybreak_airflow.settings import DagSettings
from daybreak_airflow.verdicts import AnnounceOperator, champion_asset, read_pointer, report_health

_DECISIONS = {"accept_day": "include", "exclude_day": "exclude", "pin": "pin", "unpin": "unpin"}
"""The form's choices, and the registry's names for them."""


def rollback_dag(config_path: str | Path, *, default_args: dict[str, Any] | None = None) -> DAG:
    """`NAME_rollback`, which goes back to an earlier champion when it is triggered."""
    settings = DagSettings(config_path, default_args)
    choices = (
        "By default, the one before. To choose from the versions, and see which days each excludes, "
        f"[roll back under **Models**]({models_url(settings.config.name)})."
    )
    form: dict[str, Any] = {
        "version": Param(None, type=["null", "string"], title="Version", description_md=choices),
        "keep_days": Param(
            False,
            type="boolean",
            title="Keep days",
            description="Let later runs learn the days after that version's. Otherwise they are excluded.",
        ),
    }
    with _triggered_dag(settings, "rollback", "Go back to an earlier champion", form) as dag:
        ours = settings.task_arguments()
        chain(
            RollbackOperator(task_id="rollback", **ours),
            AnnounceOperator(task_id="announce", asset=champion_asset(settings.config), after=("rollback",), **ours),
        )
    return dag


def decide_dag(config_path: str | Path, *, default_args: dict[str, Any] | None = None) -> DAG:
    """`NAME_decide`, which accepts or excludes a day, or pins or unpins the champion, when it is triggered."""
    settings = DagSettings(config_path, default_args)
    titles = {choice: choice.replace("_", " a ").capitalize() for choice in _DECISIONS}
    form: dict[str, Any] = {
        "action": Param(None, type=["null", "string"], enum=[None, *_DECISIONS], values_display=titles, title="Action"),
        "day": Param(None, type=["null", "string"], format="date", title="Day", description="To accept or exclude."),
    }
    with _triggered_dag(settings, "decide", "Accept or exclude a day; pin or unpin the champion", form) as dag:
        DecideOperator(task_id="decide", **settings.task_arguments())
    return dag


def _triggered_dag(settings: DagSettings, suffix: str, description: str, form: dict[str, Any]) -> DAG:
    return DAG(
        f"{settings.config.name}_{suffix}",
        description=description,
        doc_md=f"{description}: trigger this DAG, or use the **Models** tab. Clearing a run repeats no decision.",
        params=form | reason_field(),
        max_active_runs=1,
        is_paused_upon_creation=False,
        **settings.dag_arguments(),
    )


def cleanup_dag(config_path: str | Path, *, default_args: dict[str, Any] | None = None) -> DAG:
    """`NAME_cleanup`, which runs `daybreak gc` each day, half a day from the retraining."""
    settings = DagSettings(config_path, default_args)
    form: dict[str, Any] = {"dry_run": dry_run_field("Delete nothing.", "deletes")}
    with DAG(
        f"{settings.config.name}_cleanup",
        description="Delete old models and work",
        doc_md="Deletes the models and work that the config's `gc` section does not keep.",
        schedule=settings.daily(hours_later=12),
        params=form,
        max_active_runs=1,
        **settings.dag_arguments(),
    ) as dag:
        CleanupOperator(task_id="gc", notices=settings.notices, **settings.task_arguments())
    return dag


class DecisionOperator(CommandOperator):
    """The base of the tasks that record a person's decision, once however often they are retried or cleared."""

    def decide(self, context: Context, action: str, day: date | None, command: list[str]) -> Result:
        """Run the command under this run's own id. A repeat then decides nothing, and finishes any publishing."""
        run = context["dag_run"]
        name = fingerprint(run.dag_id, run.run_id, run.run_after)  # a deleted run's id can be used again
        is_repeat = context["ti"].try_number > 1 or run.clear_number
        earlier = self._made_before(name, action, day, run.run_after) if is_repeat else None
        options = [*command[1:], f"--reason={answers(context)['reason'] or ''}", "--json"]
        result = self.daybreak([command[0], self.config_path, *options], (), **{DECISION_ID: name})
        days = {kind: ", ".join(result[f"{kind}_days"]) or "none" for kind in ("excluded", "accepted")}
        champion = f"The champion is `{result['champion']}`{', and is pinned' * result['pinned']}."
        lines = [f"{champion} Excluded days: {days['excluded']}. Accepted days: {days['accepted']}."]
        if earlier:
            lines.insert(0, f"This was done at {earlier.at:%Y-%m-%d %H:%M} UTC. A repeat changes nothing.")
            result["champion"] = earlier.version or result["champion"]  # a later move is not this run's to announce
        summary = "\n".join([*lines, *result.get("notes", [])])
        self.log.info("%s", summary)
        context["ti"].xcom_push("summary", summary)
        return result

    def _made_before(self, name: str, action: str, day: date | None, triggered: datetime) -> Event | None:
        """Find what an earlier try did. A decision that others have overtaken since the trigger is not made late."""
        with self.configured() as config:
            pointer = read_pointer(config)
        made = next((event for event in pointer.history if event.id == name), None)
        if not made and (later := decided_since(pointer, action, day, triggered)):
            raise AirflowFailException(
                f"Nothing was done: since this run was triggered, there has been a {later[-1].action!r} by "
                f"{later[-1].by}. If you still want it, trigger a new run."
            )
        return made


class RollbackOperator(DecisionOperator):
    def execute(self, context: Context) -> Result:
        form = answers(context)
        options = [f"--to={form['version']}"] * bool(form["version"]) + ["--keep-days"] * bool(form["keep_days"])
        return self.decide(context, "rollback", None, ["rollback", *options])


class DecideOperator(DecisionOperator):
    def execute(self, context: Context) -> Result:
        form = answers(context)
        action = _DECISIONS.get(form["action"])
        if action in ("pin", "unpin"):
            result = self.decide(context, action, None, [action])
        elif action and form["day"]:
            command = ["exclude", f"--day={form['day']}", *["--undo"] * (action == "include")]
            result = self.decide(context, action, date.fromisoformat(form["day"]), command)
        else:
            raise AirflowFailException("Trigger again with an action and, to accept or exclude one, a day.")
        report_health(self)
        return result


class CleanupOperator(CommandOperator):
    def __init__(self, *, notices: Notices, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.notices = notices

    def execute(self, context: Context) -> Result:
        if reason := why_unwanted(context):
            context["ti"].xcom_push("summary", reason)
            self.notices.send(context, "switched_on", "a dry run has switched it on", reason)
            raise AirflowSkipException(reason)
        is_dry = bool(answers(context)["dry_run"])
        result = self.daybreak(["gc", self.config_path, *["--dry-run"] * is_dry, "--json"])
        freed = f"{'Would free' if is_dry else 'Freed'} {result.get('bytes', 0):,} bytes."
        context["ti"].xcom_push("summary", freed + " This DAG is on, so its scheduled runs delete for real." * is_dry)
        return result
