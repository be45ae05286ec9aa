"""The arithmetic of a history. Nothing here reads or writes.

Rows become *entries*, each with the day and time from which it is known. A row's value is made from the stretch of its
key's entries that were known by then. So one table of entries serves every day of a window, and no row sees its future.
"""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daybreak.config.history import HistoryFeature
from daybreak.config.logs import LogsConfig
from daybreak.features.transforms import LARGEST
from daybreak.hashing import hash_text, mix, positions_in_row
from daybreak.record import Record, fingerprint
from daybreak.rows.clean import column_as
from daybreak.rows.column_types import ColumnType
from daybreak.rows.ids import without_zero_fractions
from daybreak.rows.lists import from_lengths
from daybreak.rows.meaning import Meaning
from daybreak.rows.metadata import TIME, to_mask, with_column
from daybreak.rows.names import resolve
from daybreak.rows.times import days_of

SMOOTHING_ROWS = 5
"""A key's mean counts so many rows at the mean of all keys."""
TEXT, NUMBER, FLAG = ColumnType(storage="text"), ColumnType(storage="number"), ColumnType(storage="boolean")
_EPOCH, _MICROSECOND = date(1970, 1, 1).toordinal(), timedelta(microseconds=1)

Integers = NDArray[np.int64]
Totals = Mapping[int, tuple[float, float]]
"""The sum and the count over all keys, by the ordinal of the day on which they became known."""


class HistoryDefinition(Record):
    """A history feature, with all else in a config that decides its values."""

    feature: HistoryFeature
    wait: timedelta
    """For how long after a row the event streams that it reads may still change it."""
    timezone: str
    columns_id: str
    """A fingerprint of how its columns are derived, and of which rows the logs have."""

    @classmethod
    def of(cls, feature: HistoryFeature, logs: LogsConfig) -> Self:
        meaning, source = Meaning.of(logs, {}), logs.source
        read = [*feature.columns, *filter(None, (source.filter, source.timestamp))]
        behind = [name for sql in read for name in meaning.columns_behind(sql)]
        return cls(
            feature=feature,
            wait=max((each.within for each in source.events if resolve(each.name, behind)), default=timedelta(0)),
            timezone=logs.timezone,
            columns_id=fingerprint([meaning.definition(sql) for sql in read], source.is_daily),
        )


def keys_of_rows(feature: HistoryFeature, rows: pa.Table) -> Integers:
    """Hash each row's `by` columns to 63 bits. 7.0 is 7, as in a join. `daybreak.export.history` does the same."""
    hashes = (hash_text(without_zero_fractions(column_as(rows, name, TEXT))) for name in feature.by)
    return (reduce(lambda key, more: mix(key) + more, hashes) >> np.uint64(1)).astype(np.int64)


def entries_of(definition: HistoryDefinition, rows: pa.Table, day: date) -> pa.Table:
    """Turn a day's clean rows into entries. A row that lacks a key or a value makes none."""
    feature, times = definition.feature, np.asarray(rows[TIME], np.int64) + definition.wait // _MICROSECOND
    logged = known = np.full(len(rows), day.toordinal())
    if definition.wait:
        known = np.maximum(logged, _EPOCH + np.asarray(days_of(pa.array(times), definition.timezone).cast(pa.int32())))
    ids = [column_as(rows, name, TEXT) for name in (*feature.by, *filter(None, [feature.of]))]
    wanted = [to_mask(pc.not_equal(each, "")) for each in ids]
    wanted += [to_mask(column_as(rows, feature.where, FLAG))] if feature.where else []
    values = {"item": ids[-1]} if feature.of else {"sum": np.zeros(len(rows)), "count": np.ones(len(rows))}
    if feature.mean:
        values["sum"] = np.asarray(column_as(rows, feature.mean, NUMBER).fill_null(np.nan)).clip(-LARGEST, LARGEST)
        wanted.append(~np.isnan(values["sum"]))
    entries = pa.table({"key": keys_of_rows(feature, rows), "known": known, "time": times, "day": logged} | values)
    return entries.filter(np.logical_and.reduce(wanted))


