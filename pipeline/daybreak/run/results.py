"""What each stage returns. `--json` prints these."""

from datetime import date
from typing import Literal

from daybreak.checks.findings import CheckFinding
from daybreak.evaluation.gate import Decision
from daybreak.evaluation.metrics import Metrics
from daybreak.ingest.manifest import EventCounts, RowCounts, ShapingCounts
from daybreak.record import Record
from daybreak.registry.versions import RunRows, Status
from daybreak.tasks.metrics import CoordinateFit

Stage = Literal["convert", "check", "encode", "shard", "train", "validate", "promote"]


class StageResult(Record):
    stage: Stage
    day: date


class Converted(StageResult):
    stage: Stage = "convert"
    rows: RowCounts
    shaping: ShapingCounts
    events: dict[str, EventCounts]
    files: list[str]
    rejected_files: list[str]
    rejected_examples: list[str]
    missing: dict[str, int]
    empty_files: list[str]


class Checked(StageResult):
    stage: Stage = "check"
    status: Literal["passed"] = "passed"
    findings: list[CheckFinding]
    notes: list[str]


class Encoded(StageResult):
    stage: Stage = "encode"
    parent: str | None
    trained: int
    holdout: int
    table_rows: dict[str, int]
    files: list[str]


class Sharded(StageResult):
    stage: Stage = "shard"
    steps: int
    batch_size: int
    rows_by_rank: list[int]


class Trained(StageResult):
    stage: Stage = "train"
    version: str
    parent: str | None
    steps: int
    rows_by_rank: list[int]
    loss: float
    saved_model: str
    coordinates: tuple[CoordinateFit, ...]


class Validated(StageResult):
    stage: Stage = "validate"
    version: str
    champion: str | None
    verdict: Decision
    reasons: list[str]
    metrics: Metrics
    champion_metrics: Metrics | None
    scores: list[str]
    training_scores: list[str]
    holdout_scores: list[str]
    """GDMix's, by coordinate."""
    report: str


class RunResult(StageResult):
    """The end of a run, at whichever stage it comes."""

    stage: Stage = "promote"
    status: Status
    version: str | None = None
    champion: str | None
    parent: str | None = None
    reasons: list[str]
    notes: list[str]
    rows: RunRows
    metrics: Metrics | None = None
    champion_metrics: Metrics | None = None
    coordinates: tuple[CoordinateFit, ...] = ()
    report: str | None = None
