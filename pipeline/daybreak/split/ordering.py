"""How a config deals rows into days and orders them there, and a lineage restated for another config's way.

A lineage names rows by day and cutoff, so it is true only under the ordering that it was written in.
"""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Literal, Self

from daybreak.config.source import SourceConfig
from daybreak.record import Record, fingerprint
from daybreak.rows.meaning import Meaning
from daybreak.split.lineage import Learnt, sources_by_day
from daybreak.split.row_ranges import FIXED, Cutoff, RowRange

LARGEST_SHIFT = timedelta(days=2)
"""How far another time zone, or days by folder instead of by time, can move a row."""


class Ordering(Record):
    days_by: Literal["path", "time", "nothing"]
    timestamp: str | None
    """A fingerprint of where a row's time comes from."""
    timezone: str
    parsing: str
    """A fingerprint of the reader's keys that decide a row's hash."""

    @classmethod
    def of(cls, source: SourceConfig, timezone: str, meaning: Meaning) -> Self:
        time = meaning.definition(source.timestamp)
        return cls(
            days_by="path" if source.is_daily else "nothing" if source.is_fixed else "time",
            timestamp=fingerprint(time, source.timestamp_format) if time else None,
            timezone=timezone,
            parsing=fingerprint(source.columns, source.separator, source.quote, source.encoding),
        )

    def has_same_days(self, other: "Ordering") -> bool:
        by_time = (self.timestamp, self.timezone) == (other.timestamp, other.timezone)
        return self.days_by == other.days_by and (self.days_by != "time" or by_time)


def restated(
    lineage: Sequence[Learnt], before: Ordering, now: Ordering, row_ranges: Sequence[RowRange], trained_on: date
) -> list[Learnt]:
    """Say what a model has learnt of these rows in today's ordering. Where that cannot be told, it has learnt them.

    `trained_on` is the date on which it was made, before which all its rows happened.
    """

    def cutoff(entry: Learnt) -> Cutoff | None:
        """Keep an order of hashes, which no time affects. The day under any other cutoff counts as learnt whole."""
        is_by_hash = entry.before and (before.timestamp is None or entry.before.time is None)
        is_known = is_by_hash and before.parsing == now.parsing
        return entry.before.model_copy(update={"time": None}) if entry.before and is_known else None

    if before == now:
        return list(lineage)
    if before.has_same_days(now):
        return [entry.model_copy(update={"before": cutoff(entry)}) for entry in lineage]
    if now.days_by == "nothing":
        return [Learnt(day=FIXED, sources=entry.sources, before=cutoff(entry)) for entry in lineage]
    present = {day: tuple(sorted(sources)) for day, sources in sources_by_day(row_ranges).items()}
    if before.days_by == "nothing":
        return [Learnt(day=day, sources=present[day], before=cutoff(entry)) for day in present for entry in lineage]
    last = max((entry.day for entry in lineage), default=date.min)
    if now.days_by == "time" and before.timestamp not in (None, now.timestamp):
        last = max(last, trained_on)
    return [Learnt(day=day, sources=sources) for day, sources in present.items() if day - LARGEST_SHIFT <= last]
