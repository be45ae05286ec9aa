"""Find a join's files, and the names that its columns get beside the log's."""

from collections.abc import Sequence
from datetime import date

from daybreak.config.source import JoinConfig
from daybreak.errors import PermanentError
from daybreak.ingest.files import find_files, pattern_for
from daybreak.ingest.formats.delimited import UNNAMED
from daybreak.ingest.inputs import missing_column
from daybreak.ingest.names import fold, resolve
from daybreak.ingest.survey import Survey, survey_files
from daybreak.storage.location import Location


def survey_side(join: JoinConfig, base: Location, day: date, named: Sequence[str]) -> Survey:
    """`named` holds the names that the config uses."""
    pattern = pattern_for(join.path, day)
    if not (files := find_files(pattern, base)):
        raise PermanentError(f"No side table matches {pattern} in {base}. Correct the path under source.joins.")
    unprefixed = [name.removeprefix(join.prefix) for name in named]
    side = survey_files(files, join, base, [*join.keys.values(), *join.types, *unprefixed])
    if not side.with_content:
        raise PermanentError(f"The side table {files[0].location} is empty. Replace it with a whole file.")
    for key in join.keys.values():
        if key not in side.columns:
            raise missing_column(files[0].location, key, "source.joins", side.columns)
    return side


def joined_names(
    join: JoinConfig, side: Survey, columns: list[str], named: Sequence[str], clashes: dict[str, str]
) -> dict[str, str]:
    """Where a name is taken, the first column keeps it, and the clash is noted."""
    added, taken = {}, {fold(name) for name in columns}
    for column in side.columns:
        name = join.prefix + column
        if column in join.keys.values() or column.startswith(UNNAMED):
            continue
        if fold(name) in taken:
            clashes[fold(name)] = join.path
        else:
            added[resolve(name, named) or name] = column
    return added


def refuse_clashes(needed: Sequence[str], clashes: dict[str, str]) -> None:
    for name in needed:
        if path := clashes.get(fold(name)):
            raise PermanentError(
                f"The config uses {name!r}, and {path} adds a second column of that name. Give that join a prefix."
            )
