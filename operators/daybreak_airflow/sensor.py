"""Wait for a day's logs, in the triggerer or on the worker. Both run the same loop, so both end in the same ways."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Connection, Context, XComArg
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout, AirflowSkipException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from daybreak.errors import TransientError
from daybreak_airflow.arrival import Arrival
from daybreak_airflow.base import ConfiguredOperator
from daybreak_airflow.credentials import child_environment

LOOK_TIMEOUT_SECONDS = 600
Ending = dict[str, str]


class LogsTrigger(BaseTrigger):
    """Waits for the logs in the triggerer.

    It is stored in Airflow's database, so it holds the connection's name and not its secrets.
    """

    def __init__(
        self, config_path: str, day: str, aws_conn_id: str | None, started: float, timeout: float, poll_seconds: float
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.config_path, self.day, self.aws_conn_id = config_path, day, aws_conn_id
        self.started, self.timeout, self.poll_seconds = started, timeout, poll_seconds

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("config_path", "day", "aws_conn_id", "started", "timeout", "poll_seconds")
        return f"{__name__}.{type(self).__name__}", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async def environment() -> dict[str, str]:
            connection = await Connection.async_get(self.aws_conn_id) if self.aws_conn_id else None
            return child_environment(connection, await connection.aextra_dejson() if connection else None)

        async for ending in self.looks(self.log.info, environment):
            if ending:
                yield TriggerEvent(ending)  # type: ignore[no-untyped-call]
                return

    async def looks(self, log: Callable[..., None], environment: Callable[[], Any]) -> AsyncIterator[Ending | None]:
        """Look at the logs again and again, and yield how the wait ends, or None.

        Credentials are read anew, as they may be renewed.
        """
        previous, since, said = None, 0.0, ""
        while True:
            look, now = await self._look(await environment()), time.time()
            if look.missing or look.listing != previous:
                previous, since = None if look.missing else look.listing, now
            reason = " ".join(look.missing) or f"Files have not yet stayed the same for {look.quiet_seconds:g} s."
            if look.error:
                yield {"state": "refused", "reason": look.error}
            elif not look.missing and now - since >= look.quiet_seconds:
                yield {"state": "ready", "reason": ""}
            elif now >= max(self.started, look.due.timestamp() if look.due else 0) + self.timeout:
                yield {"state": "late", "reason": reason}
            elif reason != said:
                log("Waiting. %s", said := reason)
            yield None
            await asyncio.sleep(self.poll_seconds)

    async def _look(self, environment: dict[str, str]) -> Arrival:
        command = [sys.executable, "-P", "-m", "daybreak_airflow.arrival", self.config_path, self.day]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, env=environment, stdout=pipe, stderr=pipe)
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(), LOOK_TIMEOUT_SECONDS)
        except TimeoutError:
            return Arrival(missing=[f"Listing the logs took more than {LOOK_TIMEOUT_SECONDS} s."])
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            raise TransientError(f"Cannot look for the logs: {stderr.decode(errors='replace')[-2000:]}")
        return Arrival.model_validate_json(stdout)


class LogsSensor(ConfiguredOperator, BaseSensorOperator):
    """Wait until every stream's logs of a day are complete, as the config's `airflow.wait` defines it.

    `timeout` starts when the logs are due. `soft_fail` forgives late logs, and not a store that refuses.

    :param day: the data day, such as 2026-03-01 (templated).
    :param deferrable: wait in the triggerer.
    """

    template_fields: Sequence[str] = (*ConfiguredOperator.template_fields, "day")

    def __init__(self, *, day: str | date | XComArg, deferrable: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.day = day
        self.deferrable = deferrable

    def execute(self, context: Context) -> None:
        day, known = str(self.day), self.environment()
        trigger = LogsTrigger(self.config_path, day, self.aws_conn_id, time.time(), self.timeout, self.poke_interval)

        async def environment() -> dict[str, str]:
            return known

        async def wait() -> Ending | None:
            async for ending in trigger.looks(self.log.info, environment):
                if ending or self.deferrable:
                    return ending
            return None

        if (ending := asyncio.run(wait())) is None:
            self.defer(trigger=trigger, method_name="execute_complete")
        self.execute_complete(context, ending)

    def execute_complete(self, context: Context, event: Ending) -> None:
        if event["state"] == "refused":
            raise AirflowFailException(f"Waiting for the logs of {self.day} cannot help. {event['reason']}")
        if event["state"] == "late":
            late = AirflowSkipException if self.soft_fail else AirflowSensorTimeout
            raise late(f"The logs of {self.day} are late. {event['reason']} Clear this task to wait again.")
        self.log.info("The logs of %s are complete.", self.day)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        """Go on after the trigger has fired. A sensor's own method would let `soft_fail` hide a refusal."""
        return BaseOperator.resume_execution(self, next_method, next_kwargs, context)
