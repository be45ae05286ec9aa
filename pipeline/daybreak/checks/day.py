"""The check stage: judge a day's clean rows against recent good days, and record the verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from fnmatch import fnmatchcase
from math import log
from statistics import median

from daybreak.checks import totals
from daybreak.checks.drift import check_feature
from daybreak.checks.findings import CheckFinding, DayCheck, Totals, check_location, condensed, recorded_check
from daybreak.checks.labels import LabelChecker, LabelDay
from daybreak.checks.noise import burst_rows
from daybreak.checks.patterns import check_hours
from daybreak.checks.samples import DaySample
from daybreak.checks.streams import check_streams
from daybreak.config.checks import CheckConfig
from daybreak.config.logs import LogsConfig
from daybreak.ingest.manifest import CleanDay, DayManifest, LabelCounts
from daybreak.record import fingerprint
from daybreak.rows.clean import read_clean
from daybreak.rows.column_types import ColumnType
from daybreak.rows.inputs import column_types, resolve_features
from daybreak.rows.names import LABEL, fold, label_columns
from daybreak.storage.location import Location

SETTLED_DAYS = 3
"""So many days show what the rate of positives usually is."""


@dataclass(frozen=True)
class Checker:
    """Checks days, and keeps each one's latest verdict in the workdir."""

    limits: CheckConfig
    logs: LogsConfig
    work: Location
    has_champion: bool = False
    """A jump in the rate of positives is looked for once there is a model to protect, or `SETTLED_DAYS` to go by."""
    delay: int = 0
    """Where set, it checks a day's later conversion, and only for what the labels with this delay have added."""
    _samples: dict[tuple[object, ...], DaySample | None] = field(default_factory=dict)

    @property
    def tasks(self) -> tuple[str, ...]:
        """Those whose labels it checks."""
        return tuple(task for task, delay in self.logs.delays.items() if delay == self.delay)

    def check(self, clean: CleanDay, baselines: Sequence[Sequence[CleanDay]]) -> DayCheck:
        """Judge a day, or return the verdict on record. It passes if it is like the days of any one baseline."""
        data = [clean.manifest.data_id, *((each.counts, each.by_hour) for each in clean.manifest.streams.values())]
        others = [[(each.day, each.manifest.data_id) for each in baseline] for baseline in baselines]
        inputs_id = fingerprint(*data, self.limits_id(clean), others, self.has_champion)
        if (recorded := recorded_check(self.work, clean.day, self.delay)) and recorded.inputs_id == inputs_id:
            return recorded
        result = self._verdict(clean, *([each for each in baselines if each] or [[]]))
        result = result.model_copy(update={"inputs_id": inputs_id})
        check_location(self.work, clean.day, self.delay).write(result.to_bytes())
        return result

    def agree(self, one: CleanDay, other: CleanDay) -> bool:
        """Tell whether each of two days would pass with the other as its baseline."""
        return self._judge(one, [other]).passed and self._judge(other, [one]).passed

    def limits_id(self, clean: CleanDay) -> str:
        """Fingerprint the limits, and the features that they are applied to."""
        types = self._checked_features(clean)
        return fingerprint(self.limits, list(types), list(types.values()))

    def _verdict(self, clean: CleanDay, usual: Sequence[CleanDay], *others: Sequence[CleanDay]) -> DayCheck:
        """Days too small to compare with would pass anything, so they yield to a baseline nearer the day's size."""
        verdict = self._judge(clean, usual)
        for other in others:
            if verdict.baseline and verdict.passed:
                break
            second = self._judge(clean, other)
            is_better = second.passed if verdict.baseline else _size_gap(clean, other) < _size_gap(clean, usual)
            verdict = second if second.baseline and is_better else verdict
        return verdict

    def _checked_features(self, clean: CleanDay) -> dict[str, ColumnType]:
        types = column_types(resolve_features(self.logs, clean.conversion.columns, lenient=True))
        ignored = [fold(pattern) for pattern in self.limits.ignore_features]
        return {
            name: types[name] for name in sorted(types) if not any(fnmatchcase(fold(name), each) for each in ignored)
        }

    def _judge(self, clean: CleanDay, baseline: Sequence[CleanDay]) -> DayCheck:
        manifest, limits, types = clean.manifest, self.limits, self._checked_features(clean)
        baseline = [each for each in baseline if each.manifest.rows.kept]
        sample, *samples = (self._sample(each, types) for each in (clean, *baseline))
        totals = totals_of(clean.day, manifest, sample)
        earlier = [totals_of(each.day, each.manifest, found) for each, found in zip(baseline, samples, strict=True)]
        findings = list(judge_alone(manifest, str(clean.folder / "rejected"), limits))
        findings += check_streams(self.logs, limits, manifest.streams, sample)
        if why_not := why_not_compared(totals, earlier, limits, self.logs.source.is_fixed):
            reason = f"Not compared with other days: {why_not}."
            findings.append(CheckFinding(check="baseline", passed=True, reason=reason))
        else:
            findings += [] if self.delay else compare_totals(totals, earlier, limits)
            days = list(zip((clean, *baseline), (totals, *earlier), (sample, *samples), strict=True))
            findings += [found for task in self.tasks for found in self._check_labels(task, days)]
            if not self.delay and sample and (earlier_samples := list(filter(None, samples))):
                findings += compare_samples(sample, earlier_samples, types, limits)
        return DayCheck(
            day=clean.day,
            passed=all(finding.passed for finding in findings),
            findings=findings,
            baseline=[] if why_not else [each.day for each in baseline],
            totals=totals,
        )

    def _check_labels(self, task: str, days: Sequence[tuple[CleanDay, Totals, DaySample | None]]) -> list[CheckFinding]:
        """Check a task's labels on the first of these days against the others."""
        tasks = self.logs.tasks
        column = label_columns(tasks)[task]
        today, *baseline = (_label_day(task, column, *day) for day in days)
        is_main = column == LABEL
        checker = LabelChecker(
            self.limits,
            is_amount=tasks[task].kind == "number",
            is_settled=(is_main and self.has_champion)
            or sum(bool(day.totals.rows) for day in baseline) >= SETTLED_DAYS,
            side_tasks=0 if is_main else len(tasks) - 1,
        )
        return [found.about([task] * self.logs.has_tasks) for found in checker.check(today, baseline)]

    def _sample(self, clean: CleanDay, types: dict[str, ColumnType]) -> DaySample | None:
        if (key := (clean.day, clean.folder, *types)) not in self._samples:
            rows = read_clean(clean.folder / clean.manifest.sample, list(types)) if clean.manifest.sample else None
            absent = clean.conversion.absent
            self._samples[key] = DaySample.of(clean.day, rows, types, absent, self.logs.timezone) if rows else None
        return self._samples[key]


