"""What the registry records about a model."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, Literal

from daybreak.checks.normal import Normal, Rulings
from daybreak.config.checks import CheckConfig
from daybreak.config.models import AnyModel
from daybreak.config.source import SourceConfig
from daybreak.config.training import OptimizerName
from daybreak.config.variables import expand_variables
from daybreak.distributed.hardware import Hardware
from daybreak.evaluation.gate import Verdict
from daybreak.evaluation.metrics import Evaluation
from daybreak.evaluation.second_look import Look
from daybreak.ingest.manifest import RowCounts
from daybreak.record import STORED, Record
from daybreak.rows.meaning import Meaning, OwnShaping
from daybreak.split.lineage import Learnt, extended
from daybreak.split.ordering import Ordering, restated
from daybreak.split.row_ranges import FIXED, RowRange
from daybreak.storage.manifests import Manifest
from daybreak.tasks.metrics import CoordinateFit
from daybreak.tasks.task import ONE_TASK, AnyTask

Status = Literal["promoted", "rejected", "held", "skipped", "bad_data"]
DAY_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
"""A glob."""


def day_of_run(name: str) -> date:
    """Read the day with which the name of a run or a version starts."""
    return date.fromisoformat(name[:10])


class RunRows(RowCounts):
    trained: int = 0
    holdout: int = 0


class LogFile(Record):
    day: date
    uri: str
    digest: str


class Version(Manifest):
    """A stored model's record. It never changes, and is written after the files, so a version with one is whole."""

    format_version: int = 2
    version: str
    day: date
    created: datetime
    package_version: str
    parent: str | None
    config: dict[str, Any]
    model: AnyModel
    optimizer: OptimizerName
    code: str | None = None
    """The fingerprint of a custom model's."""
    fits: tuple[CoordinateFit, ...] = ()
    hardware: Hardware | None = None
    """What it was trained on. Format 1 has none."""
    tasks: tuple[AnyTask, ...] = ONE_TASK
    """The main one first."""
    score: str | None = None
    """The output `score`, as arithmetic over the tasks."""
    meaning: Meaning
    side_tables: tuple[str, ...] | None = None
    """The SHA-256 of the files that were joined to its day. Format 1 has none."""
    ordering: Ordering | None = None
    """That of the lineage. In format 1 it follows from the config."""
    lineage: list[Learnt]
    lineage_start: date | None = None
    """Where set, what it has learnt of the days before this is left to its parent's record."""
    rulings: Rulings | None = None
    """Format 1 has none."""
    undoes: tuple[str, ...] = ()
    """The bad champions that it leaves behind, having continued from an earlier one."""
    logs: list[LogFile]
    """Those that this run trained on."""
    evaluation: Evaluation
    """On its own holdout, when it was first judged."""
    files: dict[str, str]
    """SHA-256 by path."""
    links: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    """Likewise, by VERSION/PATH, for the files of earlier versions that its tables and vocabularies rest on."""

    @property
    def has_tables_beside(self) -> bool:
        return any(path.startswith("tables/") for path in self.files)

    @property
    def all_files(self) -> dict[str, str]:
        """The SHA-256 of all that it needs, by VERSION/PATH."""
        return self.links | {f"{self.version}/{path}": digest for path, digest in self.files.items()}

    @property
    def source(self) -> SourceConfig:
        """How its rows were read and shaped. A variable that is no longer set stands as its name."""
        written = self._setting("source")
        return SourceConfig.model_validate(written | {"derive": self.meaning.derive}, extra="ignore", context=STORED)

    @property
    def shaping(self) -> OwnShaping:
        return OwnShaping(self.source, self.row_ordering.timezone, self.side_tables)

    @property
    def row_ordering(self) -> Ordering:
        return self.ordering or Ordering.of(self.source, self._setting("timezone") or "UTC", self.meaning)

    @property
    def rulings_or_lineage(self) -> Rulings:
        """Give its rulings; or, with none, take the days that it has learnt for good, and the last for normal."""
        if self.rulings:
            return self.rulings
        days = sorted({self.day, *(entry.day for entry in self.lineage)} - {FIXED})
        return Rulings(normal=Normal(days=tuple(days[-CheckConfig().baseline_days :])), good=dict.fromkeys(days))

    def lineage_under(self, ordering: Ordering, row_ranges: Sequence[RowRange]) -> list[Learnt]:
        """Say what it has learnt of these rows, which may be dealt into days and ordered as its own were not.

        Days before `lineage_start` count as learnt whole. `Registry.with_lineage` finds out whether they were.
        """
        older = [each for each in row_ranges if FIXED < each.day < (self.lineage_start or FIXED)]
        return restated(extended(self.lineage, older), self.row_ordering, ordering, row_ranges, self.created.date())

    def _setting(self, key: str) -> Any:
        return expand_variables(self.config.get(key), when_unset=lambda name: name)


class Outcome(Manifest):
    """The latest judgement of a version. Whether it was promoted is in the pointer's history."""

    format_version: int = 2
    version: str
    day: date
    status: Status
    """Unless it was promoted."""
    reasons: list[str]
    champion: str | None
    """The one that it was compared with."""
    gate_id: str
    settings_id: str | None = None
    """A fingerprint of the settings that decided what was learnt."""
    looks: list[Look] = []  # noqa: RUF012 - pydantic copies it
    """How the champions before it did on its run's new days."""
    verdict: Verdict
    evaluation: Evaluation
    rows: RunRows
    notes: list[str]
    is_dry_run: bool = False
    """No run that might have promoted it has judged it."""
    first_real_run: datetime | None = None
    """When such a run first did, where a dry run had made the version."""
    report: str
    """Within the registry. It is named by its SHA-256."""
