"""The daily DAG."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, BaseOperator, TriggerRule, XComArg, chain

from daybreak.errors import PermanentError
from daybreak_airflow import stages
from daybreak_airflow.approval import ApproveOperator, HeldOperator
from daybreak_airflow.days import DayOperator, reason_field, trigger_form
from daybreak_airflow.sensor import LogsSensor
from daybreak_airflow.settings import DagSettings
from daybreak_airflow.verdicts import AnnounceOperator, ChampionAgeOperator, RejectedOperator, champion_asset

STAGES = {
    operator.stage: operator
    for operator in (
        stages.ConvertOperator,
        stages.CheckOperator,
        stages.EncodeOperator,
        stages.ShardOperator,
        stages.TrainOperator,
        stages.ValidateOperator,
        stages.PromoteOperator,
    )
}
RUNBOOK = """\
Retrains a model on one day's logs. To run another day, trigger the DAG and fill in **Day**. A run's **Report** tab has
its day and verdict; the DAG's **Models** tab says whether all is well, and lets you roll back, pin, and accept or
exclude a day. Any task is safe to clear.

| You see | It means | Do |
|---|---|---|
| **promoted** is green | There is a new champion. | Nothing. To undo it, roll back under **Models**. |
| **rejected** is green | The gate declined the model. The champion stays. | Read the report. |
| **held** awaits input | A person must decide, before the next scheduled run. | Answer under *Required Actions*. |
| **encode** is skipped | The day is older than the champion's, or has nothing new. | Nothing. |
| **champion_too_old** is green | No model has been promoted for days. | See why, under **Models**. |
| **wait** failed | The logs are late, or the store refused. Its log says which. | Mend that, and clear it. |
| **check** failed | The data is unlike recent days'. | Correct the logs and clear **convert**; or accept them in the \
run's **Report** tab, and clear **check**. |
| Another task failed | The run's **Report** tab has the cause. | Mend that, and clear it. |
"""
Replacement = Callable[..., BaseOperator]


def retraining_dag(
    config_path: str | Path,
    *,
    replace: Mapping[str, Replacement] | None = None,
    default_args: dict[str, Any] | None = None,
) -> DAG:
    """A DAG, named after the config, that retrains on each day's logs.

    :param replace: by stage, what makes an operator of your own. It is called with `arguments`, those of the
        `daybreak` command, and with `task_id` and the task's other settings.
    :param default_args: for every task: Airflow's own, and `python`, the stages' interpreter.
    """
    settings, replace = DagSettings(config_path, default_args), replace or {}
    if unknown := replace.keys() - STAGES.keys():
        raise PermanentError(f"There is no stage {min(unknown)!r} to replace. Choose from {', '.join(STAGES)}.")
    # Runs may overlap, as the registry settles races. So one that waits, for logs or a person, holds up no other.
    with DAG(
        settings.config.name,
        description=f"Daily retraining from {settings.uri}",
        doc_md=RUNBOOK,
        schedule=settings.daily(),
        params=trigger_form(settings.config),
        **settings.dag_arguments(),
    ) as dag:
        day = DayOperator(task_id="day", notices=settings.notices, replaced=list(replace), **settings.task_arguments())
        tasks = [_stage(settings, stage, day, replace.get(stage)) for stage in STAGES]
        chain(day, _sensor(settings, day), *tasks)
        _add_endings(settings, tasks[-1])
    return dag


def _sensor(settings: DagSettings, day: DayOperator) -> LogsSensor:
    wait = settings.config.airflow.wait
    return LogsSensor(
        task_id="wait",
        day=day.output,
        timeout=wait.timeout_hours * 3600,
        poke_interval=wait.poll_seconds,
        deferrable=wait.deferrable,
        **settings.task_arguments() | {"execution_timeout": None},
    )


def _stage(settings: DagSettings, stage: str, day: DayOperator, replacement: Replacement | None) -> BaseOperator:
    airflow = settings.config.airflow
    ours = settings.task_arguments(airflow.train_timeout_hours if stage == "train" else None)
    common = {"task_id": stage, "execution_timeout": ours.pop("execution_timeout")} | settings.placement(stage)
    if stage == "train":
        common |= {"max_active_tis_per_dag": 1} | ({"pool": airflow.gpu_pool} if airflow.gpu_pool else {})
    if stage == "promote":  # it also says why a run was skipped
        common |= {"trigger_rule": TriggerRule.NONE_FAILED}
        ours |= {"is_dry_run": XComArg(day, "dry_run"), "needs_approval": airflow.approval == "always"}
    if replacement:
        return replacement(arguments=XComArg(day, stage), **common)
    overrides = XComArg(day, "overrides")
    return STAGES[stage](day=day.output, overrides=overrides, spark_submit=airflow.spark_submit, **ours, **common)


def _add_endings(settings: DagSettings, promote: BaseOperator) -> None:
    config, notices, ours = settings.config, settings.notices, settings.task_arguments()
    promoted = AnnounceOperator(
        task_id="promoted",
        asset=champion_asset(config),
        after=("promote", "approve"),
        trigger_rule=TriggerRule.NONE_FAILED,
        **ours,
    )
    held = HeldOperator(task_id="held", config=config, notices=notices, params=reason_field())
    chain(promote, held, ApproveOperator(task_id="approve", **ours), promoted)
    promote >> [
        promoted,
        RejectedOperator(task_id="rejected", notices=notices, **ours),
        ChampionAgeOperator(task_id="champion_too_old", notices=notices, trigger_rule=TriggerRule.ALL_DONE, **ours),
    ]
