"""How many rows an event stream has at each time, and what that says about a day."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from daybreak.ingest.manifest import EventCounts, StreamDay

HOUR_MICROSECONDS = 3_600_000_000
SLOTS_IN_HOUR = 4
"""Every zone's days start on a quarter of an hour."""
SLOT_MICROSECONDS = HOUR_MICROSECONDS // SLOTS_IN_HOUR
QUIET_GAPS = 10
"""A silence as long as this many usual gaps between rows happens by chance once in 20,000."""
SHORTEST_SILENCE = timedelta(minutes=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


class Slot(NamedTuple):
    rows: int
    events: int
    """The rows that pass the stream's filter."""
    orphans: int
    latest: int


@dataclass(frozen=True)
class StreamCounts:
    slots: dict[int, Slot]
    """By quarters of an hour since 1970."""
    read: int
    rejected: int
    example: str | None
    """The first rejected row."""
    has_orphans: bool
    """Whether they were counted."""

    @property
    def latest(self) -> int | None:
        return max((slot.latest for slot in self.slots.values()), default=None)

    def of_day(self, start: datetime, end: datetime, within: timedelta, matched: int) -> StreamDay:
        first, last, closing = (microseconds(moment) // SLOT_MICROSECONDS for moment in (start, end, end + within))
        own = self._between(first, last)
        hours = range(first - 24 * SLOTS_IN_HOUR, closing - SLOTS_IN_HOUR + 1, SLOTS_IN_HOUR)
        by_hour = [sum(slot.events for slot in self._between(hour, hour + SLOTS_IN_HOUR)) for hour in hours]
        begun = next((hour for hour, count in enumerate(by_hour[:24]) if count), 24)
        counts = EventCounts(
            events=sum(slot.events for slot in own),
            orphans=sum(slot.orphans for slot in own) if self.has_orphans else None,
            matched=matched,
            read=self.read,
            rejected=self.rejected,
        )
        return StreamDay(
            counts=counts,
            rejected_example=self.example,
            hours_before=by_hour[begun:24],
            by_hour=by_hour[24:],
            latest=None if self.latest is None else _EPOCH + timedelta(microseconds=self.latest),
            usual_silence=self._usual_silence(microseconds(start)),
        )

    def _between(self, first: int, end: int) -> list[Slot]:
        return [self.slots[number] for number in range(first, end) if number in self.slots]

    def _usual_silence(self, start: int) -> timedelta:
        """Estimate the usual gap between events.

        It goes by the slower of two rates: since the day's start, and in the last hour, which may be night.
        """
        if self.latest is None or self.latest < start:
            return timedelta(0)
        end = max(self.slots) + 1
        overall = (self.latest - start) / sum(slot.rows for slot in self._between(start // SLOT_MICROSECONDS, end))
        recent = HOUR_MICROSECONDS / sum(slot.rows for slot in self._between(end - SLOTS_IN_HOUR, end))
        return max(SHORTEST_SILENCE, timedelta(microseconds=QUIET_GAPS * max(overall, recent)))
