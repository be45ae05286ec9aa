"""Checks of the event streams that a day's labels came from."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from daybreak.checks.findings import CheckFinding, finding
from daybreak.checks.noise import NEVER_NONE
from daybreak.checks.samples import DaySample
from daybreak.config.checks import CheckConfig
from daybreak.config.logs import LogsConfig, day_span
from daybreak.ingest.manifest import StreamDay

PROMPT_WINDOW = timedelta(hours=2)
"""Events with a window up to this long keep their impressions' hours. Later ones may keep hours of their own."""
FEWEST_MISSED = 2 * NEVER_NONE
"""Doubled, as events come in bursts and the rate that is expected is itself an estimate."""


def check_streams(
    config: LogsConfig, limits: CheckConfig, streams: dict[str, StreamDay], sample: DaySample | None
) -> Iterator[CheckFinding]:
    """Check each event stream against the day's own impressions, which needs no earlier day."""
    zone = ZoneInfo(config.timezone)
    for stream in config.source.events:
        found = streams.get(stream.name)
        tasks = [task for task in config.tasks if config.has_tasks and stream.name in config.streams_of(task)]
        if found and limits.max_rejected_share is not None:
            yield _check_rejected(stream.name, found, limits.max_rejected_share).about(tasks)
        if found and sample and limits.max_stalled_share is not None:
            start = day_span(sample.day, config.timezone)[0]
            hours = [(start + timedelta(hours=number)).astimezone(zone) for number in range(len(found.by_hour) + 1)]
            traffic = sample.rows_by_hour[[hour.hour for hour in hours[:-1]]] / len(sample.labels)
            expected = _expected(found, traffic, stream.within > PROMPT_WINDOW)
            yield _check_stalls(stream.name, found, expected, hours, limits.max_stalled_share).about(tasks)


def _check_rejected(name: str, found: StreamDay, limit: float) -> CheckFinding:
    share = found.counts.rejected / max(found.counts.read, 1)
    facts = f"{found.counts.rejected:,} of {found.counts.read:,} rows of {name} ({share:.1%}) could not be read"
    example = f", such as {found.rejected_example}" if share > limit else ""
    return finding("rejected_events", share <= limit, facts + example, "max_rejected_share", limit)


def _expected(found: StreamDay, traffic: NDArray[np.float64], keeps_own_hours: bool) -> NDArray[np.float64]:
    """Count each hour's events, had they followed the impressions at the rate of the hours that have some."""
    counts = np.array(found.by_hour)
    heard = traffic[counts > 0].sum()
    expected = traffic * (counts.sum() / heard if heard else 0.0)
    if keeps_own_hours:
        every_hour = [*found.hours_before, *found.by_hour]
        for hour in np.flatnonzero(counts == 0):
            if len(same_hours := every_hour[(hour + len(found.hours_before)) % 24 :: 24]) > 1:
                expected[hour] = min(expected[hour], max(same_hours))
    return np.asarray(expected)


def _check_stalls(
    name: str, found: StreamDay, expected: NDArray[np.float64], hours: list[datetime], limit: float
) -> CheckFinding:
    runs = (list(run) for heard, run in groupby(range(len(expected)), lambda at: found.by_hour[at] > 0) if not heard)
    stalls = [run for run in runs if expected[run].sum() > FEWEST_MISSED]
    missed = sum(float(expected[run].sum()) for run in stalls)
    share = missed / max(missed + sum(found.by_hour), 1)
    spans = " and ".join(
        f"from {hours[run[0]]:%Y-%m-%d %H:%M} to {hours[run[-1] + 1]:%Y-%m-%d %H:%M}" for run in stalls
    )
    facts = f"{name} has no events {spans}, which should hold about {share:.0%} of them" if stalls else ""
    return finding("stalled", share <= limit, facts or f"{name} did not stall", "max_stalled_share", limit)
