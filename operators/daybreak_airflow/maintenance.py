"""Small DAGs that look after a config's registry."""

from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Context, Param, chain
from airflow.sdk.exceptions import AirflowFailException

from daybreak_airflow.base import CommandOperator, ConfiguredOperator, Result
from daybreak_airflow.days import answers
from daybreak_airflow.settings import DagSettings
from daybreak_airflow.verdicts import AnnounceOperator, champion_asset, read_pointer


def rollback_dag(config_path: str | Path, *, default_args: dict[str, Any] | None = None) -> DAG:
    """`NAME_rollback`, which goes back to an earlier champion when it is triggered."""
    settings = DagSettings(config_path, default_args)
    form: dict[str, Any] = {
        "version": Param(None, type=["null", "string"], title="Version", description="By default, the one before."),
        "keep_days": Param(False, type="boolean", title="Keep days", description="Let later runs learn undone days."),
        "reason": Param(None, type=["null", "string"], title="Reason", description="Kept in the registry's history."),
    }
    with DAG(
        f"{settings.config.name}_rollback",
        description="Go back to an earlier champion",
        doc_md="Trigger it to go back to an earlier champion. The days learnt since then are left out of later runs.",
        params=form,
        max_active_runs=1,
        is_paused_upon_creation=False,
        **settings.dag_arguments(),
    ) as dag:
        ours = settings.task_arguments()
        chain(
            TargetOperator(task_id="target", **ours),
            RollbackOperator(task_id="rollback", **ours),
            AnnounceOperator(task_id="announce", asset=champion_asset(settings.config), after=("rollback",), **ours),
        )
    return dag


def cleanup_dag(config_path: str | Path, *, default_args: dict[str, Any] | None = None) -> DAG:
    """`NAME_cleanup`, which runs `daybreak gc` each day, half a day from the retraining."""
    settings = DagSettings(config_path, default_args)
    form: dict[str, Any] = {"dry_run": Param(False, type="boolean", title="Dry run", description="Delete nothing.")}
    with DAG(
        f"{settings.config.name}_cleanup",
        description="Delete old models and work",
        doc_md="Deletes the models and work that the config's `gc` section does not keep.",
        schedule=settings.daily(hours_later=12),
        params=form,
        max_active_runs=1,
        **settings.dag_arguments(),
    ) as dag:
        CleanupOperator(task_id="gc", **settings.task_arguments())
    return dag


class TargetOperator(ConfiguredOperator):
    """Name the version first, so that a retry of the rollback does not go back twice."""

    def execute(self, context: Context) -> str:
        if version := answers(context)["version"]:
            return str(version)
        with self.configured() as config:
            earlier = read_pointer(config).earlier_champions
        if not earlier:
            raise AirflowFailException("A rollback needs an earlier champion, and there is none.")
        return earlier[-1]


class RollbackOperator(CommandOperator):
    def execute(self, context: Context) -> Result:
        form, target = answers(context), context["ti"].xcom_pull(task_ids="target")
        options = [f"--to={target}", f"--reason={form['reason'] or ''}", *["--keep-days"] * bool(form["keep_days"])]
        user = context["dag_run"].triggering_user_name or "airflow"
        result = self.daybreak(["rollback", self.config_path, *options, "--json"], DAYBREAK_USER=user)
        self.log.info("The champion is %s. Excluded days: %s.", target, ", ".join(result["excluded_days"]) or "none")
        return result


class CleanupOperator(CommandOperator):
    def execute(self, context: Context) -> Result:
        return self.daybreak(["gc", self.config_path, *["--dry-run"] * bool(answers(context)["dry_run"]), "--json"])
