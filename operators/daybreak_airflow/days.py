"""The first task: what a run was asked to do."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from airflow.sdk import Context, Param, SkipMixin
from airflow.sdk.exceptions import AirflowFailException

from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak_airflow.base import ConfiguredOperator
from daybreak_airflow.dry_runs import dry_run_field, why_unwanted
from daybreak_airflow.notices import Notices
from daybreak_airflow.schedule import scheduled_day
from daybreak_airflow.stages import promote_command, stage_arguments


def trigger_form(config: Config) -> dict[str, Any]:
    return {
        "day": Param(
            None, type=["null", "string"], format="date", title="Day", description="By default, the last complete one."
        ),
        "start_fresh": Param(
            False, type="boolean", title="Start fresh", description="Learn the whole window, not from the champion."
        ),
        "workers": Param(
            None,
            type=["null", "integer"],
            # The form would silently change a number to fit a plain minimum or maximum.
            allOf=[{"minimum": 1, "maximum": config.train.lanes}],
            title="Workers",
            description=f"Horovod ranks, at most {config.train.lanes}. By default {config.train.workers}.",
        ),
        "dry_run": dry_run_field("Judge, and leave the champion alone.", "trains and promotes"),
    }


def reason_field() -> dict[str, Any]:
    return {"reason": Param(None, type=["null", "string"], title="Reason", description="Kept in the history.")}


def answers(context: Context) -> dict[str, Any]:
    """Read the trigger form's answers.

    Params take in the run's conf only where core.dag_run_conf_overrides_params is on.
    """
    form = {key: context["params"][key] for key in context["dag"].params}
    given = context["dag_run"].conf or {}
    if unknown := given.keys() - form.keys():  # a mistyped dry_run must not promote
        raise AirflowFailException(f"The run's conf has {min(unknown)!r}. Trigger again with: {', '.join(form)}.")
    return form | given


class DayOperator(ConfiguredOperator, SkipMixin):
    """Resolve the data day and the form's settings once, for the run's other tasks.

    The clock plays no part, so a retry after midnight has the same day.

    :param replaced: the stages that other operators run. Each one's arguments go to XCom, under its name.
    """

    def __init__(self, *, notices: Notices, replaced: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.notices = notices
        self.replaced = replaced

    def execute(self, context: Context) -> str:
        form = answers(context)
        overrides = ["train.warm_start=false"] if form["start_fresh"] else []
        overrides += [f"train.workers={form['workers']}"] if form["workers"] else []
        with self.configured():
            config = load_config(self.config_path, overrides)
        day = _day(config, form["day"], context["dag_run"])
        self.log.info("The data day is %s (%s).", day, config.timezone)
        push = context["ti"].xcom_push
        if reason := why_unwanted(context):
            push("return_value", day.isoformat())
            push("summary", reason)
            self.notices.send(context, "switched_on", "a dry run has switched it on", reason)
            self.skip(context["ti"], self.get_flat_relatives(upstream=False))
        push("overrides", overrides)
        push("dry_run", bool(form["dry_run"]))
        for stage in self.replaced:
            needs_approval = config.airflow.approval == "always"
            command = promote_command(form["dry_run"], needs_approval) if stage == "promote" else [stage]
            push(stage, stage_arguments(command, self.config_path, day, overrides, context))
        return day.isoformat()


def _day(config: Config, asked: Any, run: Any) -> date:
    if asked:
        try:
            day = date.fromisoformat(asked)
        except (ValueError, TypeError):
            raise AirflowFailException(f"{asked!r} is not a day. Trigger again with one such as 2026-03-01.") from None
        today = datetime.now(ZoneInfo(config.timezone)).date()
        if day >= today and not config.source.is_fixed:
            raise AirflowFailException(
                f"{day} has not ended in {config.timezone}. Trigger again with a day before {today}."
            )
        return day
    if run.run_type in ("scheduled", "backfill"):
        return scheduled_day(config, run.data_interval_start)
    return config.logs.last_complete_day(run.logical_date or run.run_after)
