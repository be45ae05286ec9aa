"""Add up the tasks' tallies into a manifest for each day."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from daybreak.ingest.manifest import DayManifest, RowCounts, Source
from daybreak.ingest.writer import EXAMPLES_KEPT, Tally
from daybreak.record import fingerprint

K = TypeVar("K")


def summarise(tallies: Sequence[Tally], uris: Sequence[str], context: str) -> dict[str, DayManifest]:
    """`context` fingerprints all that the clean rows depend on besides the logs."""
    ordered = sorted(tallies, key=lambda tally: (tally.day, tally.source, tally.first_line))
    return {day: _day(group, uris, context) for day, group in _grouped(ordered, lambda tally: tally.day).items()}


def _day(tallies: list[Tally], uris: Sequence[str], context: str) -> DayManifest:
    sources = [
        Source(
            uri=uris[index],
            digest=f"{sum(tally.checksum for tally in group) % 2**64:016x}",
            parts=[tally.part for tally in group if tally.part],
        )
        for index, group in _grouped(tallies, lambda tally: tally.source).items()
    ]
    counts, missing = Counter[str](), Counter[str]()
    for tally in tallies:
        counts.update(tally.rows.model_dump())
        missing.update(tally.missing)
    return DayManifest(
        data_id=fingerprint(context, sorted(source.digest for source in sources), counts),
        rows=RowCounts(**counts),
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
