"""The check stage: judge a day's clean rows against recent good days, and record the verdict."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from itertools import islice
from statistics import median

from daybreak.checks import totals
from daybreak.checks.drift import check_feature
from daybreak.checks.findings import CheckFinding, DayCheck, Totals
from daybreak.checks.noise import burst_rows
from daybreak.checks.patterns import check_hours, check_label_direction
from daybreak.checks.samples import DaySample
from daybreak.checks.streams import check_streams
from daybreak.config.checks import CheckConfig
from daybreak.config.logs import LogsConfig
from daybreak.ingest.manifest import CleanDay, DayManifest
from daybreak.record import fingerprint
from daybreak.rows.clean import read_clean
from daybreak.rows.column_types import ColumnType
from daybreak.rows.inputs import column_types, resolve_features
from daybreak.rows.names import fold
from daybreak.storage.location import Location
from daybreak.storage.manifests import read_if_whole, require_manifest


@dataclass(frozen=True)
class Checker:
    """Checks days, and keeps each one's latest verdict in the workdir."""

    limits: CheckConfig
    logs: LogsConfig
    work: Location

    def check(self, clean: CleanDay, excluded: Collection[date], accepted: Collection[date]) -> DayCheck:
        """Judge a day against the good days checked before it, or return the verdict on record.

        `excluded` days are never in a baseline. `accepted` days count as good though they failed, and the baseline of
        later days starts at the newest of them.
        """
        types = self._checked_features(clean)
        reset_day = max((day for day in accepted if day < clean.day and day not in excluded), default=date.min)
        data = [clean.manifest.data_id, *((each.counts, each.by_hour) for each in clean.manifest.streams.values())]
        inputs_id = fingerprint(*data, self.limits, list(types), list(types.values()), reset_day)
        if (recorded := recorded_check(self.work, clean.day)) and recorded.inputs_id == inputs_id:
            return recorded
        baseline = list(islice(self._good_days(clean, excluded, reset_day), self.limits.baseline_days))[::-1]
        result = self._judge(clean, baseline, types, inputs_id)
        _record_location(self.work, clean.day).write(result.to_bytes())
        return result

    def _checked_features(self, clean: CleanDay) -> dict[str, ColumnType]:
        types = column_types(resolve_features(self.logs, clean.conversion.columns, lenient=True))
        ignored = [fold(pattern) for pattern in self.limits.ignore_features]
        return {
            name: types[name] for name in sorted(types) if not any(fnmatchcase(fold(name), each) for each in ignored)
        }

    def _good_days(self, clean: CleanDay, excluded: Collection[date], reset_day: date) -> Iterator[DayCheck]:
        """Yield earlier days' records, newest first. They are read only until the caller has enough."""
        if self.logs.source.is_fixed:
            return
        names = (entry.location.name for entry in (self.work / "checks").walk())
        days = [date.fromisoformat(name[:10]) for name in names if re.fullmatch(r"\d{4}-\d\d-\d\d\.json", name)]
        for day in sorted((day for day in days if reset_day <= day < clean.day and day not in excluded), reverse=True):
            record = require_manifest(_record_location(self.work, day), DayCheck)
            if record.source_id not in (clean.conversion.settings_id, clean.conversion.canonical_id):
                return
            if record.totals.rows and (record.passed or day == reset_day):
                yield record

    def _judge(
        self, clean: CleanDay, baseline: list[DayCheck], types: dict[str, ColumnType], inputs_id: str
    ) -> DayCheck:
        manifest, limits = clean.manifest, self.limits
        path = (clean.folder / manifest.sample).relative_to(self.work) if manifest.sample else None
        sample = self._read_sample(clean.day, path, types, clean.conversion.absent)
        totals, earlier_totals = totals_of(clean.day, manifest, sample), [record.totals for record in baseline]
        findings = list(judge_alone(manifest, str(clean.folder / "rejected"), limits))
        findings += check_streams(self.logs, limits, manifest.streams, sample)
        if why_not := why_not_compared(totals, earlier_totals, limits, self.logs.source.is_fixed):
            reason = f"Not compared with other days: {why_not}."
            findings.append(CheckFinding(check="baseline", passed=True, reason=reason))
        else:
            findings += compare_totals(totals, earlier_totals, limits)
            if sample and (earlier_samples := self._samples_of(baseline, types)):
                findings += compare_samples(sample, earlier_samples, types, limits)
        return DayCheck(
            day=clean.day,
            passed=all(finding.passed for finding in findings),
            findings=findings,
            baseline=[] if why_not else [record.day for record in baseline],
            inputs_id=inputs_id,
            totals=totals,
            source_id=clean.conversion.canonical_id or clean.conversion.settings_id,
            sample=path,
            absent=clean.conversion.absent,
        )

    def _samples_of(self, baseline: list[DayCheck], types: dict[str, ColumnType]) -> list[DaySample]:
        """Read the baseline's samples. An old day's clean rows may have been deleted; its totals still serve."""
        stored = [record for record in baseline if record.sample and (self.work / record.sample).exists()]
        return list(filter(None, (self._read_sample(each.day, each.sample, types, each.absent) for each in stored)))

    def _read_sample(
        self, day: date, path: str | None, types: dict[str, ColumnType], absent: list[str]
    ) -> DaySample | None:
        rows = read_clean(self.work / path, list(types)) if path else None
        return DaySample.of(day, rows, types, absent, self.logs.timezone) if rows else None


