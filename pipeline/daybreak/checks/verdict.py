"""Which checks a day gets. Nothing here reads or writes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from statistics import median

from daybreak.checks import totals
from daybreak.checks.features import check_feature
from daybreak.checks.manifest import Finding, Totals
from daybreak.checks.noise import burst_rows
from daybreak.checks.patterns import check_hours, check_label_direction
from daybreak.checks.samples import Sample
from daybreak.config.judging import CheckConfig
from daybreak.ingest.manifest import DayManifest


def judge_alone(manifest: DayManifest, rejected_folder: str, limits: CheckConfig) -> Iterator[Finding]:
    if limits.max_rejected_share is not None:
        yield totals.check_rejected(manifest, rejected_folder, limits.max_rejected_share)
    yield totals.check_kept(manifest.rows)


def totals_of(day: date, manifest: DayManifest, sample: Sample | None) -> Totals:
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


def compare_totals(today: Totals, baseline: Sequence[Totals], limits: CheckConfig) -> list[Finding]:
    checks = (
        (totals.check_too_few, limits.min_volume_ratio),
        (totals.check_too_many, limits.max_volume_ratio),
        (totals.check_positive_rate, limits.max_positive_rate_ratio),
        (totals.check_duplicates, limits.max_duplicate_increase),
    )
    return [check(today, baseline, limit) for check, limit in checks if limit is not None]


def compare_samples(
    today: Sample, baseline: Sequence[Sample], features: Iterable[str], limits: CheckConfig
) -> list[Finding]:
    checks = ((check_hours, limits.max_silent_share), (check_label_direction, limits.max_label_reversal))
    overall = [check(today, baseline, limit) for check, limit in checks if limit is not None]
    by_feature: list[Finding] = []
    for name in features:
        earlier = [day.columns[name] for day in baseline if name in day.columns]
        by_feature += check_feature(name, today.column(name), earlier, limits)
    return [*filter(None, overall), *_condensed(by_feature)]


def _condensed(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Every failure, and one line for each check's passes: there may be hundreds of features."""
    yield from (finding for finding in findings if not finding.passed)
    compared = Counter(finding.check for finding in findings)
    for check, passes in Counter(finding.check for finding in findings if finding.passed).items():
        yield Finding(check=check, passed=True, reason=f"{passes} of {compared[check]} features are within the limit.")
