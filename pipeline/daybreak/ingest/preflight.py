"""Refusals that need only headers and sample rows, made before Spark starts. Each names the key that settles it."""

from collections import Counter
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from daybreak.config.logs import LogsConfig
from daybreak.config.source import EventConfig, ReaderConfig
from daybreak.errors import PermanentError
from daybreak.ingest.file_sample import FileSample
from daybreak.ingest.manifest import CleanDay
from daybreak.ingest.parsing import Parser, with_types
from daybreak.ingest.plan import TEXT, ConversionPlan, is_mostly_numbers
from daybreak.ingest.shaping import shaping_of
from daybreak.ingest.writer import Finisher
from daybreak.rows.column_types import ColumnType
from daybreak.rows.inputs import column_types, missing_column
from daybreak.rows.literals import HIVE_ITEMS, IS_LITERAL
from daybreak.rows.meaning import Meaning
from daybreak.rows.metadata import LABEL, LINE, REASON
from daybreak.rows.names import fold, resolve
from daybreak.rows.times import digit_time_format


def require_columns(plan: ConversionPlan, in_every_file: bool) -> None:
    """Require each column that the config names. With `in_every_file`, each of the day's files must have it."""
    logs, users = plan.logs, _users(plan)
    for name in plan.absent:
        columns = [column for column in plan.columns if column not in plan.absent]
        raise missing_column(logs.with_content[0].location, name, users.get(fold(name), "source.joins"), columns)
    for file_sample in (logs, *(join.file_sample for join in plan.joins)):
        for name in file_sample.config.types.keys() - file_sample.columns.keys():
            raise missing_column(file_sample.files[0].location, name, "types", file_sample.columns)
    named = [name for name in logs.columns if fold(name) in users and name not in plan.optional]
    for layout in logs.with_content if in_every_file else ():
        for name in named if layout.lists_all_columns else ():
            if not layout.has(name):
                raise missing_column(layout.location, name, users[fold(name)], layout.columns)


def require_label(plan: ConversionPlan) -> None:
    """Require the columns behind the main label, time, events and exploded lists.

    On an earlier day other columns may be absent, and read as missing.
    """
    users, main = _users(plan), plan.shaping.targets[LABEL]
    users |= {fold(reference.name): main.key for reference in main.references(plan.columns)}
    for name in plan.absent:
        if users.get(fold(name)) in (main.key, "source.timestamp", "source.events", "source.explode"):
            raise missing_column(plan.logs.with_content[0].location, name, users[fold(name)], plan.logs.columns)


def require_slow_columns(config: LogsConfig, clean: CleanDay) -> None:
    """Require today the columns that slow labels will read."""
    meaning, made = Meaning.of(config, {}), shaping_of(config).made
    for task in config.prompt.waiting if clean.conversion.is_exhaustive else ():
        for name in meaning.columns_behind(config.tasks[task].label):
            if not resolve(name, [*clean.conversion.columns, *made]):
                raise missing_column("The log", name, f"tasks.{task}.label", clean.conversion.columns)


def require_prompt_history(config: LogsConfig) -> None:
    """Refuse history over a slow stream."""
    slow = set(shaping_of(config).made) - set(shaping_of(config.prompt).made)
    for feature in config.features.history:
        if read := [name for name in feature.columns if resolve(name, slow)]:
            raise PermanentError(
                f"The history {feature.name} reads {read[0]!r}, which is known only days after its row, so the next "
                "day's rows would see their own future. Use a column from a stream with a short window."
            )


