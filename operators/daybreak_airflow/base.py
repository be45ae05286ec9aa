"""What the tasks share: a config, its credentials, and a way to run a command."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from airflow.sdk import BaseOperator, Connection, get_current_context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowNotFoundException

from daybreak.config.airflow import IMMATURE_EXIT_STATUS
from daybreak.config.load import load_config
from daybreak.config.root import Config
from daybreak.errors import PermanentError
from daybreak_airflow.child import Child, ChildExit
from daybreak_airflow.credentials import child_environment, missing_connection
from daybreak_airflow.links import ReportLink

_LISTS_OF_FILES = ("files", "rejected_files", "scores", "training_scores", "holdout_scores")
Result = dict[str, Any]


class ImmatureLabelsError(AirflowFailException):
    """The events that label the day may still be to come."""


class BadDataError(AirflowFailException):
    """The day has failed its check."""


class ConfiguredOperator(BaseOperator):
    """The base of the tasks that read a config.

    :param config_path: an absolute path, or an s3:// address.
    :param aws_conn_id: the connection for S3. By default, the worker's AWS variables and files.
    """

    template_fields: Sequence[str] = ("config_path", "aws_conn_id")
    operator_extra_links = (ReportLink(),)

    def __init__(self, *, config_path: str | os.PathLike[str], aws_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config_path = os.fspath(config_path)
        self.aws_conn_id = aws_conn_id

    def environment(self) -> dict[str, str]:
        with _no_retry_if_permanent():
            try:
                return child_environment(Connection.get(self.aws_conn_id) if self.aws_conn_id else None)
            except AirflowNotFoundException:
                raise missing_connection(self.aws_conn_id) from None

    @contextmanager
    def configured(self) -> Iterator[Config]:
        """Yield the config, while storage has the connection's credentials. A task has its process to itself."""
        before, wanted = _aws_part(dict(os.environ)), _aws_part(self.environment())
        try:
            _replace(before, wanted)
            with _no_retry_if_permanent():
                yield load_config(self.config_path)
        finally:
            _replace(wanted, before)


class CommandOperator(ConfiguredOperator):
    """The base of the tasks that run a `daybreak` command.

    :param python: the interpreter that has Daybreak. By default the worker's DAYBREAK_PYTHON, or else Airflow's own.
    """

    def __init__(self, *, python: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.python = python
        self._child: Child | None = None

    @property
    def interpreter(self) -> str:
        return self.python or os.environ.get("DAYBREAK_PYTHON") or sys.executable

    def daybreak(self, arguments: Sequence[str], launcher: Sequence[str] = (), **variables: str) -> Result:
        """Run a command, and return the JSON that it prints. A `launcher` stands in for `python -m daybreak`."""
        command = [*(launcher or (self.interpreter, "-m", "daybreak")), *arguments]
        self.log.info("Running daybreak %s with %s", shlex.join(arguments), command[0])
        self._child = Child(
            self.environment() | {"DAYBREAK_USER": _person()} | variables, has_one_stream=bool(launcher)
        )
        outcome = self._child.run(command, self._hear)
        if self._child.was_stopped:  # Airflow carries on after on_kill, and would take a clean exit for success
            raise AirflowException(f"{arguments[0]} was killed. It is safe to run again.")
        result = _result(arguments[0], outcome)
        if "status" in result:
            self.log.info("%s", " ".join([f"{result['status']}.", *result.get("reasons", [])]))
        # XCom lives in Airflow's database, and a day can have thousands of files.
        return {key: value for key, value in result.items() if key not in _LISTS_OF_FILES}

    def pause(self, seconds: float) -> None:
        """Wait between two commands. A kill ends the wait, and the task."""
        end = time.monotonic() + seconds
        while not (self._child and self._child.was_stopped):
            if time.monotonic() >= end:
                return
            time.sleep(0.1)
        raise AirflowException(f"{self.task_id} was killed. It is safe to run again.")

    def on_kill(self) -> None:
        if self._child:
            self._child.stop()

    def _hear(self, line: str) -> None:
        self.log.info("%s", line)


def _person() -> str:
    """Say in whose name decisions are recorded: who triggered the run, and not the worker's account."""
    with suppress(RuntimeError):  # outside a run
        return get_current_context()["dag_run"].triggering_user_name or "airflow"
    return "airflow"


def _result(command: str, outcome: ChildExit) -> Result:
    result = _json_object(outcome.stdout)
    if outcome.status:
        cause = "\n".join((result or {}).get("reasons") or [outcome.last_lines])
        if result and result.get("status") == "bad_data":
            raise BadDataError(f"{command} failed, and a retry cannot help:\n{cause}")
        if outcome.status == IMMATURE_EXIT_STATUS:
            raise ImmatureLabelsError(f"{command} failed, and a retry cannot help:\n{cause}")
        if outcome.status == PermanentError.exit_status:
            raise AirflowFailException(f"{command} failed, and a retry cannot help:\n{cause}")
        raise AirflowException(f"{command} failed with exit status {outcome.status}:\n{cause}")
    if result is None:
        raise AirflowFailException(
            f"{command} printed {outcome.stdout[:200]!r} instead of one JSON object. "
            "Check that DAYBREAK_PYTHON, or the operator's python, prints nothing of its own to stdout."
        )
    return result


def _json_object(text: str) -> Result | None:
    try:
        document = json.loads(text)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


@contextmanager
def _no_retry_if_permanent() -> Iterator[None]:
    try:
        yield
    except PermanentError as error:
        raise AirflowFailException(str(error)) from None


def _aws_part(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith("AWS_")}


def _replace(old: dict[str, str], new: dict[str, str]) -> None:
    for name in old:
        os.environ.pop(name, None)
    os.environ.update(new)
