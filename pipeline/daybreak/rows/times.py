"""Instants from ISO 8601, epoch numbers or a given format. Only the configured zone matters, never the host's."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daybreak.errors import PermanentError
from daybreak.rows.numerals import NUMBER, cast_or_null

INSTANT = pa.timestamp("us", "UTC")
EPOCH, EXCEL = "epoch", "excel"
"""The values of timestamp_format that are not strptime codes."""
_EXCEL_DAYS_TO_1970 = 25_569
_MONTH_AND_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_CLOCK = r"^\d{4}-" + _MONTH_AND_DAY + r"([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?)?"
"""Strict, as each value that matches and then fails to convert is slow to find."""
_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_TIDYING = (
    (r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3"),
    (r"([T ])(\d:)", r"\10\2"),
    (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),
    (r"([Z\d])\[[-+\w/]+\]$", r"\1"),
    (r" ?(UTC|GMT|[Zz])$", "Z"),
    (r" ([+-]\d\d(:?\d\d)?)$", r"\1"),
)
_EPOCH_UNITS = ((1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (np.inf, 1e-3))
"""Below each size, the microseconds in a unit. Seconds reach 1e11 in the year 5138, and milliseconds did in 1973."""
_LATEST_MICROSECONDS = 2.5e17
_DIGIT_DATES = {"%Y%m%d": "", "%Y%m%d%H": r"[0-2]\d", "%Y%m%d%H%M": r"[0-2]\d[0-5]\d", "%Y%m%d%H%M%S": r"\d{6}"}


def parse_times(values: pa.Array, zone: str, time_format: str | None) -> pa.Array:
    """Parse values as instants. One that is not a time gives null."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        if getattr(values.type, "tz", None):
            return values.cast(INSTANT, safe=False)
        return _localised(values.cast(pa.timestamp("us"), safe=False), zone)
    if time_format == EXCEL:
        return _from_day_counts(
            cast_or_null(pc.replace_substring(values.cast(pa.string()), ",", "."), pa.float64(), NUMBER), zone
        )
    if time_format and time_format != EPOCH:
        return _formatted(values.cast(pa.string()), zone, time_format)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return _from_epoch(values.cast(pa.float64(), safe=False))
    times = pc.coalesce(_from_epoch(cast_or_null(values, pa.float64(), NUMBER)), _from_iso(values, zone))
    if times.null_count == values.null_count:
        return times
    for pattern, replacement in _TIDYING:
        values = pc.replace_substring_regex(values, pattern, replacement)
    return pc.coalesce(times, _from_iso(values, zone))


def digit_time_format(text: pa.Array) -> str | None:
    """The format, where all values are digits that read as dates, such as 20260301, and so are hardly epoch times."""
    if pc.all(pc.match_substring_regex(text, r"^[345]\d{4}([.,]\d+)?$")).as_py():
        return EXCEL
    for time_format, clock in _DIGIT_DATES.items():
        if pc.all(pc.match_substring_regex(text, rf"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d{clock}$")).as_py():
            return time_format
    return None


def days_of(times: pa.Array, zone: str) -> pa.Array:
    return pc.local_timestamp(times.cast(pa.timestamp("us", zone))).cast(pa.date32())


def _from_iso(text: pa.Array, zone: str) -> pa.Array:
    local = _localised(cast_or_null(text, pa.timestamp("us"), _CLOCK + "$"), zone)
    return pc.coalesce(local, cast_or_null(text, INSTANT, _CLOCK + _ZONE + "$"))


def _from_epoch(numbers: pa.Array) -> pa.Array:
    values = np.asarray(numbers.fill_null(np.nan))
    scale = np.select([np.abs(values) < size for size, _ in _EPOCH_UNITS], [unit for _, unit in _EPOCH_UNITS], np.nan)
    microseconds = np.round(values * scale)
    valid = (microseconds >= 0) & (microseconds < _LATEST_MICROSECONDS)
    return pa.array(np.where(valid, microseconds, 0).astype(np.int64), INSTANT, mask=~valid)


def _from_day_counts(days: pa.Array, zone: str) -> pa.Array:
    seconds = pc.round(pc.multiply(pc.subtract(days, _EXCEL_DAYS_TO_1970), 86_400))
    return _localised(_from_epoch(pc.if_else(pc.less(seconds, 1e10), seconds, None)).cast(pa.timestamp("us")), zone)


def _formatted(text: pa.Array, zone: str, time_format: str) -> pa.Array:
    import pandas as pd  # Arrow's strptime lacks %f, and takes 30 February for 2 March

    text = pc.if_else(pc.is_in(text, pa.array(["now", "today"])), None, text)  # pandas would read the clock
    has_zone = "%z" in time_format.lower()
    try:
        parsed = pd.to_datetime(text.to_pandas(), format=time_format, errors="coerce", utc=has_zone)
    except ValueError as error:
        raise PermanentError(f"source.timestamp_format: {error}. Use strptime codes, such as %d/%m/%Y %H:%M.") from None
    return parse_times(pa.array(parsed), zone, None)


def _localised(clock_times: pa.Array, zone: str) -> pa.Array:
    """Turn a zone's clock times into instants.

    A time that a clock change repeats is taken as the first; one that it skips, as the moment after.
    """
    return pc.assume_timezone(clock_times, zone, ambiguous="earliest", nonexistent="latest").cast(INSTANT)
