"""Carry the clean rows of unchanged files over from the last conversion, so that a new file costs only its own.

They are copied, not referred to: each conversion's folder stays whole by itself, and can be deleted by itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from daybreak.ingest.file_sample import FileSample
from daybreak.ingest.manifest import Conversion, DayManifest
from daybreak.ingest.plan import ConversionPlan
from daybreak.ingest.readers.layout import Layout
from daybreak.ingest.tables.find import view_of
from daybreak.ingest.writer import Finisher, Tally
from daybreak.record import Record, fingerprint
from daybreak.spark import Cluster
from daybreak.storage.artifacts import copy_file
from daybreak.storage.location import Entry, Location
from daybreak.storage.manifests import Manifest, read_if_whole

_FILE = "files.json"


class ConvertedFile(Record):
    layout: dict[str, Any]
    tallies: list[Tally]


class ConvertedFiles(Manifest):
    """What a conversion made of each file."""

    reading_id: str
    """A fingerprint of all that the layouts depend on."""
    plan_id: str
    """The same for the clean rows."""
    files: dict[str, ConvertedFile]


@dataclass(frozen=True)
class EarlierConversion:
    folder: Location
    conversion: Conversion
    converted: ConvertedFiles

    @classmethod
    def open(cls, folder: Location, conversion: Conversion, reading_id: str) -> "EarlierConversion | None":
        converted = read_if_whole(folder / _FILE, ConvertedFiles)
        return cls(folder, conversion, converted) if converted and converted.reading_id == reading_id else None

    def layouts(self, files: Sequence[Entry]) -> dict[Location, Layout]:
        """Recall the layouts of the files that have not changed."""
        known = {file: found for file in files if (found := self.converted.files.get(file_id(file)))}
        return {file.location: Layout(file.location, view=view_of(file), **each.layout) for file, each in known.items()}

    def carry_rows(self, cluster: Cluster, logs: FileSample, plan_id: str, folder: Location) -> list[Tally]:
        """Copy the rows of unchanged files into `folder`, and give their tallies. One with a lost part is left out."""
        known = (
            [self.converted.files.get(file_id(file)) for file in logs.files]
            if plan_id == self.converted.plan_id
            else []
        )
        tallies = [
            [each.model_copy(update={"source": at}) for each in file.tallies] for at, file in enumerate(known) if file
        ]
        copied = cluster.map(partial(_copy, self.folder, folder), [_paths(of_file) for of_file in tallies])
        return [tally for of_file, is_copied in zip(tallies, copied, strict=True) if is_copied for tally in of_file]

    def carry_samples(self, days: Mapping[str, DayManifest], plan_id: str, folder: Location) -> dict[str, DayManifest]:
        """Give each day whose rows are the same the sample that it had."""
        before, carried = self.conversion.days if plan_id == self.converted.plan_id else {}, dict(days)
        for name in days.keys() & before.keys():
            old = before[name]
            if old.data_id == days[name].data_id and old.sample and _copy(self.folder, folder, [old.sample]):
                carried[name] = days[name].model_copy(update=old.model_dump(include={"sample", "duplicate_share"}))
        return carried


def plan_id_of(plan: ConversionPlan, context: str) -> str | None:
    """Fingerprint all that decides a file's clean rows. None where other files do too."""
    shaping, parser = plan.shaping, plan.parser
    if shaping.dedupe or shaping.events or any(each.reads_other_rows for each in shaping.expressions):
        return None
    sets = [sorted(each) for each in (parser.used, parser.ids, parser.keys)]
    return fingerprint(context, list(parser.types), parser.types, plan.types, sets, Finisher.of(plan).weighted_bags)


def record_files(folder: Location, logs: FileSample, tallies: Sequence[Tally], reading_id: str, plan_id: str) -> None:
    files = [ConvertedFile(layout=stored_layout(each), tallies=[]) for each in logs.layouts]
    for tally in tallies:
        files[tally.source].tallies.append(tally)
    by_id = dict(zip(map(file_id, logs.files), files, strict=True))
    (folder / _FILE).write(ConvertedFiles(reading_id=reading_id, plan_id=plan_id, files=by_id).to_bytes())


def stored_layout(layout: Layout) -> dict[str, Any]:
    return {each.name: getattr(layout, each.name) for each in fields(Layout) if each.name not in ("location", "view")}


def file_id(file: Entry) -> str:
    view = view_of(file)
    return fingerprint(file.location.uri, file.size, file.stamp, view.partition, view.names)


def _paths(tallies: Sequence[Tally]) -> list[str]:
    return [path for tally in tallies for path in (tally.part and tally.part.path, tally.rejected_file) if path]


def _copy(source: Location, target: Location, paths: Sequence[str]) -> bool:
    try:
        for path in paths:
            copy_file(source / path, target / path)
    except FileNotFoundError:
        return False
    return True