def recorded_check(work: Location, day: date) -> DayCheck | None:
    """Read the day's latest verdict, or None where it has never been checked."""
    return read_if_whole(_record_location(work, day), DayCheck)


def _record_location(work: Location, day: date) -> Location:
    return work / f"checks/{day}.json"


def judge_alone(manifest: DayManifest, rejected_folder: str, limits: CheckConfig) -> Iterator[CheckFinding]:
    if limits.max_rejected_share is not None:
        yield totals.check_rejected(manifest, rejected_folder, limits.max_rejected_share)
    yield totals.check_kept(manifest.rows)


def totals_of(day: date, manifest: DayManifest, sample: DaySample | None) -> Totals:
    return Totals(
        day=day,
        rows=manifest.rows.kept,
        positives=manifest.positives,
        duplicate_share=manifest.duplicate_share,
        burst_rows=burst_rows(sample.rows_by_hour) if sample else 1.0,
    )


def why_not_compared(today: Totals, baseline: Sequence[Totals], limits: CheckConfig, is_fixed: bool) -> str | None:
    if is_fixed:
        return "the data set is fixed"
    if not today.rows:
        return "the day has no rows"
    if not baseline:
        return "there is no earlier good day"
    if (usual := median(day.rows / day.burst_rows for day in baseline)) < limits.min_rows:
        unit = "bursts of rows" if any(day.burst_rows > 1 for day in baseline) else "rows"
        return f"a usual day has {usual:,.0f} {unit}, and check.min_rows is {limits.min_rows:,}"
    return None


def compare_totals(today: Totals, baseline: Sequence[Totals], limits: CheckConfig) -> list[CheckFinding]:
    checks = (
        (totals.check_too_few, limits.min_volume_ratio),
        (totals.check_too_many, limits.max_volume_ratio),
        (totals.check_positive_rate, limits.max_positive_rate_ratio),
        (totals.check_duplicates, limits.max_duplicate_increase),
    )
    return [check(today, baseline, limit) for check, limit in checks if limit is not None]


def compare_samples(
    today: DaySample, baseline: Sequence[DaySample], features: Iterable[str], limits: CheckConfig
) -> list[CheckFinding]:
    checks = ((check_hours, limits.max_silent_share), (check_label_direction, limits.max_label_reversal))
    overall = [check(today, baseline, limit) for check, limit in checks if limit is not None]
    by_feature: list[CheckFinding] = []
    for name in features:
        earlier = [day.columns[name] for day in baseline if name in day.columns]
        by_feature += check_feature(name, today.column(name), earlier, limits)
    return [*filter(None, overall), *_condensed(by_feature)]


def _condensed(findings: Sequence[CheckFinding]) -> Iterator[CheckFinding]:
    """Every failure, and one line for each check's passes: there may be hundreds of features."""
    yield from (finding for finding in findings if not finding.passed)
    compared = Counter(finding.check for finding in findings)
    for check, passes in Counter(finding.check for finding in findings if finding.passed).items():
        yield CheckFinding(
            check=check, passed=True, reason=f"{passes} of {compared[check]} features are within the limit."
        )
