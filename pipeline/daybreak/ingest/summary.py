"""Add up the tasks' tallies into a manifest for each day."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from typing import TypeVar

from daybreak.config.root import Config
from daybreak.config.streams import day_span
from daybreak.ingest.census import Census
from daybreak.ingest.manifest import DayManifest, RowCounts, ShapingCounts, Source
from daybreak.ingest.writer import EXAMPLES_KEPT, Tally
from daybreak.record import fingerprint

K = TypeVar("K")


def summarise(tallies: Sequence[Tally], uris: Sequence[str], context: str) -> dict[str, DayManifest]:
    """`context` fingerprints all that the clean rows depend on besides the logs."""
    ordered = sorted(tallies, key=lambda tally: (tally.day, tally.source, tally.first_line))
    return {day: _day(group, uris, context) for day, group in _grouped(ordered, lambda tally: tally.day).items()}


def with_streams(
    days: dict[str, DayManifest], tallies: Sequence[Tally], censuses: Sequence[Census], config: Config, day: date
) -> dict[str, DayManifest]:
    """`day` is the one that was asked for. Only where no stream has {day} are the events of all others read too."""
    source, by_day = config.source, _grouped(tallies, lambda tally: tally.day)
    dates = {"": day} if source.is_daily else {entry: date.fromisoformat(entry) for entry in days if entry}
    is_one_day = any(stream.is_daily for stream in source.events)
    result = dict(days)
    for entry in (entry for entry in days if entry in dates and (dates[entry] == day or not is_one_day)):
        span, streams = day_span(dates[entry], config.timezone), {}
        for stream, census in zip(source.events, censuses, strict=True):
            matched = sum(tally.matched[stream.name] for tally in by_day[entry])
            streams[stream.name] = census.of_day(*span, stream.within, matched)
        result[entry] = days[entry].model_copy(update={"streams": streams})
    return result


def _day(tallies: list[Tally], uris: Sequence[str], context: str) -> DayManifest:
    sources = [
        Source(
            uri=uris[index],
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
        missing=dict(missing),
        sources=sources,
        rejected_files=[tally.rejected_file for tally in tallies if tally.rejected_file],
        rejected_examples=[example for tally in tallies for example in tally.rejected_examples][:EXAMPLES_KEPT],
    )


def _grouped(tallies: Sequence[Tally], key: Callable[[Tally], K]) -> dict[K, list[Tally]]:
    groups = defaultdict(list)
    for tally in tallies:
        groups[key(tally)].append(tally)
    return groups
