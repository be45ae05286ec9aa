"""What the launcher tells the ranks, and what they tell it."""

import sys
from typing import Literal

from daybreak.config.training import ModelConfig, TrainConfig
from daybreak.features.encode import Encoding
from daybreak.loading.shards import ShardPlan
from daybreak.record import Record
from daybreak.storage.manifests import Manifest

REPORT_MARK = "daybreak-rank:"


class Job(Record):
    model: ModelConfig
    train: TrainConfig
    encoding: Encoding
    shards: ShardPlan
    run_uri: str
    parent_uri: str | None
    """The version to continue from."""
    output_uri: str
    origins: dict[str, str]
    """`joined` or `derived`, for the inputs that are not columns of the logs."""
    cache: str | None = None

    @property
    def steps(self) -> int:
        return self.shards.steps * self.train.epochs


class Report(Record):
    rank: int
    state: Literal["started", "step", "saving", "done", "failed"]
    step: int = 0
    """Steps finished, over all epochs."""
    pid: int = 0
    rows: int = 0
    """That this rank has trained on."""
    loss: float | None = None
    loss_curve: tuple[tuple[int, float], ...] = ()
    error: str = ""
    is_permanent: bool = False
    is_secondary: bool = False
    """A collective failed, which means that another rank did first."""

    def send(self) -> None:
        sys.stdout.write(f"{REPORT_MARK}{self.model_dump_json(exclude_defaults=True)}\n")
        sys.stdout.flush()


class Training(Manifest):
    folder: str
    """Within the run's folder. It holds `saved_model`, `checkpoint` and `features`."""
    files: dict[str, str]
    """SHA-256 by path."""
    rows_by_rank: list[int]
    steps: int
    loss: float
    loss_curve: list[tuple[int, float]]
    """Steps, each with the mean loss since the one before."""
    seconds: float