def require_order(plan: ConversionPlan) -> None:
    """Require that each step of the shaping finds what it needs, and that no input gives the label away."""
    shaping, logged = plan.shaping, [*plan.logs.columns, *plan.absent]
    for name in (*shaping.dedupe, *([shaping.timestamp] if shaping.events and shaping.timestamp else [])):
        if not resolve(name, logged):
            raise PermanentError(
                f"{name!r} is needed before the joins, but is not a column of the logs. Name one that is."
            )
    events = [stream.name for stream in shaping.events]
    for name in events:
        if resolve(name, [*logged, *(added for join in plan.joins for added in join.added)]):
            raise PermanentError(f"The rows already have a column {name!r}. Give that event stream another name.")
    from_events = shaping.depending_on(events, plan.columns)
    for name in column_types(plan.features):
        if resolve(name, from_events):
            raise PermanentError(
                f"{name!r} comes from an event that follows the impression, so it is not known when a model is "
                "asked. Remove it from features."
            )
    if shaping.timestamp and resolve(shaping.timestamp, shaping.depending_on(shaping.explode, plan.columns)):
        raise PermanentError(
            "source.timestamp comes from an exploded item, so the holdout would part the items of one row. "
            "Name the time of the whole row."
        )


def require_clarity(plan: ConversionPlan) -> None:
    """Refuse a sample that is ambiguous, or in which no row can be read."""
    _refuse_ambiguity(plan, _users(plan))
    _require_readable_rows(plan.logs, plan.parser, None if plan.needs_sql else Finisher.of(plan))
    for join in plan.joins:
        _require_readable_rows(join.file_sample, join.parser, None)


def _users(plan: ConversionPlan) -> dict[str, str]:
    """The config key that names each column, by folded name."""
    users = dict.fromkeys(column_types(plan.features), "features")
    users |= {key: "source.joins" for join in plan.joins for key in join.keys}
    users |= dict.fromkeys(plan.shaping.dedupe, "source.dedupe")
    for expression in plan.shaping.expressions:
        users |= {reference.name: expression.key for reference in expression.references(plan.columns)}
    users |= {key: "source.events" for stream in plan.shaping.events for key in stream.keys}
    users |= {listed.column: "source.explode" for listed in plan.shaping.explode.values()}
    users |= {plan.shaping.timestamp: "source.timestamp"} if plan.shaping.timestamp else {}
    return {fold(name): key for name, key in users.items()}


def first_failure(file_sample: FileSample, parser: Parser, finisher: Finisher | None = None) -> str | None:
    """Say what is wrong with the first sampled row, if none of them can be read."""
    failures = []
    for layout, raw in file_sample.samples:
        named = parser.named(raw)
        rows = with_types(named, parser.types, parser.with_decimal_of(named, layout).spelling, parser.tasks)
        rows = finisher.finish(rows) if finisher else rows
        if rows[REASON].null_count:
            return None
        failures.append(f"{layout.location}, line {rows[LINE][0]}: {rows[REASON][0]}")
    return next(iter(failures), None)


def _require_readable_rows(file_sample: FileSample, parser: Parser, finisher: Finisher | None) -> None:
    if failure := first_failure(file_sample, parser, finisher):
        raise PermanentError(
            f"None of the first rows can be read. {failure}. Check the kinds under features, and the reader's "
            "keys: separator, columns, decimal."
        )


_ROUNDED_BY_A_SPREADSHEET = r"^\d([.,]\d+E|[.,]\d+e|E)\+[1-9]\d$"


def _refuse_ambiguity(plan: ConversionPlan, used: Collection[str]) -> None:
    """Refuse names, lists, times and ids that can be read in two ways.

    `used` holds the folded names that the config reads.
    """
    _require_one_column_each(plan, used)
    _require_separators(plan)
    shaping = plan.shaping
    if shaping.timestamp and shaping.timestamp not in shaping.made and not plan.parser.spelling.time_format:
        require_time_format(plan.logs, shaping.timestamp, "source.timestamp_format")
    ids = [feature.name for feature in plan.features.categorical if feature.name not in shaping.made]
    keys = [
        *(key for join in plan.joins for key in join.keys),
        *(key for each in shaping.events for key in each.keys),
    ]
    for name in (*ids, *keys, *shaping.dedupe):
        require_whole_ids(plan.sample_text(name), name, plan.logs.config)
    _require_numeric_order(plan)


