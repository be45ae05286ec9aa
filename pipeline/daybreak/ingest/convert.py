"""The convert stage: raw logs become clean Parquet, once for each day."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial

from daybreak import progress
from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.ingest import preflight, reuse
from daybreak.ingest.errors import NoRowsError
from daybreak.ingest.events.files import (
    EventFiles,
    event_inputs,
    find_event_files,
    require_closed_windows,
    require_files,
    require_reach,
    short_of_window,
)
from daybreak.ingest.events.streams import open_stream
from daybreak.ingest.file_sample import sample_logs
from daybreak.ingest.files import pattern_for
from daybreak.ingest.incremental import EarlierConversion, plan_id_of, record_files
from daybreak.ingest.job import count_events, run_plan, writer_for
from daybreak.ingest.manifest import CleanDay, Conversion, DayManifest
from daybreak.ingest.pieces import parsed_folders
from daybreak.ingest.plan import ConversionPlan, plan_conversion
from daybreak.ingest.shaping import shaping_of
from daybreak.ingest.summary import corrected_lengths, summarise, with_samples, with_streams
from daybreak.ingest.tables.find import find_data
from daybreak.record import fingerprint
from daybreak.rows.inputs import column_types
from daybreak.rows.meaning import Meaning, require_hidden_labels
from daybreak.rows.metadata import SQL_FAILURE
from daybreak.spark import Cluster
from daybreak.storage.artifacts import sha256
from daybreak.storage.location import AccessError, Entry, Location
from daybreak.storage.manifests import Manifest, once, read_manifest

_NOTHING_IN_IT = "Its files are empty, or have no readable timestamp."


class LatestConversion(Manifest):
    """Names the folder of the newest conversion."""

    conversion: str
    pattern: str = ""
    """A fingerprint of the path that found its files."""
    parsed: tuple[str, ...] = ()
    """The folders of its parsed rows, where it has joins or SQL."""


class Converter:
    """Converts days on demand. Files that hold many days are looked at once.

    A guest's conversion never displaces the one that runs use, so an experiment cannot change their rows.

    A day's rows lack the labels of slow tasks. The converter `after` their delay converts the day again, with them.
    """

    def __init__(
        self,
        config: LogsConfig,
        work: Location,
        cluster: Cluster,
        now: datetime | None = None,
        is_guest: bool = False,
        delay: int = 0,
    ) -> None:
        self._is_guest, self._whole, self._config = is_guest, config, config.after(delay)
        self._work, self._cluster, self._now = work, cluster, now or datetime.now(UTC)
        self._latest = f"latest-after-{delay}.json" if delay else "latest.json"
        self._done: dict[tuple[str, bool], tuple[Location, Conversion]] = {}

    def after(self, days: int) -> "Converter":
        """Give the converter whose rows also have the labels that mature up to so many days after a day's own run."""
        return Converter(self._whole, self._work, self._cluster, self._now, self._is_guest, days)

    def convert(self, day: date, strict: bool) -> CleanDay:
        """Convert a day, or find it converted.

        With `strict`, a column that the config names must exist; without, it reads as missing.
        """
        require_hidden_labels(Meaning.of(self._whole, column_types(self._config.features)))
        preflight.require_prompt_history(self._whole)
        require_closed_windows(self._config, day, self._now)
        clean = self._clean_day(day, strict)
        require_reach(self._config, day, clean.manifest.streams, self._now)
        if self._was_overtaken(clean):
            self._done.clear()
            clean = self._clean_day(day, strict)
        if strict and self._config.waiting:
            preflight.require_slow_columns(self._whole, clean)
        return clean

    def has_other_files(self, clean: CleanDay) -> bool:
        """Tell whether a day's log files have changed since this conversion of them. Expiry is no change."""
        files = find_data(pattern_for(self._config.source.path, clean.day), self._config.folder)
        return bool(files) and clean.conversion.inputs_id != reuse.inputs_id(files, self._config.folder)

    def _was_overtaken(self, clean: CleanDay) -> bool:
        """Tell whether the files that show a stream to be complete may have come during the day's conversion."""
        config = self._config
        if not short_of_window(config, clean.day, clean.manifest.streams):
            return False
        found = event_inputs(find_event_files(config, clean.day), config.folder)
        return not set(found) <= set(clean.conversion.event_inputs)

    def _clean_day(self, day: date, strict: bool) -> CleanDay:
        source = self._config.source
        tables = (source, *source.joins, *source.events)
        scope = day.isoformat() if any(table.is_daily for table in tables) else "all"
        if not (done := self._done.get((scope, True)) or self._done.get((scope, strict))):
            done = self._conversion(self._work / f"clean/{scope}", day, strict)
            self._done[scope, strict] = done
            if not source.is_daily and not source.is_fixed:
                report_undated(done[1])
        folder, conversion = done
        entry = "" if source.is_daily or source.is_fixed else day.isoformat()
        if entry not in conversion.days:
            dated = sorted(filter(None, conversion.days))
            found = f"Its rows run from {dated[0]} to {dated[-1]}; choose one with --day." if dated else _NOTHING_IN_IT
            raise NoRowsError(f"{pattern_for(source.path, day)} has no rows for {day}. {found}")
        return CleanDay(day, folder, conversion, conversion.days[entry])

    def _conversion(self, scope: Location, day: date, strict: bool) -> tuple[Location, Conversion]:
        config = self._config
        pattern = pattern_for(config.source.path, day)
        files = find_data(pattern, config.folder)
        streams = find_event_files(config, day)
        before = self._files_before(day)
        events = [*event_inputs(streams, config.folder), *(reuse.inputs_id([file], config.folder) for file in before)]
        latest, earlier = read_manifest(scope / self._latest, LatestConversion), None
        if latest and (finished := read_manifest(scope / latest.conversion / "manifest.json", Conversion)):
            # Logs that have expired since they were converted still count; a mistyped path does not.
            if files:
                is_current = set(events) <= set(finished.event_inputs)
                is_current &= finished.inputs_id == reuse.inputs_id(files, config.folder)
                stands = is_current and reuse.serves(finished, config, strict)
            elif strict:
                stands = latest.pattern == fingerprint(pattern) and reuse.has_same_settings(finished, config)
            else:
                reuse.require_same_meaning(finished, config)
                stands = True
            if stands:
                return scope / latest.conversion, finished
            earlier = EarlierConversion.open(scope / latest.conversion, finished, reuse.reading_id(config))
        if not files:
            raise NoRowsError(
                f"No file matches {pattern}{'' if '://' in pattern or pattern[0] == '/' else f' in {config.folder}'}. "
                f"Check source.path, and that the logs of {day} have arrived; --day chooses another day."
            )
        plan = self._plan(files, earlier, day, strict)
        try:
            plan = replace(plan, day_before=sample_logs(before, config) if before else None)
        except AccessError:
            raise
        except PermanentError as error:  # faulty logs fail their own day
            progress.say(f"Warning: the rows of {day} are not deduplicated against the day before. {error}")
        for stream in streams:
            require_files(stream, day)
        name = fingerprint(
            reuse.inputs_id(files, config.folder), events, reuse.settings_id(config), plan.types, plan.absent
        )
        folder = scope / name
        conversion = once(
            folder / "manifest.json", Conversion, partial(self._run, plan, streams, events, earlier, day, folder)
        )
        if not (self._is_guest and latest):
            parsed = tuple(parsed_folders(plan.logs, plan.parser)) if plan.needs_sql else ()
            latest = LatestConversion(conversion=name, pattern=fingerprint(pattern), parsed=parsed)
            (scope / self._latest).write(latest.to_bytes())
        return folder, conversion

    def _files_before(self, day: date) -> list[Entry]:
        """Find the logs of the day before, where `dedupe` needs them."""
        source = self._config.source
        is_needed = source.dedupe and source.is_daily
        return find_data(pattern_for(source.path, day - timedelta(1)), self._config.folder) if is_needed else []

    def _plan(self, files: list[Entry], earlier: EarlierConversion | None, day: date, strict: bool) -> ConversionPlan:
        config = self._config
        logs = sample_logs(files, config, earlier.layouts(files) if earlier else {})
        if not logs.with_content:
            raise NoRowsError(f"{files[0].location} is empty, as are all the files for {day}. Wait for the logs.")
        plan = plan_conversion(config, logs, day, shaping_of(config), lenient=not strict)
        if strict:
            preflight.require_columns(plan, in_every_file=config.source.is_daily or config.source.is_fixed)
        preflight.require_label(plan)
        preflight.require_order(plan)
        preflight.require_clarity(plan)
        return plan

    def _run(
        self,
        plan: ConversionPlan,
        found: Sequence[EventFiles],
        events: list[str],
        earlier: EarlierConversion | None,
        day: date,
        folder: Location,
    ) -> Conversion:
        config, logs, started = self._config, plan.logs, time.monotonic()
        size = logs.plain_bytes + sum(join.file_sample.plain_bytes for join in plan.joins)
        cluster = self._cluster.sized_for(file_bytes=size + sum(file.size for each in found for file in each.files))
        writer = writer_for(plan, folder, assigns_days=not config.source.is_daily and not config.source.is_fixed)
        side_tables = [sha256(file.location) for join in plan.joins for file in join.file_sample.files]
        streams = [open_stream(config, cluster, files, logs) for files in found]
        context = fingerprint(reuse.settings_id(config), side_tables)
        plan_id = plan_id_of(plan, fingerprint(context, writer.assigns_days))
        with progress.timed(f"convert {folder.parent.name}"):
            counts_by_stream = [count_events(cluster, stream, config.timezone, self._now) for stream in streams]
            tallies = earlier.carry_rows(cluster, logs, plan_id, folder) if earlier and plan_id else []
            counted, done = list(zip(streams, counts_by_stream, strict=True)), {tally.source for tally in tallies}
            tallies += run_plan(cluster, plan, writer, counted, done, folder.parent)
            if lengths := corrected_lengths(tallies):
                writer = replace(writer, vector_lengths=lengths)
                tallies = run_plan(cluster, plan, writer, counted, (), folder.parent)
            days = with_streams(summarise(tallies, logs.layouts, context), tallies, counts_by_stream, config, day)
            require_working_sql(days)
            days = earlier.carry_samples(days, plan_id, folder) if earlier and plan_id else days
            days = with_samples(cluster, folder, days)
        if plan_id:
            record_files(folder, logs, tallies, reuse.reading_id(config), plan_id)
        report_unmatched(plan, days)
        if own := days.get(day.isoformat() if writer.assigns_days else ""):
            report_shaping(own)
        with_rows = {tally.source for tally in tallies}
        return Conversion(
            inputs_id=reuse.inputs_id(logs.files, config.folder),
            event_inputs=tuple(events),
            settings_id=reuse.settings_id(config),
            canonical_id=reuse.canonical_id(config),
            meaning=Meaning.of(config, {}),
            columns=[name for name in plan.columns if name not in plan.absent],
            types=plan.types,
            absent=plan.absent,
            is_exhaustive=all(layout.lists_all_columns for layout in logs.layouts),
            empty_files=[uri for index, uri in enumerate(writer.source_uris) if index not in with_rows],
            joined=tuple(name for join in plan.joins for name in join.added),
            side_tables=tuple(side_tables),
            made_by={
                **{
                    name: fingerprint(stated)
                    for stated, join in zip(config.source.joins, plan.joins, strict=True)
                    for name in join.added
                },
                **{name: fingerprint(listed) for name, listed in config.source.explode.items()},
            },
            seconds=time.monotonic() - started,
            local_numbers=reuse.local_numbers(plan),
            days=days,
        )


