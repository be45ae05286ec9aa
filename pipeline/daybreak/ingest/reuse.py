"""Whether a finished conversion still stands."""

from dataclasses import replace

import pyarrow.compute as pc

from daybreak.config.logs import LogsConfig
from daybreak.errors import PermanentError
from daybreak.ingest.manifest import Conversion
from daybreak.ingest.plan import TEXT, ConversionPlan
from daybreak.ingest.shaping import maps_in, names_in
from daybreak.record import fingerprint
from daybreak.rows.column_types import ColumnType
from daybreak.rows.expressions import canonical_sql
from daybreak.rows.inputs import column_types, resolve_features
from daybreak.rows.meaning import Meaning
from daybreak.rows.names import resolve
from daybreak.storage.location import Entry, Location


def inputs_id(files: list[Entry], base: Location) -> str:
    return fingerprint([(file.location.relative_to(base), file.size, file.stamp) for file in files])


def settings_id(config: LogsConfig) -> str:
    """Fingerprint the settings that shape clean rows. Features are left out, because clean rows serve any model."""
    source = config.source.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)
    tasks = [(name, task.label, task.kind, task.given) for name, task in config.tasks.items()]
    labels = (tasks, bool(config.waiting)) if config.has_tasks else config.labels[0]
    return fingerprint(source, list(config.source.derive), labels, config.weight, config.timezone)


def reading_id(config: LogsConfig) -> str:
    """Fingerprint the settings that decide a file's layout."""
    return fingerprint(settings_id(config), names_in(config), maps_in(config))


def canonical_id(config: LogsConfig) -> str:
    """Fingerprint the same settings, whatever the spacing of their SQL."""
    source = config.source
    respelled = {
        "derive": {name: canonical_sql(sql) for name, sql in source.derive.items()},
        "filter": source.filter and canonical_sql(source.filter),
    }
    tasks = {name: task.model_copy(update={"label": canonical_sql(task.label)}) for name, task in config.tasks.items()}
    weight = config.weight and canonical_sql(config.weight)
    return settings_id(replace(config, source=source.model_copy(update=respelled), tasks=tasks, weight=weight))


def has_same_settings(conversion: Conversion, config: LogsConfig) -> bool:
    return conversion.settings_id == settings_id(config) or conversion.canonical_id == canonical_id(config)


def require_same_meaning(conversion: Conversion, config: LogsConfig) -> None:
    """Refuse clean rows that cannot be made again, if a label or a feature is now defined in another way."""
    if has_same_settings(conversion, config):
        return
    changed = ["source or label"]
    if before := conversion.meaning:
        now, features = Meaning.of(config, {}), resolve_features(config, conversion.columns, lenient=True)
        stored = [name for name in column_types(features) if resolve(name, conversion.columns)]
        entries = {fingerprint(each) for each in (*config.source.joins, *config.source.explode.values())}
        used = filter(None, (*config.labels, now.weight, now.filter, *stored))
        read = [name for sql in used for name in now.columns_behind(sql)]
        rejoined = [name for name, entry in conversion.made_by.items() if entry not in entries and resolve(name, read)]
        ours, theirs = ({column: each.task_id(task) for task, column in each.columns.items()} for each in (now, before))
        relabelled = ["label"] * any(theirs.get(column, each) != each for column, each in ours.items())
        changed = [*dict.fromkeys(relabelled + before.changed_targets(now)), *before.redefined(now, stored), *rejoined]
    if changed:
        raise PermanentError(
            f"its logs have expired, and its clean rows were made under another definition of {', '.join(changed)}. "
            "Restore the logs to have it learnt."
        )


def serves(conversion: Conversion, config: LogsConfig, strict: bool) -> bool:
    """Tell whether stored rows will do for this config. Where they will not, converting again says what is amiss."""
    if not has_same_settings(conversion, config) or (strict and conversion.absent):
        return False
    for name, wanted in column_types(resolve_features(config, conversion.columns, lenient=not strict)).items():
        column = resolve(name, conversion.columns)
        if column is None and name not in conversion.absent and (strict or not conversion.is_exhaustive):
            return False
        if column in conversion.types and not _can_become(conversion.types[column], wanted, strict):
            return False
        if column in conversion.local_numbers and "number" in wanted.storage:
            return False
    return True


def local_numbers(plan: ConversionPlan) -> tuple[str, ...]:
    file_samples = (plan.logs, *(join.file_sample for join in plan.joins))
    commas_likely = any(
        file_sample.config.decimal == "," or file_sample.layouts[0].separator == ";" for file_sample in file_samples
    )
    return tuple(
        name
        for name, kind in plan.types.items()
        if kind == TEXT and (commas_likely or pc.match_substring_regex(plan.sample_text(name), r"\d,\d").true_count)
    )


def _can_become(stored: ColumnType, wanted: ColumnType, strict: bool) -> bool:
    """Tell whether a stored column can serve as another type.

    Text and integers lose nothing. On the run's own day, text is still parsed anew, to reject what does not fit.
    """
    if stored.storage in ("integer", "boolean"):
        return wanted.storage == "number" or (wanted.storage == "text" and stored.storage == "integer")
    return stored == wanted or (stored.storage == "text" and not strict)
