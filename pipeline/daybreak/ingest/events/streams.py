"""How each event stream is read, and the refusals that need only its headers and first rows."""

from dataclasses import dataclass
from datetime import timedelta

from daybreak import progress
from daybreak.config.logs import LogsConfig, day_span, days_between
from daybreak.config.source import EventConfig, ReaderConfig
from daybreak.errors import PermanentError
from daybreak.ingest import preflight
from daybreak.ingest.events.counts import microseconds
from daybreak.ingest.events.files import EventFiles
from daybreak.ingest.file_sample import FileSample, sample_files, tasks_of
from daybreak.ingest.files import pattern_for
from daybreak.ingest.parsing import Parser, ParseTask
from daybreak.ingest.plan import TEXT, infer_type
from daybreak.ingest.preflight import require_time_format, require_whole_ids
from daybreak.ingest.tables.find import find_data
from daybreak.rows.column_types import ColumnType
from daybreak.rows.expressions import Expression, Use, references_in
from daybreak.rows.inputs import missing_column
from daybreak.rows.names import resolve
from daybreak.rows.values import Spelling
from daybreak.spark import Cluster
from daybreak.storage.location import Entry

_NEVER = 2**62


@dataclass(frozen=True)
class Reading:
    """The few columns of some files that matching needs."""

    file_sample: FileSample
    keys: list[str]
    timestamp: str | None
    filter: Expression | None
    parser: Parser
    tasks: list[ParseTask]


@dataclass(frozen=True)
class Stream:
    found: EventFiles
    events: Reading
    impressions: Reading | None
    """All that an event of the day may belong to, where orphans are counted."""

    @property
    def config(self) -> EventConfig:
        return self.found.config

    def labelled_span(self, latest: int | None) -> tuple[int, int]:
        """The times of the impressions whose whole window is in the events read, which go up to `latest`."""
        need, days, window = self.found.need, self.found.days, self.config.within // timedelta(microseconds=1)
        first, end = -_NEVER, _NEVER if self.config.assume_complete else latest or 0
        if self.config.is_daily:
            first = microseconds(day_span(days[0], need.timezone)[0])
            end = min(end, microseconds(day_span(days[-1], need.timezone)[1]))
        return first, max(end, microseconds(need.end)) - window


def open_stream(config: LogsConfig, cluster: Cluster, found: EventFiles, logs: FileSample) -> Stream:
    stream, source = _with_defaults(found.config, config), config.source
    keys, timestamp = list(stream.keys.values()), stream.timestamp or source.timestamp or ""
    condition = Expression(f"the filter of {stream.name}", stream.filter) if stream.filter else None
    file_sample = _sample(found.files, stream, config, [*keys, timestamp], condition)
    spelling = Spelling(found.need.timezone, stream.timestamp_format, stream.decimal or ".", stream.null_values)
    parser = _parser(file_sample, keys, timestamp, condition, spelling)
    _require_clarity(stream, file_sample, parser, timestamp)
    events = Reading(file_sample, keys, timestamp, condition, parser, tasks_of(cluster, file_sample))
    if not stream.count_orphans or not all(resolve(key, logs.columns) for key in stream.keys):
        return Stream(found, events, None)
    try:
        return Stream(found, events, _impressions(config, cluster, found, condition))
    except PermanentError as error:
        progress.say(f"Warning: the orphans of {stream.name} are not counted. {error}")
        return Stream(found, events, None)


def _with_defaults(stream: EventConfig, config: LogsConfig) -> EventConfig:
    """Give a stream that lies in the impressions' own files their reader's keys, unless it has its own."""
    if stream.path != config.source.path:
        return stream
    unset = {*ReaderConfig.model_fields, "timestamp_format"} - stream.model_fields_set
    return stream.model_copy(update={key: getattr(config.source, key) for key in unset})


def _impressions(config: LogsConfig, cluster: Cluster, found: EventFiles, condition: Expression | None) -> Reading:
    source, need, keys = config.source, found.need, list(found.config.keys)
    days = days_between(need.start - found.config.within, need.end - found.config.within, config.timezone)
    patterns = {pattern_for(source.path, day) for day in days}
    files = sorted({file for pattern in patterns for file in find_data(pattern, config.folder)})
    condition = condition if found.config.path == source.path else None
    file_sample = _sample(files, source, config, keys, condition)
    spelling = Spelling(config.timezone, source.timestamp_format, source.decimal or ".", source.null_values)
    parser = _parser(file_sample, keys, None, condition, spelling)
    return Reading(file_sample, keys, None, condition, parser, tasks_of(cluster, file_sample))


def _sample(
    files: list[Entry], reader: ReaderConfig, config: LogsConfig, names: list[str], condition: Expression | None
) -> FileSample:
    read = references_in(condition.text) if condition else ()
    in_sql, maps = [each.name for each in read], [each.name for each in read if each.use == "map"]
    return sample_files(files, reader, config.folder, [*names, *reader.types], in_sql, maps)


def _parser(
    file_sample: FileSample, keys: list[str], timestamp: str | None, condition: Expression | None, spelling: Spelling
) -> Parser:
    uses, types = dict[str, set[Use]](), dict[str, ColumnType]()
    for reference in condition.references(list(file_sample.columns)) if condition else ():
        uses.setdefault(resolve(reference.name, file_sample.columns) or reference.name, set()).add(reference.use)
    for name, how in uses.items():
        storage = file_sample.config.types.get(name) or file_sample.columns.get(name, "text")
        is_open = storage == "text" and name not in file_sample.config.types
        types[name] = infer_type(file_sample.sample_text(name), how) if is_open else ColumnType(storage=storage)
        if is_open and "map" in how:
            types[name] = ColumnType(storage=file_sample.map_storage(name) or "map")
    types |= ({timestamp: ColumnType(storage="timestamp")} if timestamp else {}) | dict.fromkeys(keys, TEXT)
    finds_decimal = file_sample.config.decimal is None
    return Parser(types, spelling, finds_decimal, used=frozenset(types), keys=frozenset(keys))


def _require_clarity(stream: EventConfig, file_sample: FileSample, parser: Parser, timestamp: str) -> None:
    """Refuse a stream whose files are ambiguous or lack a column.

    A file that lacked a column would silently turn its events' impressions into negatives.
    """
    where = f"{stream.name} in source.events"
    for layout in file_sample.with_content:
        columns = [*layout.columns, *layout.view.partition] if layout.lists_all_columns else file_sample.columns
        for name in parser.types:
            if not resolve(name, columns):
                raise missing_column(layout.location, name, where, columns)
            if resolve(name, layout.repeated):
                raise PermanentError(f"{layout.location} has two columns named {name!r}. Rename one of them.")
    if not stream.timestamp_format:
        require_time_format(file_sample, timestamp, f"timestamp_format under {where}")
    for key in stream.keys.values():
        require_whole_ids(file_sample.sample_text(key), key, stream)
    if failure := preflight.first_failure(file_sample, parser):
        raise PermanentError(
            f"None of the first rows of {stream.name} can be read. {failure.replace('source.', '')}. "
            f"A stream has its own reader keys: check those under {where}."
        )