def reduced(feature: HistoryFeature, entries: pa.Table, first_day: date) -> pa.Table:
    """Sort entries, and keep the least from which any row from `first_day` on gets its value.

    The days from then on stay apart, so that each can still be replaced or left out.
    """
    entries = entries.filter(np.asarray(entries["known"]) >= first_day.toordinal() - feature.reach_days)
    if not feature.of:
        is_timed = (np.asarray(entries["known"]) >= first_day.toordinal()) & bool(feature.lag)
        entries = with_column(entries, "time", pa.array(np.asarray(entries["time"]) * is_timed))
    order = ("key", "known", "time", *(("item", "day") if feature.of else ("day", "sum")))
    entries = entries.sort_by([(name, "ascending") for name in order]).combine_chunks()
    key, known, time, day = (np.asarray(entries[name]) for name in ("key", "known", "time", "day"))
    if feature.of:
        is_open = known >= first_day.toordinal()
        lengths = np.diff(run_starts(key, known * is_open, day * is_open), append=len(key))
        newer = np.repeat(lengths, lengths) - 1 - positions_in_row(lengths)
        return entries.filter((newer < feature.length) | (is_open & bool(feature.lag)))
    starts = run_starts(key, known, time, day)
    sums = {name: np.add.reduceat(np.asarray(entries[name]), starts) for name in ("sum", "count")}
    return pa.table({"key": key[starts], "known": known[starts], "time": time[starts], "day": day[starts]} | sums)


def totals_of(entries: pa.Table) -> Totals:
    days, places = np.unique(np.asarray(entries["known"]), return_inverse=True)
    sums, counts = (np.bincount(places, np.asarray(entries[name])).tolist() for name in ("sum", "count"))
    return dict(zip(days.tolist(), zip(sums, counts, strict=True), strict=True))


def values_at(
    feature: HistoryFeature, entries: pa.Table, totals: Totals, day: date, keys: Integers, times: Integers | None = None
) -> pa.Array:
    """Give the values of rows of one day, from reduced entries. Only a feature with a lag needs the rows' times."""
    held, known, today = np.asarray(entries["key"]), np.asarray(entries["known"]), day.toordinal()
    first, last = np.searchsorted(held, keys), np.searchsorted(held, keys, side="right")
    start, end = _first_from(known, today - feature.reach_days, first, last), _first_from(known, today, first, last)
    if feature.lag and times is not None:
        until = times - feature.lag // _MICROSECOND
        end = _first_from(np.asarray(entries["time"]), until + 1, end, _first_from(known, today + 1, end, last))
    if feature.of:
        lengths = np.minimum(end - start, feature.length)
        newest_first = np.repeat(end - 1, lengths) - positions_in_row(lengths)
        return from_lengths(lengths, entries["item"].take(newest_first).combine_chunks())
    counts = _sums(np.asarray(entries["count"]), start, end)
    if not feature.mean:
        return pa.array(counts)
    if not (overall := [totals[each] for each in sorted(totals) if today - feature.reach_days <= each < today]):
        return pa.nulls(len(keys), pa.float64())
    prior = np.divide(*np.sum(overall, axis=0))
    sums = _sums(np.asarray(entries["sum"]), start, end)
    return pa.array((sums + SMOOTHING_ROWS * prior) / (counts + SMOOTHING_ROWS))


def run_starts(*columns: NDArray[Any]) -> Integers:
    """Find the rows that differ from the one before."""
    flags = np.ones(len(columns[0]), np.bool_)
    flags[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(flags)


def _first_from(values: Integers, least: int | Integers, starts: Integers, ends: Integers) -> Integers:
    """Search each sorted stretch of values for the first that is at least `least`, or else its end."""
    starts, ends, least = starts.copy(), ends.copy(), np.broadcast_to(least, len(starts))
    searching = np.flatnonzero(starts < ends)
    while len(searching):
        middles = (starts[searching] + ends[searching]) // 2
        is_below = values[middles] < least[searching]
        starts[searching[is_below]], ends[searching[~is_below]] = middles[is_below] + 1, middles[~is_below]
        searching = searching[starts[searching] < ends[searching]]
    return starts


def _sums(values: NDArray[np.float64], starts: Integers, ends: Integers) -> NDArray[np.float64]:
    """Sum each stretch of values. Where they overlap much, as with a lag, they are summed from pairs, fours and so on.

    A difference of running totals would let one huge value round away those of other keys and days.
    """
    sums, lengths = np.zeros(len(starts)), ends - starts
    if lengths.sum() <= len(values):
        owners = np.repeat(np.arange(len(starts)), lengths)
        return sums + np.bincount(owners, values[starts[owners] + positions_in_row(lengths)], len(starts))
    while (is_open := starts < ends).any():
        takes_first, takes_last = is_open & (starts % 2 == 1), is_open & (ends % 2 == 1)
        sums[takes_first] += values[starts[takes_first]]
        sums[takes_last] += values[ends[takes_last] - 1]
        starts, ends, values = (starts + 1) // 2, ends // 2, values[:-1:2] + values[1::2]
    return sums


def split_by_key(table: pa.Table, parts: int) -> Sequence[pa.Table]:
    """Cut a table that is sorted by key into so many ranges of keys."""
    edges = np.searchsorted(np.asarray(table["key"]), np.arange(1, parts) * (2**63 // max(2, parts)))
    # A slice would be sent with the whole of its table's buffers.
    return [table.take(rows) for rows in np.split(np.arange(len(table)), edges)]
