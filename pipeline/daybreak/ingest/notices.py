"""What a conversion says on the way: things that fail no day, and may well be mistakes."""

from daybreak import progress
from daybreak.ingest.manifest import Conversion, DayManifest
from daybreak.ingest.recipe import Recipe


def report_undated(conversion: Conversion) -> None:
    """No day's check would notice these rows."""
    if undated := conversion.days.get(""):
        example = "".join(f" {example}." for example in undated.rejected_examples[:1])
        progress.say(f"Warning: {undated.rows.read:,} rows have no readable time and belong to no day.{example}")


def report_unmatched(recipe: Recipe, days: dict[str, DayManifest]) -> None:
    filled = [day for day in days.values() if day.rows.kept]
    for join in recipe.joins:
        if (
            filled
            and join.added
            and all(day.missing.get(name) == day.rows.kept for day in filled for name in join.added)
        ):
            progress.say(
                f"Warning: no row has a match in {join.survey.files[0].location}. Keys match as text: check that "
                f"both sides spell {', '.join(join.keys)} alike."
            )


def report_shaping(day: DayManifest) -> None:
    if day.shaping.duplicates:
        progress.say(f"{day.shaping.duplicates:,} of {day.shaping.logged:,} rows are duplicates, and are dropped.")
    for name, stream in day.streams.items():
        counts = stream.counts
        orphans = "" if counts.orphans is None else f", {counts.orphans:,} of them with no impression"
        progress.say(
            f"{name}: {counts.events:,} events{orphans}; true for {counts.matched:,} of {day.rows.kept:,} rows."
        )
        if counts.events and day.rows.kept and not counts.matched:
            progress.say(
                f"Warning: no event of {name} follows an impression. Check that both sides spell the key alike, and "
                "the zone of times that name none."
            )
        if stream.rejected_example:
            progress.say(f"Warning: {counts.rejected:,} rows of {name} cannot be read. {stream.rejected_example}.")
