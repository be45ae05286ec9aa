"""What the launcher tells the ranks, and what they tell it."""

import sys
from collections.abc import Callable
from typing import Literal

from daybreak.config.training import ModelConfig, TrainConfig
from daybreak.features.encode import Encoding
from daybreak.features.schema import SCHEMA_FILE, Schema
from daybreak.loading.shards import ShardPlan
from daybreak.models.gdmix.effects import Effects
from daybreak.models.gdmix.fits import Fit
from daybreak.models.gdmix.selection import network_schema
from daybreak.models.placement import Placement
from daybreak.record import Record
from daybreak.storage.artifacts import copy_folder
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, require_manifest
from daybreak.storage.uris import locate

REPORT_MARK = "daybreak-rank:"
PULSE_MARK, PULSE_SECONDS = "daybreak-alive:", 1
"""A rank prints this, with its number, for as long as its process runs at all."""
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

    def complete_output(self, position: "Position | None") -> None:
        """Put beside the ranks' work what the export needs."""
        if position and position.best_checkpoint:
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


class Latest(Manifest):
    checkpoint: str


class Report(Record):
    rank: int
    state: Literal["starting", "step", "saving", "done", "failed"]
    step: int = 0
    rows: int = 0
    """That this rank has trained on since it started."""
    loss: float | None = None
    seconds: float = 0.0
    """Spent on those rows, the first step and saving aside."""
    wait_seconds: float = 0.0
    first_step: int = 0
    first_rows: int = 0
    peak_memory_mb: int = 0
    position: Position | None = None
    fits: tuple[Fit, ...] = ()
    has_exported: bool = False
    note: str = ""
    """A line for the user."""
    error: str = ""
    is_permanent: bool = False
    is_secondary: bool = False
    """A collective failed, which means that another rank did first."""

    @property
    def rows_per_second(self) -> float:
        return (self.rows - self.first_rows) / self.seconds if self.seconds else 0.0

    def send(self) -> None:
        sys.stdout.write(f"{REPORT_MARK}{self.model_dump_json(exclude_defaults=True)}\n")
        sys.stdout.flush()


Tell = Callable[[Report], None]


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
    fits: tuple[Fit, ...] = ()
