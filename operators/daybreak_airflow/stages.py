"""One operator for each stage. A stage runs as a child process, so Airflow's own loads no Spark or TensorFlow."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from importlib.resources import files
from typing import Any, ClassVar, cast

from airflow.sdk import Context, XComArg, get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from daybreak import progress
from daybreak.config.logs import streams_needed
from daybreak_airflow.base import CommandOperator, ImmatureLabelsError, Result
from daybreak_airflow.lineage import datasets
from daybreak_airflow.metrics import send_stage


def stage_arguments(
    command: Sequence[str], config_path: str, day: object, overrides: Sequence[str], context: Context
) -> list[str]:
    options = [*(f"--set={each}" for each in overrides), f"--dag-run={context.get('run_id', '')}"]
    return [*command, config_path, "--day", str(day), *options, "--json"]


def promote_command(dry_run: bool, needs_approval: bool) -> list[str]:
    return ["run", "--no-promote"] if dry_run else ["propose" if needs_approval else "promote"]


class StageOperator(CommandOperator):
    """Runs `python -m daybreak STAGE CONFIG --day DAY --json`, and returns the result.

    :param day: the data day, such as 2026-03-01 (templated).
    :param overrides: config keys, such as `train.workers=4` (templated). Give all of a run's stages the same.
    :param spark_submit: spark-submit and its options. By default, the config's master.
    """

    stage: ClassVar[str]
    template_fields: Sequence[str] = (*CommandOperator.template_fields, "day", "overrides")

    def __init__(
        self,
        *,
        day: str | date | XComArg,
        overrides: Sequence[str] | XComArg = (),
        spark_submit: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.day = day
        self.overrides = overrides
        self.spark_submit = spark_submit

    def execute(self, context: Context) -> Result:
        result = self._run([self.stage], context)
        if result.get("status") == "skipped":
            raise AirflowSkipException(" ".join(result["reasons"]))
        return result

    def get_openlineage_facets_on_start(self) -> Any:
        """Name the stage's inputs and outputs. Only Airflow's OpenLineage provider calls this."""
        from airflow.providers.openlineage.extractors import OperatorLineage
        from openlineage.client.event_v2 import Dataset

        with self.configured() as config:
            inputs, outputs = ([Dataset(*each) for each in names] for names in datasets(config, self.stage))
        return OperatorLineage(inputs=inputs, outputs=outputs)

    def _run(self, command: Sequence[str], context: Context) -> Result:
        started = datetime.now(UTC)
        result = self._launch(command, context)
        send_stage(self.dag_id, self.stage, datetime.now(UTC) - started, result)
        return result

    def _launch(self, command: Sequence[str], context: Context) -> Result:
        arguments = stage_arguments(command, self.config_path, self.day, cast(Sequence[str], self.overrides), context)
        if not self.spark_submit:
            return self.daybreak(arguments)
        return self.daybreak(
            arguments,
            launcher=[*self.spark_submit, str(files("daybreak") / "cli/submit.py")],
            PYSPARK_DRIVER_PYTHON=self.interpreter,
            PYSPARK_PYTHON=os.environ.get("PYSPARK_PYTHON", self.interpreter),
        )


class ConvertOperator(StageOperator):
    """Turn the day's raw logs into clean Parquet.

    The sensor sees files, and only their rows show that an event stream has passed the end of its window. So this task
    waits for that, for as long as logs may be late.
    """

    stage = "convert"

    def execute(self, context: Context) -> Result:
        while True:
            try:
                return super().execute(context)
            except ImmatureLabelsError:
                if (seconds := self._pause_seconds()) is None:
                    raise
            self.log.info("Waiting %g s for the event streams to catch up.", seconds)
            self.pause(seconds)

    def _pause_seconds(self) -> float | None:
        with self.configured() as config:
            due = max(need.end for need in streams_needed(config.logs.prompt, date.fromisoformat(str(self.day))))
        is_late = datetime.now(UTC) > due + timedelta(hours=config.airflow.wait.timeout_hours)
        return None if is_late else max(60 * config.airflow.retry_minutes, config.airflow.wait.poll_seconds)


class CheckOperator(StageOperator):
    """Compare the day's data with recent good days. Bad data fails the task, with no retry."""

    stage = "check"


class EncodeOperator(StageOperator):
    """Extend the champion's vocabularies, and write shuffled examples. Skipped where there is nothing to learn."""

    stage = "encode"


class ShardOperator(StageOperator):
    """Plan which rows each rank reads."""

    stage = "shard"


class TrainOperator(StageOperator):
    """Train the day's candidate with Horovod. A retry resumes from the last checkpoint."""

    stage = "train"

    def _hear(self, line: str) -> None:
        """Keep the latest line of progress where the run's Report tab finds it."""
        super()._hear(line)
        if progress.share_done(line) is not None:
            with suppress(Exception):  # a hiccup of Airflow's API must not end the training
                get_current_context()["task_state_store"].set("progress", line)


class ValidateOperator(StageOperator):
    """Score the day's candidate and the champion on the same holdout, and judge."""

    stage = "validate"


class PromoteOperator(StageOperator):
    """Store the candidate, and make it champion if it passed. A rejected, held or skipped model is no failure.

    :param is_dry_run: judge, and leave the champion alone (templated).
    :param needs_approval: a model that passes is held.
    """

    stage = "promote"
    template_fields: Sequence[str] = (*StageOperator.template_fields, "is_dry_run")

    def __init__(
        self, *, is_dry_run: bool | str | XComArg = False, needs_approval: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.is_dry_run = is_dry_run
        self.needs_approval = needs_approval

    def execute(self, context: Context) -> Result:
        return self._run(promote_command(str(self.is_dry_run).lower() == "true", self.needs_approval), context)
