"""A task for each way that a run can end. Those that do not apply are skipped, so the grid shows the verdict."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

from airflow.sdk import Asset, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from daybreak.config.root import Config
from daybreak.errors import DaybreakError
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.run.status import Records
from daybreak_airflow.base import ConfiguredOperator, Result
from daybreak_airflow.metrics import send_status
from daybreak_airflow.notices import Notices


def champion_asset(config: Config) -> Asset:
    return Asset(f"{config.name}_champion", group="model")


def read_pointer(config: Config) -> Pointer:
    return Registry(config.registry_location).pointer()


def report_health(task: ConfiguredOperator) -> None:
    """Send the model's health to Airflow's metrics. Records that cannot be read are no failure of this task."""
    with task.configured() as config:
        try:
            send_status(Records.of(config).status())
        except (DaybreakError, OSError) as error:
            task.log.warning("The model's health is unknown. %s", error)


def verdict(context: Context, status: str) -> Result:
    """Give what `promote` returned, if it has this status. Otherwise skip the task."""
    result = context["ti"].xcom_pull(task_ids="promote")
    if not isinstance(result, dict) or "status" not in result:
        raise AirflowFailException("The promote task must return the JSON that its command prints, as its XCom.")
    if result["status"] != status:
        raise AirflowSkipException(f"The verdict is {result['status']}.")
    return result


class AnnounceOperator(ConfiguredOperator):
    """Emit the asset's event, once for each move of the champion. A repeated run moves nothing, so it emits none.

    :param after: the tasks that may have moved it.
    """

    def __init__(self, *, asset: Asset, after: Sequence[str], **kwargs: Any) -> None:
        super().__init__(inlets=[asset], outlets=[asset], **kwargs)
        self.asset = asset
        self.after = after

    def execute(self, context: Context) -> Result:
        results = [context["ti"].xcom_pull(task_ids=task) or {} for task in self.after]
        moved = [each for each in results if each and each.get("status", "promoted") == "promoted"]
        if not moved:
            raise AirflowSkipException("This run promoted nothing.")
        version = moved[-1].get("version") or moved[-1]["champion"]
        with self.configured() as config:
            pointer = read_pointer(config)
        if pointer.champion != version:
            raise AirflowSkipException(f"{version} is no longer the champion.")
        move = next(event for event in reversed(pointer.history) if event.version)
        latest = context["inlet_events"][self.asset].ascending(False).limit(1)
        if any((event.extra or {}).get("move") == move.id for event in latest):
            raise AirflowSkipException(f"{version} was already the champion.")
        saved_model = f"{config.registry_location}/{pointer.saved_model}"
        extra = {"version": version, "saved_model": saved_model, "action": move.action, "move": move.id}
        context["outlet_events"][self.asset].extra = extra
        report_health(self)
        return extra


class RejectedOperator(ConfiguredOperator):
    """Tell people that the gate rejected the model."""

    def __init__(self, *, notices: Notices, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.notices = notices

    def execute(self, context: Context) -> None:
        result = verdict(context, "rejected")
        self.notices.send(
            context, "rejected", f"the model of {result['day']} was rejected", " ".join(result["reasons"])
        )


class ChampionAgeOperator(ConfiguredOperator):
    """Tell people that the champion is too old, and the metrics how healthy it is, however the run ended."""

    def __init__(self, *, notices: Notices, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.notices = notices

    def execute(self, context: Context) -> None:
        report_health(self)
        with self.configured() as config:
            champion = read_pointer(config).champion
        if champion is None or config.source.is_fixed or context["dag_run"].run_type == "backfill":
            raise AirflowSkipException("There is no age to judge.")
        newest, limit = config.logs.last_complete_day(datetime.now(UTC)), config.airflow.max_champion_age_days
        age = (newest - date.fromisoformat(champion[:10])).days
        message = f"{champion} is {age} days behind the last complete day, {newest}; the limit is {limit}."
        if age <= limit:
            raise AirflowSkipException(message)
        self.notices.send(context, "champion_too_old", "the champion is too old", message)
