"""What a model and its parents have learnt: by day, source file and cutoff."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date

from daybreak.record import Record
from daybreak.timeline.portions import Cutoff, Portion


class Learnt(Record):
    day: date
    sources: tuple[str, ...]
    before: Cutoff | None = None
    """None is the whole day."""


def unlearnt(portions: Sequence[Portion], lineage: Sequence[Learnt]) -> list[Portion]:
    """What there is to train on. A corrected file counts as new."""
    return _without(portions, lineage, lambda entry: set(entry.sources))


def untouched(portions: Sequence[Portion], lineage: Sequence[Learnt]) -> list[Portion]:
    """What a model may be judged on. `portions` has all the files of its days.

    Where a learnt file has changed or gone, its rows may now be in any file of that day.
    """
    present = _sources_by_day(portions)
    return _without(
        portions,
        lineage,
        lambda entry: set(entry.sources) if present[entry.day].issuperset(entry.sources) else present[entry.day],
    )


def extended(lineage: Sequence[Learnt], portions: Sequence[Portion]) -> list[Learnt]:
    """The lineage after training on these portions."""
    cutoffs = {portion.day: portion.before for portion in portions}
    new = {
        day: Learnt(day=day, sources=tuple(sorted(sources)), before=cutoffs[day])
        for day, sources in _sources_by_day(portions).items()
    }

    def is_covered(entry: Learnt) -> bool:
        cover = new.get(entry.day)
        return cover is not None and cover.before is None and set(cover.sources).issuperset(entry.sources)

    return sorted([*(entry for entry in lineage if not is_covered(entry)), *new.values()], key=lambda entry: entry.day)


def _without(
    portions: Sequence[Portion], lineage: Sequence[Learnt], affected: Callable[[Learnt], set[str]]
) -> list[Portion]:
    cutoffs: dict[tuple[date, str], list[Cutoff | None]] = defaultdict(list)
    for entry in lineage:
        for source in affected(entry):
            cutoffs[entry.day, source].append(entry.before)
    return [
        portion.starting_at(*filter(None, learnt))
        for portion in portions
        if None not in (learnt := cutoffs[portion.day, portion.source])
    ]


def _sources_by_day(portions: Sequence[Portion]) -> dict[date, set[str]]:
    sources = defaultdict(set)
    for portion in portions:
        sources[portion.day].add(portion.source)
    return sources
