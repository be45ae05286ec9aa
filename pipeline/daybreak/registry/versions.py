"""What the registry records about a model."""

from datetime import date, datetime
from typing import Any, Literal

from daybreak.config.models import ModelConfig
from daybreak.config.source import SourceConfig
from daybreak.config.training import OptimizerName
from daybreak.config.variables import expand_variables
from daybreak.evaluation.gate import Verdict
from daybreak.evaluation.metrics import Evaluation
from daybreak.ingest.manifest import RowCounts
from daybreak.record import STORED, Record
from daybreak.rows.meaning import Meaning
from daybreak.split.lineage import Learnt
from daybreak.storage.manifests import Manifest
from daybreak.tasks.metrics import CoordinateFit

Status = Literal["promoted", "rejected", "held", "skipped", "bad_data"]
DAY_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
"""A glob."""


def day_of_run(name: str) -> date:
    """The names of runs and of versions start with their day."""
    return date.fromisoformat(name[:10])


class RunRows(RowCounts):
    trained: int = 0
    holdout: int = 0


class LogFile(Record):
    day: date
    uri: str
    digest: str


class Version(Manifest):
    """It never changes. It is written after its files, so a version that has one is whole."""

    version: str
    day: date
    created: datetime
    package_version: str
    parent: str | None
    config: dict[str, Any]
    model: ModelConfig
    optimizer: OptimizerName
    code: str | None = None
    """The fingerprint of a custom model's."""
    fits: tuple[CoordinateFit, ...] = ()
    meaning: Meaning
    lineage: list[Learnt]
    logs: list[LogFile]
    """Those that this run trained on."""
    evaluation: Evaluation
    """On its own holdout, when it was first judged."""
    files: dict[str, str]
    """SHA-256 by path."""

    @property
    def source(self) -> SourceConfig:
        """How its rows were read and shaped. A variable that is no longer set stands as its name."""
        written = expand_variables(self.config["source"], when_unset=lambda name: name)
        return SourceConfig.model_validate(written | {"derive": self.meaning.derive}, extra="ignore", context=STORED)


class Outcome(Manifest):
    """The latest judgement of a version. Whether it was promoted is in the pointer's history."""

    version: str
    day: date
    status: Status
    """Unless it was promoted."""
    reasons: list[str]
    champion: str | None
    """The one that it was compared with."""
    gate_id: str
    verdict: Verdict
    evaluation: Evaluation
    rows: RunRows
    notes: list[str]
    report: str
    """Within the registry. It is named by its SHA-256."""
