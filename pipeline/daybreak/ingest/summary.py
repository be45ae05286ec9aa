"""Each day's manifest: the tasks' tallies added up, and the sample of clean rows that the checks compare."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from daybreak.config.logs import LogsConfig, day_span
from daybreak.hashing import Hashes, mix, to_unit
from daybreak.ingest.events.counts import StreamCounts
from daybreak.ingest.manifest import DayManifest, LabelCounts, RowCounts, ShapingCounts, Source
from daybreak.ingest.readers.layout import Layout
from daybreak.ingest.vector_lengths import commonest_lengths
from daybreak.ingest.writer import EXAMPLES_KEPT, Tally
from daybreak.record import fingerprint
from daybreak.rows.metadata import COPY_BITS, KEY, LINE, keys_of
from daybreak.spark import Cluster
from daybreak.storage.artifacts import unique_name
from daybreak.storage.location import Location
from daybreak.storage.tables import read_table, write_table

K = TypeVar("K")


def summarise(tallies: Sequence[Tally], layouts: Sequence[Layout], context: str) -> dict[str, DayManifest]:
    """Add the tallies up by day. `context` fingerprints all that the clean rows depend on besides the logs."""
    ordered = sorted(tallies, key=lambda tally: (tally.day, tally.source, tally.first_line))
    return {day: _day(group, layouts, context) for day, group in _grouped(ordered, lambda tally: tally.day).items()}


def with_streams(
    days: dict[str, DayManifest],
    tallies: Sequence[Tally],
    counts_by_stream: Sequence[StreamCounts],
    config: LogsConfig,
    day: date,
) -> dict[str, DayManifest]:
    """Add each event stream's counts to the days.

    `day` is the one that was asked for. Only where no stream has {day} are the events of all others read too.
    """
    source, by_day = config.source, _grouped(tallies, lambda tally: tally.day)
    dates = {"": day} if source.is_daily else {entry: date.fromisoformat(entry) for entry in days if entry}
    is_one_day = any(stream.is_daily for stream in source.events)
    result = dict(days)
    for entry in (entry for entry in days if entry in dates and (dates[entry] == day or not is_one_day)):
        span, streams = day_span(dates[entry], config.timezone), {}
        for stream, stream_counts in zip(source.events, counts_by_stream, strict=True):
            matched = sum(tally.matched[stream.name] for tally in by_day[entry])
            streams[stream.name] = stream_counts.of_day(*span, stream.within, matched)
        result[entry] = days[entry].model_copy(update={"streams": streams})
    return result


def _day(tallies: list[Tally], layouts: Sequence[Layout], context: str) -> DayManifest:
    sources = [
        Source(
            uri=layouts[index].location.uri,
            dialect=layouts[index].dialect,
            digest=f"{sum(tally.checksum for tally in group) % 2**64:016x}",
            parts=[tally.part for tally in group if tally.part],
        )
        for index, group in _grouped(tallies, lambda tally: tally.source).items()
    ]
    counts, shaping, missing = Counter[str](), Counter[str](), Counter[str]()
    outcome = sum(tally.outcome for tally in tallies) % 2**64
    for tally in tallies:
        counts.update(tally.rows.model_dump())
        shaping.update(tally.shaping.model_dump())
        missing.update(tally.missing)
    return DayManifest(
        data_id=fingerprint(context, sorted(source.digest for source in sources), counts, outcome),
        rows=RowCounts(**counts),
        shaping=ShapingCounts(**shaping),
        positives=sum(tally.positives for tally in tallies),
        labels={task: sum((tally.labels[task] for tally in tallies), LabelCounts()) for task in tallies[0].labels},
        missing=dict(missing),
        sources=sources,
        rejected_files=[tally.rejected_file for tally in tallies if tally.rejected_file],
        rejected_examples=[example for tally in tallies for example in tally.rejected_examples][:EXAMPLES_KEPT],
        vector_lengths=commonest_lengths(tally.vector_lengths for tally in tallies),
    )


def corrected_lengths(tallies: Sequence[Tally]) -> dict[str, dict[str, int]] | None:
    """Give each day's lengths of vectors, if some block of rows has been held to another."""
    by_day = _grouped(tallies, lambda tally: tally.day)
    lengths = {day: commonest_lengths(tally.vector_lengths for tally in group) for day, group in by_day.items()}
    is_right = all(each.kept == lengths[t.day][name] for t in tallies for name, each in t.vector_lengths.items())
    return None if is_right else lengths


def _grouped(tallies: Sequence[Tally], key: Callable[[Tally], K]) -> dict[K, list[Tally]]:
    groups = defaultdict(list)
    for tally in tallies:
        groups[key(tally)].append(tally)
    return groups


SAMPLE_ROWS = 20_000
_ROWS_PER_TASK = 500_000

_Piece = tuple[pa.Table, Hashes]


def with_samples(cluster: Cluster, folder: Location, days: dict[str, DayManifest]) -> dict[str, DayManifest]:
    filled = [name for name, day in days.items() if day.rows.kept and not day.sample]
    sizes = [days[name].rows.kept for name in filled]
    parts = [
        (at, part.path) for at, name in enumerate(filled) for source in days[name].sources for part in source.parts
    ]
    count = min(len(parts), max(cluster.slots, sum(sizes) // _ROWS_PER_TASK))
    groups = [parts[first::count] for first in range(count)]
    results = cluster.shuffle(partial(_draw, folder, sizes), partial(_store, folder, sizes), groups, len(filled))
    return days | {name: days[name].model_copy(update=result) for name, result in zip(filled, results, strict=True)}


def _draw(folder: Location, sizes: list[int], parts: list[tuple[int, str]]) -> Iterator[tuple[int, _Piece]]:
    """Draw a file's share of the sample.

    Rows are drawn one by one; contents are drawn with all their copies, to count the distinct ones.
    """
    for day, path in parts:
        rows, rate = read_table(folder / path), SAMPLE_ROWS / sizes[day]
        keys = keys_of(rows)
        drawn = to_unit(mix(keys + mix(np.asarray(rows[LINE]).astype(np.uint64)))) < rate
        yield day, (rows.filter(drawn), np.unique(keys[to_unit(keys) < rate] >> COPY_BITS))


def _store(folder: Location, sizes: list[int], day: int, pieces: Iterable[_Piece]) -> dict[str, object]:
    tables, contents = zip(*pieces, strict=True)
    path = f"samples/{unique_name('.parquet')}"
    write_table(folder / path, pa.concat_tables(tables).sort_by(KEY))
    distinct = len(np.unique(np.concatenate(contents))) / min(SAMPLE_ROWS / sizes[day], 1)
    return {"sample": path, "duplicate_share": max(0.0, 1 - distinct / sizes[day])}
