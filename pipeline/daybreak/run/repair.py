"""The workdir is a cache, so a damaged file in it is thrown away with the work that rests on it, and made again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import TypeVar

from daybreak import progress
from daybreak.run.bookmark import BOOKMARKS
from daybreak.run.planning import PLAN_FILE
from daybreak.storage.artifacts import delete_files, unique_name
from daybreak.storage.location import DamagedError, Location
from daybreak.storage.uris import locate

T = TypeVar("T")


def with_repairs(work: Location, day: date, attempt: Callable[[bool], T]) -> T:
    """Call `attempt` until it meets no damage in the workdir. It is told whether anything has been thrown away."""
    repaired = set[Location]()
    while True:
        try:
            return attempt(bool(repaired))
        except DamagedError as error:
            file = locate(error.uri)
            if file in repaired or not file.uri.startswith(f"{work}/"):
                raise
            progress.say(f"{file} is damaged, and is made again.")
            repaired.add(file)
            _discard(work, day, file)


def _discard(work: Location, day: date, file: Location) -> None:
    parts = file.relative_to(work).split("/")
    if parts[0] in ("runs", "replays"):
        delete_folder(work / "/".join(parts[:2]))
    elif parts[0] == "clean" and not file.name.endswith(".json"):
        # The rows get new names when they are converted again, so the day's plans must go too.
        (work / "/".join([*parts[:3], "manifest.json"])).delete()
        for name in {entry.location.relative_to(work).split("/")[1] for entry in work.glob(f"runs/{day}-*/*")}:
            delete_folder(work / "runs" / name)
        delete_folder(work / BOOKMARKS / str(day))
    else:
        file.delete()


@contextmanager
def scratch_folder(work: Location, day: date) -> Iterator[Location]:
    """Lend a folder of the workdir. It is named by a day that the caller has leased, as `gc` goes by that."""
    folder = work / f"replays/{day}-{unique_name()}"
    try:
        yield folder
    finally:
        delete_folder(folder)


def delete_folder(folder: Location, files: list[Location] | None = None) -> None:
    """Delete these files of a folder, or all, in an order that is safe to interrupt.

    Manifests go before what they list, and a run's plan after all that was made by it.
    """
    files = [entry.location for entry in folder.walk()] if files is None else files
    plans = [file for file in files if file == folder / PLAN_FILE]
    manifests = [file for file in files if file.name.endswith(".json") and file not in plans]
    for manifest in sorted(manifests, key=lambda file: file.uri.count("/")):
        manifest.delete()
    delete_files(file for file in files if not file.name.endswith(".json"))
    delete_files(plans)
    folder.prune()
