"""What each stage returns. `--json` prints these."""

from datetime import date
from typing import Any, Literal

from pydantic import Field

from daybreak.checks.findings import CheckFinding
from daybreak.config.airflow import Stage as Stage
from daybreak.distributed.hardware import Hardware
from daybreak.evaluation.gate import Decision
from daybreak.evaluation.metrics import Comparison, Interval, Metrics
from daybreak.ingest.manifest import EventCounts, LabelCounts, RowCounts, ShapingCounts
from daybreak.record import Record
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.registry.versions import Outcome, RunRows, Status
from daybreak.tasks.metrics import CoordinateFit


class StageResult(Record):
    stage: Stage
    day: date


class Converted(StageResult):
    stage: Stage = "convert"
    rows: RowCounts
    shaping: ShapingCounts
    events: dict[str, EventCounts]
    labels: dict[str, LabelCounts]
    """By task, with `tasks`. Slow tasks have none yet."""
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
    hardware: Hardware | None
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
    auc_gain: Interval | None
    group_auc_gain: Interval | None
    tasks: dict[str, Metrics]
    champion_tasks: dict[str, Metrics]
    task_gains: dict[str, Interval]
    scores: list[str]
    training_scores: list[str]
    holdout_scores: list[str]
    """By coordinate, for a model that has them."""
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
    auc_gain: Interval | None = None
    group_auc_gain: Interval | None = None
    tasks: dict[str, Metrics] = Field(default={})
    champion_tasks: dict[str, Metrics] = Field(default={})
    task_gains: dict[str, Interval] = Field(default={})
    coordinates: tuple[CoordinateFit, ...] = ()
    hardware: Hardware | None = None
    report: str | None = None


def figures_of(found: Comparison) -> dict[str, Any]:
    """Give the fields of a result that has been judged: the main task's figures, and then each task's by name."""
    tasks = found.named_tasks.items()
    return {
        "metrics": found.candidate,
        "champion_metrics": found.champion,
        "auc_gain": found.gain(),
        "group_auc_gain": found.gain("group_auc"),
        "tasks": found.candidate_by_task,
        "champion_tasks": {name: each.champion for name, each in tasks if each.champion},
        "task_gains": {name: each.ranking_gain for name, each in tasks if each.ranking_gain},
    }


def result_of(registry: Registry, outcome: Outcome, pointer: Pointer) -> RunResult:
    """Describe how a run that stored a version has ended, as things now stand."""
    events = [event for event in pointer.history if event.version == outcome.version and event.action != "rollback"]
    forced = [f"{event.by} promoted it by force: {event.reason}" for event in events if event.action == "force"]
    is_undone = events and outcome.version not in pointer.succession
    undone = ["It has since been rolled back. `daybreak promote --force` takes it again."] if is_undone else []
    version = registry.version(outcome.version)
    return RunResult(
        day=outcome.day,
        status="promoted" if events else outcome.status,
        version=outcome.version,
        champion=pointer.champion,
        parent=version.parent,
        coordinates=version.fits,
        hardware=version.hardware,
        reasons=[*undone, *forced, *outcome.verdict.reasons] if events else outcome.reasons,
        notes=outcome.notes,
        rows=outcome.rows,
        **figures_of(outcome.evaluation),
        report=registry.report(outcome, pointer).uri,
    )
