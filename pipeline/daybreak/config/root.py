"""The whole config."""

from typing import Any, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, field_validator, model_validator

from daybreak.config.airflow import AirflowConfig
from daybreak.config.checks import CheckConfig
from daybreak.config.export import ExportConfig
from daybreak.config.features import FeaturesConfig
from daybreak.config.gate import GateConfig, HoldoutConfig
from daybreak.config.logs import LogsConfig
from daybreak.config.models import AnyModel, DlrmSettings
from daybreak.config.operations import GcConfig, SparkConfig
from daybreak.config.publish import PublishConfig
from daybreak.config.section import Section, Text, known_zone
from daybreak.config.source import SourceConfig
from daybreak.config.tasks import SCORE, TaskConfig, check_score, check_tasks
from daybreak.config.training import TrainConfig
from daybreak.storage.location import Location
from daybreak.storage.uris import locate


class Config(Section):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", description="Names the model and its DAG.")
    timezone: str = Field(default="UTC", description="Decides what a day is, and the zone of times that name none.")
    source: SourceConfig = Field(description="The logs.")
    label: Text | None = Field(default=None, description="A column of 0 and 1 or true and false, or Spark SQL.")
    tasks: dict[str, TaskConfig] = Field(
        default={}, description="In place of label: all that the model predicts, by name. The first is the main task."
    )
    score: Text | None = Field(
        default=None, description="The output `score`, as arithmetic over the tasks. By default the main task."
    )
    weight: Text | None = Field(default=None, description="Each row's weight: a column, or Spark SQL.")
    features: FeaturesConfig = Field(description="The model's inputs.")
    model: AnyModel = Field(default_factory=DlrmSettings, description="The model.")
    train: TrainConfig = Field(default_factory=TrainConfig, description="Training.")
    export: ExportConfig = Field(default_factory=ExportConfig, description="The form in which a model is stored.")
    holdout: HoldoutConfig = Field(default_factory=HoldoutConfig, description="The rows that models are judged on.")
    check: CheckConfig = Field(default_factory=CheckConfig, description="Checks of each day's data.")
    gate: GateConfig = Field(default_factory=GateConfig, description="What a model must pass.")
    publish: PublishConfig = Field(default_factory=PublishConfig, description="Where else each champion goes.")
    gc: GcConfig = Field(default_factory=GcConfig, description="What `daybreak gc` keeps.")
    airflow: AirflowConfig = Field(default_factory=AirflowConfig, description="The DAG.")
    spark: SparkConfig = Field(default_factory=SparkConfig, description="Spark.")
    workdir: Text = Field(default="work", description="A folder or s3://; work is kept below it, under the name.")
    registry: Text | None = Field(default=None, description="A folder or s3://. By default models/<name>.")

    _folder: Location = PrivateAttr(default_factory=lambda: locate("."))
    _uri: str = PrivateAttr(default="CONFIG")
    _document: dict[str, Any] = PrivateAttr(default={})

    @classmethod
    def from_document(cls, document: dict[str, Any], as_written: dict[str, Any], file: Location) -> Self:
        config = cls.model_validate(document)
        config._uri, config._folder, config._document = file.uri, file.parent, as_written
        return config

    @property
    def uri(self) -> str:
        """The file's own address."""
        return self._uri

    @property
    def folder(self) -> Location:
        """Where relative paths start."""
        return self._folder

    @property
    def local_folder(self) -> str | None:
        return None if "://" in self.folder.uri else self.folder.uri

    @property
    def work_location(self) -> Location:
        return locate(self.workdir, self.folder) / self.name

    @property
    def registry_location(self) -> Location:
        return locate(self.registry or f"models/{self.name}", self.folder)

    def train_with_absolute_paths(self) -> TrainConfig:
        """Resolve the paths under `train`. Beside a config in S3, local files are found from the working directory."""
        local = self.folder if self.local_folder else None
        bases = {"cache": local, "ssh_identity_file": local, "hostfile": self.folder}
        paths = {key: locate(path, base).uri for key, base in bases.items() if (path := getattr(self.train, key))}
        return self.train.model_copy(update=paths)

    def without_secrets(self) -> dict[str, Any]:
        """Give the config as written, for the record: ${VAR} is not expanded, and Spark's settings are left out."""
        return {key: value for key, value in self._document.items() if key != "spark"}

    @property
    def logs(self) -> LogsConfig:
        return LogsConfig(
            source=self.source,
            tasks=self.tasks or {SCORE: TaskConfig(label=self.label)},
            weight=self.weight,
            timezone=self.timezone,
            features=self.features,
            folder=self.folder,
            entities=self.model.entities,
            marker=self.airflow.wait.marker,
        )

    @model_validator(mode="wrap")
    @classmethod
    def _with_the_models_columns(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        config = validate(data)
        return config.model_copy(update={"features": config.model.with_own_columns(config.features)})

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        return known_zone(name)

    @field_validator("tasks")
    @classmethod
    def _sound_tasks(cls, tasks: dict[str, TaskConfig]) -> dict[str, TaskConfig]:
        check_tasks(tasks)
        return tasks

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if self.label and self.tasks:
            raise ValueError("label and tasks are both set. Make the label the first of the tasks.")
        if not self.label and not self.tasks:
            raise ValueError("label is required. Add it, or tasks for several labels.")
        if self.score and not self.tasks:
            raise ValueError("score is arithmetic over tasks, and there are none. Remove it, or use tasks for label.")
        if self.score:
            check_score(self.score, self.tasks)
        features = {feature.name for feature in self.features.entries}
        for name, task in self.logs.tasks.items():
            if task.label in features:
                whose = f" of {name}" if self.tasks else ""
                raise ValueError(f"{task.label!r} is both the label{whose} and a feature. Remove it from features.")
            if keyed := [each.name for each in self.features.history if task.label in each.by]:
                raise ValueError(
                    f"the history {keyed[0]} has by: {task.label}, which is a label, and is not known when a model is "
                    f"asked. To count the rows that have it, use where: {task.label}."
                )
        self.model.check_tasks(self.logs.tasks)
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.source.is_fixed and self.holdout.days:
            raise ValueError("holdout.days needs days: put {day} in source.path, or set source.timestamp.")
        for each in self.features.history:
            if self.source.is_fixed:
                raise ValueError(
                    f"the history {each.name} needs days: put {{day}} in source.path, or set source.timestamp."
                )
            if (each.of or each.lag) and not self.source.timestamp:
                raise ValueError(f"the history {each.name} needs the order of a day's rows. Set source.timestamp.")
        if self.export.tables == "beside" and not self.model.may_have_tables_beside:
            raise ValueError(f"export.tables: beside is not for model.kind: {self.model.kind}. Remove it.")
        if self.export.tables == "beside" and (targets := self.publish.targets):
            raise ValueError(
                f"publish.{min(targets)} hands over the SavedModel alone, which has no tables with export.tables: "
                "beside. Remove one of them; `daybreak serve` and the consumer take either form."
            )
        return self
