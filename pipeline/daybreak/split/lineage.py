"""What a model and its parents have learnt: by day, source file and cutoff."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date

from daybreak.record import Record
from daybreak.split.row_ranges import Cutoff, RowRange


class Learnt(Record):
    """The rows of one day that a model has learnt."""

    day: date
    sources: tuple[str, ...]
    before: Cutoff | None = None
    """None is the whole day."""


def unlearnt(row_ranges: Sequence[RowRange], lineage: Sequence[Learnt]) -> list[RowRange]:
    """Find the rows that there are to train on. A corrected file counts as new."""
    return _without(row_ranges, lineage, lambda entry: set(entry.sources))


def untouched(row_ranges: Sequence[RowRange], lineage: Sequence[Learnt]) -> list[RowRange]:
    """Find the rows that a model may be judged on. `row_ranges` has all the files of its days.

    Where a learnt file has changed or gone, its rows may now be in any file of that day.
    """
    present = sources_by_day(row_ranges)
    return _without(
        row_ranges,
        lineage,
        lambda entry: set(entry.sources) if present[entry.day].issuperset(entry.sources) else present[entry.day],
    )


def extended(lineage: Sequence[Learnt], row_ranges: Sequence[RowRange]) -> list[Learnt]:
    """Add to a lineage the rows of another training."""
    cutoffs = {row_range.day: row_range.before for row_range in row_ranges}
    new = {
        day: Learnt(day=day, sources=tuple(sorted(sources)), before=cutoffs[day])
        for day, sources in sources_by_day(row_ranges).items()
    }

    def is_covered(entry: Learnt) -> bool:
        cover = new.get(entry.day)
        return cover is not None and cover.before is None and set(cover.sources).issuperset(entry.sources)

    return sorted([*(entry for entry in lineage if not is_covered(entry)), *new.values()], key=lambda entry: entry.day)


def _without(
    row_ranges: Sequence[RowRange], lineage: Sequence[Learnt], affected: Callable[[Learnt], set[str]]
) -> list[RowRange]:
    cutoffs: dict[tuple[date, str], list[Cutoff | None]] = defaultdict(list)
    for entry in lineage:
        for source in affected(entry):
            cutoffs[entry.day, source].append(entry.before)
    return [
        row_range.starting_at(*filter(None, learnt))
        for row_range in row_ranges
        if None not in (learnt := cutoffs[row_range.day, row_range.source])
    ]


def sources_by_day(row_ranges: Sequence[RowRange]) -> dict[date, set[str]]:
    sources = defaultdict(set)
    for row_range in row_ranges:
        sources[row_range.day].add(row_range.source)
    return sources
