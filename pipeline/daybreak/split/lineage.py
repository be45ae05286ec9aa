"""What a model and its parents have learnt: by day, source file, cutoff and task."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import date

from daybreak.record import Record
from daybreak.split.row_ranges import Cutoff, RangeLabel, RowRange


class Learnt(Record):
    """The rows of one day that a model has learnt."""

    day: date
    sources: tuple[str, ...]
    before: Cutoff | None = None
    """None is the whole day."""
    waiting: tuple[str, ...] = ()
    """The ids of the tasks that were left out, as their labels were not yet known."""


def unlearnt(row_ranges: Sequence[RowRange], lineage: Sequence[Learnt]) -> list[RowRange]:
    """Find the rows that there are to train on, each with only the labels that are new. A corrected file is new."""
    entries = _by_file(lineage, lambda entry: set(entry.sources))
    return list(filter(None, (_new_to_a_task(each, entries[each.day, each.source]) for each in row_ranges)))


def untouched(row_ranges: Sequence[RowRange], lineage: Sequence[Learnt]) -> list[RowRange]:
    """Find the rows that a model may be judged on, of which no task has learnt any.

    `row_ranges` has all the files of its days. Where a learnt file has changed or gone, its rows may now be in any
    file of that day.
    """
    present = sources_by_day(row_ranges)
    entries = _by_file(
        lineage,
        lambda entry: set(entry.sources) if present[entry.day].issuperset(entry.sources) else present[entry.day],
    )
    return list(filter(None, (_after(each, entries[each.day, each.source]) for each in row_ranges)))


def extended(lineage: Sequence[Learnt], row_ranges: Sequence[RowRange]) -> list[Learnt]:
    """Add to a lineage the rows of another training."""
    of_day = {row_range.day: row_range for row_range in row_ranges}
    new = {
        day: Learnt(day=day, sources=tuple(sorted(sources)), before=of_day[day].before, waiting=of_day[day].waiting)
        for day, sources in sources_by_day(row_ranges).items()
    }

    def is_covered(entry: Learnt) -> bool:
        cover = new.get(entry.day)
        if cover is None or cover.before:
            return False
        return set(cover.sources).issuperset(entry.sources) and set(cover.waiting).issubset(entry.waiting)

    return sorted([*(entry for entry in lineage if not is_covered(entry)), *new.values()], key=lambda entry: entry.day)


def awaiting(lineage: Sequence[Learnt], task_ids: Collection[str]) -> list[Learnt]:
    """Say that these tasks have learnt nothing yet."""
    return [entry.model_copy(update={"waiting": tuple(sorted({*entry.waiting, *task_ids}))}) for entry in lineage]


def _by_file(lineage: Sequence[Learnt], affected: Callable[[Learnt], set[str]]) -> dict[tuple[date, str], list[Learnt]]:
    entries = defaultdict(list)
    for entry in lineage:
        for source in affected(entry):
            entries[entry.day, source].append(entry)
    return entries


def _after(row_range: RowRange, entries: Iterable[Learnt]) -> RowRange | None:
    """Find the part of a range that comes after all these entries, if any does."""
    cutoffs = [entry.before for entry in entries]
    return None if None in cutoffs or row_range.before in cutoffs else row_range.starting_at(*filter(None, cutoffs))


def _new_to_a_task(row_range: RowRange, entries: Sequence[Learnt]) -> RowRange | None:
    """Find the part of a range that some task has yet to learn, and hide from each task what it has learnt."""
    if not row_range.labels:
        return _after(row_range, entries)
    new = {
        label: part.not_before
        for label in row_range.labels
        if label.state == "known"
        and (part := _after(row_range, (entry for entry in entries if label.task_id not in entry.waiting)))
    }
    if not new:
        return None
    shared = [cutoff for cutoff in next(iter(new.values())) if all(cutoff in each for each in new.values())]

    def narrowed(label: RangeLabel) -> RangeLabel:
        if label not in new:
            return label if label.state == "waiting" else label.hidden()
        return label.model_copy(update={"not_before": tuple(each for each in new[label] if each not in shared)})

    return row_range.starting_at(*shared).model_copy(update={"labels": tuple(map(narrowed, row_range.labels))})


def sources_by_day(row_ranges: Sequence[RowRange]) -> dict[date, set[str]]:
    sources = defaultdict(set)
    for row_range in row_ranges:
        sources[row_range.day].add(row_range.source)
    return sources