def require_working_sql(days: dict[str, DayManifest]) -> None:
    """Blame the SQL, and not the rows, where it leaves none."""
    examples = [
        example for day in days.values() for example in day.rejected_examples if f" {SQL_FAILURE} {{" in example
    ]
    if examples and not any(day.rows.kept or day.rows.filtered for day in days.values()):
        raise PermanentError(
            f"No row passes the config's SQL. {examples[0]}. Correct the SQL; for a column's type, see source.types."
        )


def report_undated(conversion: Conversion) -> None:
    """Warn of rows that belong to no day. No day's check would notice these rows."""
    if undated := conversion.days.get(""):
        example = "".join(f" {example}." for example in undated.rejected_examples[:1])
        progress.say(f"Warning: {undated.rows.read:,} rows have no readable time and belong to no day.{example}")


def report_unmatched(plan: ConversionPlan, days: dict[str, DayManifest]) -> None:
    filled = [day for day in days.values() if day.rows.kept]
    for join in plan.joins:
        if (
            filled
            and join.added
            and all(day.missing.get(name) == day.rows.kept for day in filled for name in join.added)
        ):
            progress.say(
                f"Warning: no row has a match in {join.file_sample.files[0].location}. Keys match as text: check that "
                f"both sides spell {', '.join(join.keys)} alike."
            )


def report_shaping(day: DayManifest) -> None:
    if day.shaping.duplicates:
        progress.say(f"{day.shaping.duplicates:,} of {day.shaping.logged:,} rows are duplicates, and are dropped.")
    for name, stream in day.streams.items():
        counts = stream.counts
        orphans = "" if counts.orphans is None else f", {counts.orphans:,} of them with no impression"
        progress.say(
            f"{name}: {counts.events:,} events{orphans}; true for {counts.matched:,} of {day.rows.kept:,} rows."
        )
        if counts.events and day.rows.kept and not counts.matched:
            progress.say(
                f"Warning: no event of {name} follows an impression. Check that both sides spell the key alike, and "
                "the zone of times that name none."
            )
        if stream.rejected_example:
            progress.say(f"Warning: {counts.rejected:,} rows of {name} cannot be read. {stream.rejected_example}.")
