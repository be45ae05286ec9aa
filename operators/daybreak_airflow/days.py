"""The first task: what a run was asked to do."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowFailException

from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak_airflow.base import ConfiguredOperator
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
            minimum=1,
            maximum=config.train.lanes,
            title="Workers",
            description=f"Horovod ranks. By default {config.train.workers}.",
        ),
        "dry_run": Param(False, type="boolean", title="Dry run", description="Judge, and leave the champion alone."),
    }


def answers(context: Context) -> dict[str, Any]:
    """Read the trigger form's answers.

    Params take in the run's conf only where core.dag_run_conf_overrides_params is on.
    """
    form = {key: context["params"][key] for key in context["dag"].params}
    given = context["dag_run"].conf or {}
    if unknown := given.keys() - form.keys():  # a mistyped dry_run must not promote
        raise AirflowFailException(f"The run's conf has {min(unknown)!r}. Trigger again with: {', '.join(form)}.")
    return form | given


class DayOperator(ConfiguredOperator):
    """Resolve the data day and the form's settings once, for the run's other tasks.

    The clock plays no part, so a retry after midnight has the same day.

    :param replaced: the stages that other operators run. Each one's arguments go to XCom, under its name.
    """

    def __init__(self, *, replaced: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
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
            return date.fromisoformat(asked)
        except (ValueError, TypeError):
            raise AirflowFailException(f"{asked!r} is not a day. Trigger again with one such as 2026-03-01.") from None
    if run.run_type in ("scheduled", "backfill"):
        return scheduled_day(config, run.data_interval_start)
    return config.logs.last_complete_day(run.logical_date or run.run_after)