def _require_one_column_each(plan: ConversionPlan, used: Collection[str]) -> None:
    """Refuse a used name that stands for two columns.

    `Price` beside `PRICE` is fine where the config spells one of them exactly.
    """
    for file_sample in (plan.logs, *(join.file_sample for join in plan.joins)):
        for layout in file_sample.layouts:
            counts = Counter(map(fold, layout.columns))
            inexact = [name for name in file_sample.columns if name not in layout.columns and counts[fold(name)] > 1]
            for name in (*layout.repeated, *inexact):
                if fold(name) in used:
                    raise PermanentError(f"{layout.location} has two columns named {name!r}. Rename one of them.")


def _require_separators(plan: ConversionPlan) -> None:
    bags = [bag for bag in plan.features.multi_hot if bag.name not in plan.shaping.made]
    remedies = {
        bag.name: f'{{name: {bag.name}, separator: "|"}} under features.multi_hot' for bag in bags if not bag.separator
    }
    for item, listed in plan.shaping.explode.items():
        if not listed.separator and not resolve(listed.column, [bag.name for bag in bags]):
            remedies[listed.column] = f'{item}: {{column: {listed.column}, separator: "|"}} under source.explode'
    for name, uses in plan.shaping.read_by_sql(plan.columns).items():
        if "list" in uses and plan.types.get(name) == ColumnType(storage="list"):
            remedies.setdefault(name, f"split({name}, '[|]') in the SQL")
    for name, remedy in remedies.items():
        text = plan.sample_text(name)
        plain = text.filter(pc.invert(pc.match_substring_regex(text, IS_LITERAL)))
        joined = plain.filter(pc.match_substring_regex(plain, r"^..*[|;, ]"))
        if pc.match_substring(text, HIVE_ITEMS).true_count:  # the others are lists of one
            continue
        if len(joined):
            raise PermanentError(
                f"{name} is text such as {joined[0].as_py()!r:.60}, not a list. Say what separates its items: {remedy}."
            )


def require_time_format(file_sample: FileSample, name: str, key: str) -> None:
    for layout, rows in file_sample.samples:
        column = resolve(name, rows.column_names)
        if column and not pa.types.is_nested(rows[column].type) and not pa.types.is_binary(rows[column].type):
            text = rows[column].cast(pa.string()).drop_null()
            if time_format := digit_time_format(text):
                raise PermanentError(
                    f"{layout.location}: {name} has {text[0].as_py()!r}, which may be a date or an epoch time. "
                    f'Set {key} to "{time_format}" for a date, or to "epoch".'
                )


def require_whole_ids(text: pa.Array, name: str, reader: ReaderConfig) -> None:
    rounded = text.filter(pc.match_substring_regex(text, _ROUNDED_BY_A_SPREADSHEET))
    if len(rounded) and name not in reader.types:
        key = "the stream's types" if isinstance(reader, EventConfig) else "source.types"
        raise PermanentError(
            f"{name} has {rounded[0].as_py()!r}, which looks like an id that a spreadsheet has rounded. Export "
            f"the column as text. If the value is right as it is, set {key}: {{{name}: text}}."
        )


def _require_numeric_order(plan: ConversionPlan) -> None:
    """Refuse SQL that compares two columns of numerals as text.

    Categorical columns stay text, in which 9 comes after 10.
    """
    types = plan.types
    for expression in plan.shaping.expressions:
        for reference in expression.references(plan.columns):
            pair = [resolve(name, types) for name in (reference.name, reference.rival) if name]
            if (
                sum(1 for name in pair if name and types[name] == TEXT and is_mostly_numbers(plan.sample_text(name)))
                > 1
            ):
                raise PermanentError(
                    f"{expression.key} compares {pair[0]} with {pair[1]}, which are text, so 9 would come after 10. "
                    f"Write cast({pair[0]} as bigint), or as double, or as string to keep that order."
                )
