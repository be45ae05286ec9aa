"""One operator for each stage. A stage runs as a child process, so Airflow's own loads no Spark or TensorFlow."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from datetime import date
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context, XComArg
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from daybreak.errors import PermanentError
from daybreak_airflow.child import Child, Outcome


class StageOperator(BaseOperator):
    """Runs `python -m daybreak STAGE CONFIG --day DAY --json`, and returns the result.

    :param config_path: an absolute path, or an s3:// address.
    :param day: the data day, such as 2026-03-01 (templated).
    :param python: the interpreter that has Daybreak. By default the worker's DAYBREAK_PYTHON, or else Airflow's own.
    """

    stage: ClassVar[str]
    template_fields: Sequence[str] = ("day",)

    def __init__(
        self,
        *,
        config_path: str | os.PathLike[str],
        day: str | date | XComArg,
        python: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.config_path = config_path
        self.day = day
        self.python = python
        self._child: Child | None = None

    def execute(self, context: Context) -> dict[str, Any]:
        python = self.python or os.environ.get("DAYBREAK_PYTHON") or sys.executable
        command = [python, "-m", "daybreak", self.stage, os.fspath(self.config_path), "--day", str(self.day), "--json"]
        self.log.info("Running %s", shlex.join(command))
        self._child = Child()
        outcome = self._child.run(command, lambda line: self.log.info("%s", line))
        if self._child.was_stopped:  # Airflow carries on after on_kill, and would take a clean exit for success
            raise AirflowException(f"{self.stage} was killed. It is safe to run again.")
        return self._result(outcome)

    def on_kill(self) -> None:
        if self._child:
            self._child.stop()

    def _result(self, outcome: Outcome) -> dict[str, Any]:
        result = _json_object(outcome.stdout)
        if outcome.status:
            cause = "\n".join((result or {}).get("reasons") or [outcome.last_lines])
            if outcome.status == PermanentError.exit_status:
                raise AirflowFailException(f"{self.stage} failed for {self.day}, and a retry cannot help:\n{cause}")
            raise AirflowException(f"{self.stage} failed for {self.day} with exit status {outcome.status}:\n{cause}")
        if result is None:
            raise AirflowFailException(
                f"{self.stage} printed {outcome.stdout[:200]!r} instead of one JSON object. "
                "Check that DAYBREAK_PYTHON, or the operator's python, prints nothing of its own to stdout."
            )
        if "status" in result:
            self.log.info("%s", " ".join([f"{self.day}: {result['status']}.", *result.get("reasons", [])]))
        # XCom lives in Airflow's database, and a day can have thousands of files.
        return {key: value for key, value in result.items() if key != "files"}


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        document = json.loads(text)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


class ConvertOperator(StageOperator):
    """Turn the day's raw logs into clean Parquet."""

    stage = "convert"


class CheckOperator(StageOperator):
    """Compare the day's data with recent good days. Bad data fails the task, with no retry."""

    stage = "check"


class EncodeOperator(StageOperator):
    """Extend the champion's vocabularies, and write shuffled examples and the holdout."""

    stage = "encode"


class ShardOperator(StageOperator):
    """Plan which rows each rank reads."""

    stage = "shard"


class TrainOperator(StageOperator):
    """Train the day's candidate with Horovod."""

    stage = "train"


class ValidateOperator(StageOperator):
    """Score the day's candidate and the champion on the same holdout, and judge."""

    stage = "validate"


class PromoteOperator(StageOperator):
    """Store the candidate, and make it champion if it passed. A rejected, held or skipped model is no failure."""

    stage = "promote"
