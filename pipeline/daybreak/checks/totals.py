"""Checks of a day's counts."""

from collections.abc import Sequence
from datetime import date
from math import exp, log, sqrt
from statistics import median, variance

import numpy as np

from daybreak.checks.findings import CheckFinding, Totals, finding, is_weekend
from daybreak.checks.noise import NEVER_NONE, Z, share_bounds
from daybreak.ingest.manifest import DayManifest, RowCounts
from daybreak.ingest.summary import SAMPLE_ROWS

UNKNOWN_WEEKEND = 0.5
"""Until the baseline has both kinds of day, a weekend day is taken to have between this and all of a weekday's rows."""
SPREADS = 3
"""Standard deviations of the baseline's own volumes within which a day is ordinary."""


def check_rejected(manifest: DayManifest, kept_in: str, limit: float) -> CheckFinding:
    """Check the share of unreadable rows.

    An unreadable row is not exploded, so it is also set against the rows as they stood in the files.
    """
    counts = (manifest.rows.rejected, manifest.rows.read), (manifest.shaping.unreadable, manifest.shaping.logged)
    share, rejected, read = max((rejected / max(read, 1), rejected, read) for rejected, read in counts)
    facts = f"{rejected:,} of {read:,} rows ({share:.1%}) could not be read"
    result = finding("rejected", share <= limit, facts, "max_rejected_share", limit)
    if result.passed:
        return result
    examples = "".join(f"\n  {example}" for example in manifest.rejected_examples)
    return result.model_copy(update={"reason": f"{result.reason} They are kept in {kept_in}.\nThe first:{examples}"})


def check_kept(rows: RowCounts) -> CheckFinding:
    facts = f"{rows.kept:,} of {rows.read:,} rows were kept: {rows.rejected:,} rejected, {rows.filtered:,} filtered."
    remedy = "" if rows.kept else " There is nothing to train on; look at the logs and at source.filter."
    return CheckFinding(check="kept", passed=rows.kept > 0, reason=facts + remedy)


def check_too_few(today: Totals, baseline: Sequence[Totals], limit: float) -> CheckFinding:
    usual, spread, is_alike = _usual_volume(today.day, baseline)
    last_week = [day.rows for day in baseline if day.day.weekday() == today.day.weekday()]
    lowest = min([usual, *last_week]) * (UNKNOWN_WEEKEND if is_weekend(today.day) and not is_alike else 1)
    passed = today.rows >= lowest * min(limit, 1 / spread)
    return finding("min_volume", passed, _volume_facts(today, usual), "min_volume_ratio", limit)


def check_too_many(today: Totals, baseline: Sequence[Totals], limit: float) -> CheckFinding:
    usual, spread, is_alike = _usual_volume(today.day, baseline)
    highest = usual / (1 if is_weekend(today.day) or is_alike else UNKNOWN_WEEKEND)
    passed = today.rows <= highest * max(limit, spread)
    return finding("max_volume", passed, _volume_facts(today, usual), "max_volume_ratio", limit)


def check_positive_rate(today: Totals, baseline: Sequence[Totals], limit: float) -> CheckFinding:
    """Compare the odds of a positive label with the usual ones.

    Odds, unlike rates, treat the two classes alike: 90% to 99% is as large a change as 10% to 1%.
    """
    rows = sum(day.rows for day in baseline)
    rate, usual = today.rate, sum(day.positives for day in baseline) / rows
    low, high = share_bounds(rate, today.rows)
    usual_low, usual_high = share_bounds(usual, rows)
    rose = low * (1 - usual_high) > limit * usual_high * (1 - low)
    fell = usual_low * (1 - high) > limit * high * (1 - usual_low)
    is_stuck = rate in (0, 1) and today.rows * (usual_low if rate == 0 else 1 - usual_high) > NEVER_NONE
    # A baseline with one class is itself at fault, and would fail every sound day after it.
    passed = not (rose or fell or is_stuck) or usual in (0, 1)
    facts = f"{rate:.2%} of {today.rows:,} rows are positive, against {usual:.2%} on earlier days"
    return finding("positive_rate", passed, facts, "max_positive_rate_ratio", limit)


def check_duplicates(today: Totals, baseline: Sequence[Totals], limit: float) -> CheckFinding:
    usual = median(_chance_repeats(day, today.rows) for day in baseline)
    noise = Z * sqrt(2 * usual * (1 - usual) / min(today.rows, SAMPLE_ROWS))
    if today.rows > SAMPLE_ROWS:  # the share is then itself an estimate
        noise += Z * sqrt((1 - usual) / SAMPLE_ROWS)
    facts = f"{today.duplicate_share:.0%} of {today.rows:,} rows repeat another row, where {usual:.0%} is usual"
    passed = today.duplicate_share <= usual + limit + noise
    return finding("duplicates", passed, facts, "max_duplicate_increase", limit)


def _usual_volume(day: date, baseline: Sequence[Totals]) -> tuple[float, float, bool]:
    """Find a usual day's rows, the factor by which days differ anyway, and whether any was of this day's kind."""
    alike = [other.rows for other in baseline if is_weekend(other.day) == is_weekend(day)]
    usual = median(alike or [other.rows for other in baseline])
    return usual, exp(max(SPREADS * _unevenness(baseline), Z / sqrt(usual))), bool(alike)


def _unevenness(baseline: Sequence[Totals]) -> float:
    """Measure the standard deviation of log volume among days of a kind; 0 where there are too few to tell."""
    kinds = [[log(day.rows) for day in baseline if is_weekend(day.day) == kind] for kind in (False, True)]
    squares = sum(variance(kind) * (len(kind) - 1) for kind in kinds if len(kind) > 1)
    freedom = sum(len(kind) - 1 for kind in kinds if kind)
    return sqrt(squares / freedom) if freedom > 1 else 0.0


def _volume_facts(today: Totals, usual: float) -> str:
    return f"The day has {today.rows:,} rows, {today.rows / usual:.0%} of the usual {usual:,.0f}"


def _chance_repeats(day: Totals, rows: int) -> float:
    """Estimate the share of repeats that this day would have had with more rows.

    A log with few distinct rows repeats them by chance, and more so on a busy day: with d draws for each possible
    row, the share is 1 - (1 - exp(-d)) / d.
    """
    if rows <= day.rows:
        return day.duplicate_share
    draws = np.geomspace(1e-6, 1e6, 500)
    shares = 1 + np.expm1(-draws) / draws
    return float(np.interp(np.interp(day.duplicate_share, shares, draws) * rows / day.rows, draws, shares))
