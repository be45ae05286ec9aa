"""The check stage: judge a day's clean rows, and record the verdict."""

import re
from collections.abc import Collection, Iterator
from datetime import date
from fnmatch import fnmatchcase
from itertools import islice

from daybreak.checks import verdict
from daybreak.checks.manifest import DayCheck, Finding
from daybreak.checks.samples import Sample
from daybreak.checks.streams import check_streams
from daybreak.config.root import Config
from daybreak.ingest.column_types import ColumnType
from daybreak.ingest.inputs import column_types, resolve_features
from daybreak.ingest.manifest import CleanDay
from daybreak.ingest.names import fold
from daybreak.ingest.rows import read_clean
from daybreak.record import fingerprint
from daybreak.storage.location import Location
from daybreak.storage.manifests import read_manifest, require_manifest

__all__ = ["DayCheck", "Finding", "check_day", "recorded_check"]


def check_day(config: Config, clean: CleanDay, excluded: Collection[date], accepted: Collection[date]) -> DayCheck:
    """Judge a day against the good days checked before it, or return the verdict on record.

    `excluded` days are never in a baseline. `accepted` days count as good though they failed, and the baseline of
    later days starts at the newest of them.
    """
    types = _checked_features(config, clean)
    reset_day = max((day for day in accepted if day < clean.day and day not in excluded), default=date.min)
    data = [clean.manifest.data_id, *((each.counts, each.by_hour) for each in clean.manifest.streams.values())]
    inputs_id = fingerprint(*data, config.check, list(types), list(types.values()), reset_day)
    if (recorded := recorded_check(config, clean.day)) and recorded.inputs_id == inputs_id:
        return recorded
    baseline = list(islice(_good_days(config, clean, excluded, reset_day), config.check.baseline_days))[::-1]
    result = _judge(config, clean, baseline, types, inputs_id)
    _record_location(config, clean.day).write(result.to_bytes())
    return result


def recorded_check(config: Config, day: date) -> DayCheck | None:
    """The day's latest verdict, or None where it has never been checked."""
    return read_manifest(_record_location(config, day), DayCheck)


def _record_location(config: Config, day: date) -> Location:
    return config.work_location / f"checks/{day}.json"


def _checked_features(config: Config, clean: CleanDay) -> dict[str, ColumnType]:
    types = column_types(resolve_features(config, clean.conversion.columns, lenient=True))
    ignored = [fold(pattern) for pattern in config.check.ignore_features]
    return {name: types[name] for name in sorted(types) if not any(fnmatchcase(fold(name), each) for each in ignored)}


def _good_days(config: Config, clean: CleanDay, excluded: Collection[date], reset_day: date) -> Iterator[DayCheck]:
    """Newest first. Records are listed by name, and read only until the caller has enough."""
    if config.source.is_fixed:
        return
    names = (entry.location.name for entry in (config.work_location / "checks").walk())
    days = [date.fromisoformat(name[:10]) for name in names if re.fullmatch(r"\d{4}-\d\d-\d\d\.json", name)]
    for day in sorted((day for day in days if reset_day <= day < clean.day and day not in excluded), reverse=True):
        record = require_manifest(_record_location(config, day), DayCheck)
        if record.source_id != clean.conversion.settings_id:
            return
        if record.totals.rows and (record.passed or day == reset_day):
            yield record


def _judge(
    config: Config, clean: CleanDay, baseline: list[DayCheck], types: dict[str, ColumnType], inputs_id: str
) -> DayCheck:
    manifest, limits = clean.manifest, config.check
    path = (clean.folder / manifest.sample).relative_to(config.work_location) if manifest.sample else None
    sample = _read_sample(config, clean.day, path, types, clean.conversion.absent)
    totals, earlier_totals = verdict.totals_of(clean.day, manifest, sample), [record.totals for record in baseline]
    findings = list(verdict.judge_alone(manifest, str(clean.folder / "rejected"), limits))
    findings += check_streams(config, manifest.streams, sample)
    if why_not := verdict.why_not_compared(totals, earlier_totals, limits, config.source.is_fixed):
        findings.append(Finding(check="baseline", passed=True, reason=f"Not compared with other days: {why_not}."))
    else:
        findings += verdict.compare_totals(totals, earlier_totals, limits)
        if sample and (earlier_samples := _samples_of(config, baseline, types)):
            findings += verdict.compare_samples(sample, earlier_samples, types, limits)
    return DayCheck(
        day=clean.day,
        passed=all(finding.passed for finding in findings),
        findings=findings,
        baseline=[] if why_not else [record.day for record in baseline],
        inputs_id=inputs_id,
        totals=totals,
        source_id=clean.conversion.settings_id,
        sample=path,
        absent=clean.conversion.absent,
    )


def _samples_of(config: Config, baseline: list[DayCheck], types: dict[str, ColumnType]) -> list[Sample]:
    """An old day's clean rows may have been deleted. Its totals still serve."""
    stored = [record for record in baseline if record.sample and (config.work_location / record.sample).exists()]
    return list(filter(None, (_read_sample(config, each.day, each.sample, types, each.absent) for each in stored)))


def _read_sample(
    config: Config, day: date, path: str | None, types: dict[str, ColumnType], absent: list[str]
) -> Sample | None:
    rows = read_clean(config.work_location / path, list(types)) if path else None
    return Sample.of(day, rows, types, absent, config.timezone) if rows else None
