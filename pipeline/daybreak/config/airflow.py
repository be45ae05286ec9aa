"""When and how Airflow runs the stages."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from daybreak.config.section import OneOrMore, Section, Text

Stage = Literal["convert", "check", "encode", "shard", "train", "validate", "promote"]
IMMATURE_EXIT_STATUS = 75
"""What a command with `--dag-run` exits with, where waiting for events can help. It is EX_TEMPFAIL."""


class WaitConfig(Section):
    marker: Text | None = Field(
        default=None, description="A file that ends each folder of logs, such as _SUCCESS. May hold {day} and {hour}."
    )
    quiet_minutes: float = Field(default=5, ge=0, description="Without a marker: how long no file may have changed.")
    timeout_hours: float = Field(default=12, gt=0, description="How late the logs may be.")
    poll_seconds: float = Field(default=60, gt=0, description="Between looks at the logs.")
    deferrable: bool = Field(default=True, description="Wait in the triggerer, which frees the worker.")


class NotifierConfig(Section):
    notifier: str = Field(pattern=r"^\w+(\.\w+)+$", description="The full name of an Airflow notifier's class.")
    arguments: dict[str, Any] = Field(default={}, description="Its own; they may use {{ message }}.", repr=False)


def _with_quantities_as_text(value: Any) -> Any:
    """Quote a pod's limits and requests. Kubernetes takes `nvidia.com/gpu: 1`, but its Python client does not."""
    if isinstance(value, list):
        return [_with_quantities_as_text(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: {name: str(amount) for name, amount in item.items()}
        if key in ("limits", "requests") and isinstance(item, dict)
        else _with_quantities_as_text(item)
        for key, item in value.items()
    }


class TaskConfig(Section):
    queue: Text | None = Field(default=None, description="The workers' queue. By default, Airflow's own.")
    executor_config: Annotated[dict[str, Any], AfterValidator(_with_quantities_as_text)] = Field(
        default={}, description="For the executor. A pod_override is written as Kubernetes' YAML.", repr=False
    )


class AirflowConfig(Section):
    start_at: str | None = Field(
        default=None, description="The daily run's time, in the config's zone. By default, when a day's labels mature."
    )
    wait: WaitConfig = Field(default_factory=WaitConfig, description="When a day's logs count as complete.")
    approval: Literal["held", "always", "never"] = Field(default="held", description="Which models ask a person.")
    notify: tuple[NotifierConfig, ...] = Field(default=(), description="Told of failures and declined models.")
    max_champion_age_days: int = Field(default=3, ge=0, description="Days behind the last complete one.")
    aws_conn_id: Text | None = Field(default=None, description="The connection for S3. By default, AWS's variables.")
    spark_submit: Annotated[tuple[Text, ...], OneOrMore] = Field(
        default=(), description="spark-submit and its options. Spark stages then run in its session."
    )
    gpu_pool: Text | None = Field(default=None, description="The pool in which each training takes a slot.")
    stages: dict[Stage, TaskConfig] = Field(default={}, description="By stage, where its task runs.")
    retries: int = Field(default=2, ge=0, description="For faults that a retry may cure.")
    retry_minutes: float = Field(default=5, ge=0, description="Between tries.")
    stage_timeout_hours: float = Field(default=4, gt=0, description="For each try of a stage other than train.")
    train_timeout_hours: float = Field(default=12, gt=0, description="For each try of train. The next one resumes.")

    @field_validator("start_at")
    @classmethod
    def _time_of_day(cls, text: str | None) -> str | None:
        hour, _, minute = (text or "").partition(":")
        if text is None or (hour.isdecimal() and minute.isdecimal() and int(hour) < 24 and int(minute) < 60):
            return text
        raise ValueError(f"{text!r} is not a time of day. Write it as 03:30.")
