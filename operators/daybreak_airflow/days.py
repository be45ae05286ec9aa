"""Which day's data a run is about."""

from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException


def data_day(asked: str | None, interval_start: datetime | None, run_after: datetime, timezone: str) -> date:
    """The day that was asked for; or that of the run's interval; or the last one complete when it was triggered.

    The clock plays no part, so a retry after midnight has the same day.
    """
    if asked:
        return date.fromisoformat(asked)
    if interval_start:
        return interval_start.astimezone(ZoneInfo(timezone)).date()
    return run_after.astimezone(ZoneInfo(timezone)).date() - timedelta(days=1)


class DayOperator(BaseOperator):
    """Resolve the data day once, for the run's other tasks."""

    def __init__(self, *, timezone: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.timezone = timezone

    def execute(self, context: Context) -> str:
        run = context["dag_run"]
        # Params take in the run's conf only where core.dag_run_conf_overrides_params is on.
        asked = (run.conf or {}).get("day") or context["params"].get("day")
        try:
            day = data_day(asked, run.data_interval_start, run.run_after, self.timezone)
        except (ValueError, TypeError):
            raise AirflowFailException(f"{asked!r} is not a day. Trigger again with one such as 2026-03-01.") from None
        self.log.info("The data day is %s (%s).", day, self.timezone)
        return day.isoformat()
