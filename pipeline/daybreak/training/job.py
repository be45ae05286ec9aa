"""A training job: what its ranks are told, and the record of what they made."""

from typing import Self

from daybreak.config.models import ModelConfig
from daybreak.config.training import TrainConfig
from daybreak.distributed.rank_progress import Report
from daybreak.embeddings.placement import Placement
from daybreak.features.encode import Encoding
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.loading.shards import ShardPlan
from daybreak.models.gdmix.design import Effects, network_schema
from daybreak.record import Record
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, require_manifest
from daybreak.storage.uris import locate
from daybreak.tasks.metrics import CoordinateFit

LATEST_FILE = "checkpoints/latest.json"


class Job(Record):
    model: ModelConfig
    train: TrainConfig
    """Its paths are absolute."""
    encoding: Encoding
    shards: ShardPlan
    watched: ShardPlan | None = None
    """The rows set aside for early stopping."""
    run_uri: str
    attempt: str
    parent_uri: str | None = None
    """The version to continue from."""
    origins: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    """`joined` or `derived`, for the inputs that are not columns of the logs."""
    code_folder: str | None = None
    """Where to look first for a custom model's module."""
    may_export: bool = False
    """Whether rank 0 has room for the whole model. Exporting there saves starting TensorFlow again."""
    resume_from: str | None = None
    """A checkpoint in the run's folder."""
    resume_effects: Effects | None = None
    """GDMix's, likewise."""

    @property
    def steps(self) -> int:
        """The network's."""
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

    def inputs(self) -> Schema:
        return require_manifest(self.encoded / "features" / SCHEMA_FILE, Schema)

    def network_schema(self) -> Schema:
        return network_schema(self.model, self.inputs())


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
    rows_per_second: float
    input_wait_share: float
    peak_memory_mb: int


class Training(Manifest):
    folder: str
    """Within the run's folder. It holds `saved_model`, `checkpoint` and `features`."""
    files: dict[str, str]
    """SHA-256 by path."""
    rows_by_rank: list[int]
    """Since the job last started."""
    ranks: list[RankFigures]
    tables: list[Placement]
    steps: int
    resumed_at_step: int
    loss: float
    loss_curve: list[tuple[int, float]]
    """Steps, each with the mean loss since the one before."""
    watched_losses: list[float]
    seconds: float
    fits: tuple[CoordinateFit, ...] = ()