def _label_day(task: str, column: str, clean: CleanDay, totals: Totals, sample: DaySample | None) -> LabelDay:
    """Narrow a day to one task. Its rows may have been converted before the task was added or named."""
    lone = LabelCounts(known=totals.rows, positives=totals.positives) if column == LABEL else LabelCounts()
    counts = clean.manifest.labels.get(task, lone)
    own = totals.model_copy(update={"rows": counts.known, "positives": counts.positives})
    return LabelDay(own, sample and sample.of_label(column), totals.rows)


def _size_gap(clean: CleanDay, baseline: Sequence[CleanDay]) -> float:
    return abs(log((clean.manifest.rows.kept + 1) / (median(each.manifest.rows.kept for each in baseline) + 1)))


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
        (totals.check_duplicates, limits.max_duplicate_increase),
    )
    return [check(today, baseline, limit) for check, limit in checks if limit is not None]


def compare_samples(
    today: DaySample, baseline: Sequence[DaySample], features: Iterable[str], limits: CheckConfig
) -> list[CheckFinding]:
    hours = check_hours(today, baseline, limits.max_silent_share) if limits.max_silent_share is not None else None
    by_feature: list[CheckFinding] = []
    for name in features:
        earlier = [day.columns[name] for day in baseline if name in day.columns]
        by_feature += check_feature(name, today.column(name), earlier, limits)
    return [*filter(None, [hours]), *condensed(by_feature)]
