"""Which versions `gc` may take. Nothing here reads or writes."""

import re
from collections.abc import Collection, Iterable, Mapping

from daybreak.config.operations import GcConfig
from daybreak.registry.pointer import Pointer
from daybreak.registry.versions import Version, day_of_run

OVERDUE_VERSIONS = 7
_LINK = re.compile(r"[^/]+/(tables/|checkpoint/state/|features/.*\.arrow)")


def expired_versions(
    parents: Mapping[str, str | None], pointer: Pointer, in_use: Collection[str], config: GcConfig
) -> list[str]:
    """Pick the versions that may be deleted.

    `parents` has every version. Days count back from the newest, so a pipeline that has stopped loses nothing.
    """
    newest = max(map(day_of_run, parents), default=None)
    champions = [*pointer.earlier_champions[-config.keep_champions :], *pointer.succession[-1:]]
    # A repeat of a champion's day must find again that those which it left behind were bad.
    undone = (name for event in pointer.history if event.version in champions for name in event.undoes)
    kept = {*champions, *(_parent_of_a_repeat(name, parents) for name in champions), *undone, *in_use}
    return sorted(
        name for name in parents.keys() - kept if newest and (newest - day_of_run(name)).days >= config.keep_days
    )


def needed_files(kept: Iterable[Version | None], paths: Iterable[str]) -> set[str]:
    """Pick, among the VERSION/PATH of removed versions' files, those that the kept ones rest on.

    None is a version whose record cannot be read. Until it expires, any link may be one of its.
    """
    versions = list(kept)
    if None in versions:
        return {path for path in paths if _LINK.match(path)}
    return {link for version in versions if version for link in version.links}.intersection(paths)


def is_overdue(versions: Collection[str], pointer: Pointer, config: GcConfig) -> bool:
    """Tell whether `gc` has been left undone for about a week of runs."""
    stored = dict.fromkeys(versions)
    return len(set(expired_versions(stored, pointer, (), config)) - pointer.removed) > OVERDUE_VERSIONS


def _parent_of_a_repeat(champion: str, parents: Mapping[str, str | None]) -> str | None:
    """Find a version's newest ancestor from an earlier day."""
    name: str | None = champion
    while name and day_of_run(name) >= day_of_run(champion):
        name = parents.get(name)
    return name
