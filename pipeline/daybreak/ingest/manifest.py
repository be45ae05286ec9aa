"""What convert stores about clean rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from pydantic import Field

from daybreak.record import Record
from daybreak.rows.column_types import ColumnType
from daybreak.rows.meaning import Meaning
from daybreak.storage.location import Location
from daybreak.storage.manifests import Manifest, read_manifest


class RowCounts(Record):
    read: int = 0
    kept: int = 0
    rejected: int = 0
    filtered: int = 0


class ShapingCounts(Record):
    """Rows as they stood in the files. Where they are exploded, `RowCounts` counts each item as a row."""

    logged: int = 0
    unreadable: int = 0
    duplicates: int = 0
    """Among the filtered, as are the rows with an empty list."""
    empty_lists: int = 0


class LabelCounts(Record):
    """One task's labels among the kept rows."""

    known: int = 0
    positives: int = 0
    """Those above 0."""
    total: float = 0.0

    def __add__(self, other: "LabelCounts") -> "LabelCounts":
        return LabelCounts(**{key: value + getattr(other, key) for key, value in self})


class EventCounts(Record):
    events: int
    """Those whose time is in the day."""
    orphans: int | None
    """Those of them whose key no impression has. None where they were not counted."""
    matched: int
    """Kept rows that an event followed."""
    read: int
    """All rows of the files that were read, which cover other days too."""
    rejected: int


class StreamDay(Record):
    """What an event stream held around a day."""

    counts: EventCounts
    rejected_example: str | None
    by_hour: list[int]
    """Events in each whole hour from the day's start until its last window closes."""
    hours_before: list[int]
    """In up to 24 hours before that."""
    latest: datetime | None
    usual_silence: timedelta
    """For how long after its latest row the stream may have been quiet by chance."""


class Part(Record):
    """A Parquet file with clean rows of one day from one source file."""

    path: str
    rows: int
    lines: tuple[int, int] | None = None
    """The first and the last of the source file's that it covers."""

    def may_overlap(self, other: "Part") -> bool:
        return not (self.lines and other.lines) or (self.lines[0] <= other.lines[1] and other.lines[0] <= self.lines[1])


class Source(Record):
    uri: str
    digest: str
    """A hash of the file's rows of this day. Unlike one of its bytes, it survives the appending of later days."""
    parts: list[Part]
    dialect: dict[str, str | int] = Field(default={})
    """How the file was read: its format, encoding, separator and so on. Format 1 has none."""


class DayManifest(Record):
    data_id: str
    """Changes when the clean rows do, and not when a file is merely touched, moved or compressed."""
    rows: RowCounts
    positives: int
    """Of the main task."""
    labels: dict[str, LabelCounts] = Field(default={})
    """By task, where the config has `tasks`."""
    missing: dict[str, int]
    """Kept rows without a value, by column."""
    sources: list[Source]
    rejected_files: list[str]
    rejected_examples: list[str]
    sample: str | None = None
    duplicate_share: float = 0.0
    shaping: ShapingCounts = ShapingCounts()
    streams: dict[str, StreamDay] = Field(default={})
    vector_lengths: dict[str, int] = Field(default={})


class Conversion(Manifest):
    format_version: int = 2
    inputs_id: str
    """A fingerprint of the files' names, sizes and stamps."""
    event_inputs: tuple[str, ...] = ()
    """The same, for each folder of events, and each file of the day before that `dedupe` has read."""
    settings_id: str
    canonical_id: str | None = None
    """Like `settings_id`, whatever the spacing of the SQL. Format 1 has none."""
    meaning: Meaning | None = None
    """How the label and the derived columns were made. Format 1 has none."""
    columns: list[str]
    types: dict[str, ColumnType]
    absent: list[str]
    """Columns that the config named and no file had."""
    is_exhaustive: bool
    """False for JSON and TFRecord, in which a field that was not asked for may have been overlooked."""
    empty_files: list[str]
    joined: tuple[str, ...] = ()
    """The columns that side tables added."""
    side_tables: tuple[str, ...] = ()
    """The SHA-256 of each of their files."""
    made_by: dict[str, str] = Field(default={})
    """For each joined or exploded column, a fingerprint of the config's entry that made it."""
    seconds: float = 0.0
    local_numbers: tuple[str, ...] = ()
    """Text columns that may hold numbers with a decimal comma, which only converting again can read."""
    days: dict[str, DayManifest]
    """By ISO date where a timestamp assigns the days; otherwise one entry, under ""."""


class DayReference(Record):
    """Names one day of one conversion."""

    day: date
    folder: str
    """Within the workdir."""
    data_id: str


class SlowDay(DayReference):
    """Names the later conversion of a day that has slow tasks' labels."""

    tasks: tuple[str, ...]


@dataclass(frozen=True)
class CleanDay:
    day: date
    folder: Location
    conversion: Conversion
    manifest: DayManifest

    @property
    def parts(self) -> list[Part]:
        return [part for source in self.manifest.sources for part in source.parts]

    @property
    def files(self) -> list[Location]:
        return [self.folder / part.path for part in self.parts]

    @property
    def digests(self) -> set[str]:
        return {source.digest for source in self.manifest.sources}

    def reference(self, work: Location) -> DayReference:
        return DayReference(day=self.day, folder=self.folder.relative_to(work), data_id=self.manifest.data_id)


def reopen_days(work: Location, references: Sequence[DayReference]) -> list[CleanDay] | None:
    """Find days as they were converted, without a look at the logs. None where one has left the workdir."""
    folders = {
        folder: read_manifest(work / folder / "manifest.json", Conversion)
        for folder in {each.folder for each in references}
    }
    days = []
    for each in references:
        if (conversion := folders[each.folder]) is None:
            return None
        manifest = conversion.days.get(each.day.isoformat()) or conversion.days[""]
        days.append(CleanDay(each.day, work / each.folder, conversion, manifest))
    return days
