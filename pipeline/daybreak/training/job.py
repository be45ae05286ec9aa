"""A training job: what its ranks are told, and the record of what they made."""

import math
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field

from daybreak.config.export import TablesPlace
from daybreak.config.models import AnyModel, ModelSettings
from daybreak.config.training import TrainConfig
from daybreak.distributed.hardware import Hardware
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.placement import Placement
from daybreak.features.encode import Encoding
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.loading.shards import ShardPlan, plan_shards
from daybreak.record import Record
from daybreak.storage.artifacts import copy_folder, unique_name
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.heads import with_heads
from daybreak.tasks.metrics import CoordinateFit
from daybreak.tasks.task import ONE_TASK, AnyTask
from daybreak.training.epochs import Search

LATEST_FILE = "checkpoints/latest.json"
INDEX_FILE = "index.json"


class Job(Record):
    """One attempt at training a run's model."""

    model: AnyModel
    train: TrainConfig
    """Its paths are absolute."""
    tasks: tuple[AnyTask, ...] = ONE_TASK
    """The main one first."""
    score: str | None = None
    """The output `score`, as arithmetic over the tasks."""
    alike_tasks: dict[str, str] = Field(default={})
    """For each task that the parent has and defines alike, its name there."""
    encoding: Encoding
    shards: ShardPlan
    watched: ShardPlan | None = None
    """The rows set aside for early stopping."""
    search: Search | None = None
    """Where the network chooses its epochs."""
    run_uri: str
    attempt: str = Field(default_factory=unique_name)
    parent_uri: str | None = None
    """The version to continue from."""
    origins: dict[str, str] = Field(default={})
    """`joined` or `derived`, for the inputs that are not columns of the logs."""
    code_folder: str | None = None
    """Where to look first for a custom model's module."""
    network_inputs: tuple[str, ...] | None = None
    """The features that the network takes, where that is not all of them."""
    tables: TablesPlace = "inside"
    may_export: bool = False
    """Whether rank 0 has room for the whole model. Exporting there saves starting TensorFlow again."""
    resume_from: str | None = None
    """The network's checkpoint, in the run's folder."""
    resume_state: dict[str, Any] | None = None
    """Whatever else the kind needs to resume."""

    @property
    def steps(self) -> int:
        """The most steps that the network takes."""
        if self.search:
            return self.search.most_steps
        return self.shards.steps * self.train.most_epochs if self.model.network else 0

    @property
    def run(self) -> Location:
        return locate(self.run_uri)

    @property
    def encoded(self) -> Location:
        return self.run / self.encoding.folder

    @property
    def output(self) -> Location:
        return self.run / f"models/{self.attempt}"

    def complete_output(self, position: "Position") -> None:
        """Put beside the ranks' work what the export needs."""
        if position.best_checkpoint:
            copy_folder(self.run / position.best_checkpoint, self.output / "checkpoint")
        copy_folder(self.encoded / "features", self.output / "features")

    def with_heads(self, parents: Sequence[AnyTask]) -> Self:
        """Fit the tasks to their labels, and to the parent's tasks."""
        tasks = with_heads(self.tasks, self.encoding.label_sums(self.tasks), parents, self.alike_tasks)
        return self.model_copy(update={"tasks": tasks})

    def inputs(self) -> Schema:
        return require_manifest(self.encoded / "features" / SCHEMA_FILE, Schema)

    def network_schema(self) -> Schema:
        inputs, wanted = self.inputs().inputs, self.network_inputs
        return Schema(inputs=tuple(each for each in inputs if wanted is None or each.name in wanted))


def plan_reading(encoding: Encoding, model: ModelSettings, train: TrainConfig) -> tuple[ShardPlan, ShardPlan | None]:
    """Plan the shards of the rows to learn, and of the last of the shuffled rows if early stopping takes them."""
    groups, rows = [rows for file in encoding.files for rows in file.group_rows], encoding.rows
    stopping = train.early_stopping if model.network else None
    learnt = rows - (min(rows - 1, math.ceil(stopping.fraction * rows)) if stopping else 0)
    watched = plan_shards(groups, train.lanes, train.batch_size, range(learnt, rows)) if learnt < rows else None
    return plan_shards(groups, train.lanes, train.batch_size, range(learnt)), watched


class Position(Record):
    """How far a run has come. It does not depend on the number of ranks."""

    step: int = 0
    """Steps finished, over all epochs."""
    loss_sums: tuple[float, ...] = ()
    """For each stretch of the loss curve."""
    watched_losses: tuple[float, ...] = ()
    """After each epoch."""
    best_checkpoint: str | None = None


class LatestCheckpoint(Manifest):
    checkpoint: str


class IndexSummary(Manifest):
    """The part of a checkpoint's index that is read before the ranks start."""

    format_version: int = 2
    penalty: float | None = None
    """Where it is set, the tables' optimizer state is their evidence."""
    tasks: tuple[AnyTask, ...] = ONE_TASK


class RankResult(Record):
    """What a rank hands back when it has trained."""

    position: Position = Position()
    fits: tuple[CoordinateFit, ...] = ()
    has_exported: bool = False

    @classmethod
    def of(cls, report: Report) -> Self:
        return cls.model_validate(report.result)

    def added_to(self, report: Report) -> Report:
        return report.model_copy(update={"result": report.result | self.model_dump(mode="json", exclude_unset=True)})


class RankFigures(Record):
    """How fast one rank was, and how much memory it took."""

    rows_per_second: float
    input_wait_share: float
    peak_memory_mb: int


class Training(Manifest):
    """What a finished job made, and how it went."""

    folder: str
    """Within the run's folder. It holds `saved_model`, `checkpoint` and `features`."""
    files: dict[str, str]
    """SHA-256 by path."""
    rows_by_rank: list[int]
    """Since the job last started."""
    ranks: list[RankFigures] = Field(default=[])
    hardware: Hardware | None = None
    tables: list[Placement] = Field(default=[])
    steps: int
    resumed_at_step: int = 0
    loss: float
    loss_curve: list[tuple[int, float]]
    """Steps, each with the mean loss since the one before."""
    watched_losses: list[float] = Field(default=[])
    seconds: float
    fits: tuple[CoordinateFit, ...] = ()
