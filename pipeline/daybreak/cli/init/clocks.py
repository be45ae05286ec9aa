"""Find the columns that hold times, and the one that says when a row happened."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from statistics import median

import pyarrow as pa

from daybreak.cli.init.sample import MOST, SampledColumn
from daybreak.rows.times import EXCEL, days_of, digit_time_format

_TIME_WORDS = {"ts", "timestamp", "time", "datetime", "date", "at", "epoch", "dt", "day", "hour", "when"}
_OF_THE_EVENT = {"ts", "timestamp", "event", "impression", "request", "log", "logged"}
_OF_SOMETHING_ELSE = {"birth", "dob", "signup", "registered", "registration", "release", "joined", "last", "first"}
_FEWEST_ROWS_A_DAY = 200
_EPOCH_YEARS = range(1995, 2040)
_DATES = [f"%d{mark}%m{mark}{year}" for year in ("%Y", "%y") for mark in "/.-"]
_DATES += [f"%m{mark}%d{mark}{year}" for year in ("%Y", "%y") for mark in "/-"] + ["%d-%b-%Y", "%d %b %Y"]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_FORMATS = [day + clock for day in _DATES for clock in _CLOCKS] + ["%d/%b/%Y:%H:%M:%S %z"]


@dataclass(frozen=True)
class Clock:
    column: SampledColumn
    times: pa.Array
    formats: tuple[str, ...] = ()
    """Those that fit, where it needs one. With several, the rows do not tell day from month."""

    @cached_property
    def rows_by_day(self) -> Counter[date]:
        return Counter(days_of(self.times.drop_null(), "UTC").to_pylist())

    @property
    def is_sparse(self) -> bool:
        """Tell whether its days are too small for a holdout each."""
        return len(self.rows_by_day) > 2 and median(self.rows_by_day.values()) < _FEWEST_ROWS_A_DAY

    @property
    def last_full_day(self) -> date:
        """Find the last whole day, as a file's last one is often cut short."""
        counts = self.rows_by_day
        usual = median(counts.values())
        return max(day for day, rows in counts.items() if rows >= usual / 2)


def find_clock(column: SampledColumn, has_names: bool) -> Clock | None:
    if column.is_list or not len(column.present):
        return None
    if column.numbers is not None:
        return _from_digits(column) if column.is_called(_TIME_WORDS) or not has_names else None
    if (times := column.fitting("timestamp")) is not None:
        return Clock(column, times)
    return _formatted(column, _FORMATS) if column.share(r"^\d\d?[-/. ]\w{1,3}[-/. ]\d\d") >= MOST else None


def event_clock(clocks: Sequence[Clock], is_whole: bool) -> Clock | None:
    """Pick the column of the events' times.

    Rows without a time are rejected, so it must be on nearly all of them. `is_whole`: no other rows exist.
    """
    usable = [
        clock
        for clock in clocks
        if len(clock.formats) < 2
        and clock.times.null_count <= (1 - MOST) * len(clock.times)
        and not (is_whole and clock.is_sparse)
        and not clock.column.is_called(_OF_SOMETHING_ELSE)
    ]
    return max(usable, key=lambda clock: (clock.column.is_called(_OF_THE_EVENT), clock.column.distinct), default=None)


def _from_digits(column: SampledColumn) -> Clock | None:
    time_format = digit_time_format(column.present)
    if time_format and (time_format != EXCEL or column.is_called({"date", "datetime", "timestamp", "ts"})):
        return _formatted(column, [time_format])
    if column.share(r"^\d{8}$") == 1 and column.is_called({"hour"}):
        return _formatted(column, ["%y%m%d%H"])
    if (times := column.fitting("timestamp")) is None:
        return None
    clock = Clock(column, times)
    days = clock.rows_by_day
    recent = sum(rows for day, rows in days.items() if day.year in _EPOCH_YEARS)
    is_spread_like_ids = not column.is_called(_TIME_WORDS) and (max(days) - min(days)).days > 3650
    return clock if recent >= MOST * days.total() and not is_spread_like_ids else None


def _formatted(column: SampledColumn, formats: Sequence[str]) -> Clock | None:
    def read(values: pa.Array, time_format: str) -> SampledColumn:
        return replace(column, raw=values, spelling=replace(column.spelling, time_format=time_format))

    likely = [form for form in formats if not read(column.present[:20], form).read_as("timestamp").bad.all()]
    fits = {form: times for form in likely if (times := read(column.raw, form).fitting("timestamp")) is not None}
    fewest_gaps = min((times.null_count for times in fits.values()), default=0)
    best = tuple(form for form, times in fits.items() if times.null_count == fewest_gaps)
    return Clock(column, fits[best[0]], best) if best else None
