"""Keep a folder of numbered SavedModels, of which TensorFlow Serving loads the highest."""

import shutil
from collections.abc import Collection
from contextlib import suppress

from daybreak.errors import PermanentError, TransientError
from daybreak.registry.pointer import Pointer
from daybreak.registry.store import Registry
from daybreak.storage.artifacts import Checksums, copy_files, damaged_files, delete_files, unique_name
from daybreak.storage.folder import LocalLocation
from daybreak.storage.location import Location
from daybreak.storage.scratch import held

KEPT_VERSIONS = 3
STAGING = ".staging-"
GRAPH = "saved_model.pb"
"""A folder is a SavedModel once it has this."""


def publish_to_folder(folder: Location, registry: Registry, pointer: Pointer) -> int | None:
    """Put the champion's SavedModel in the folder, and return its number. Older ones of Daybreak's are thinned out."""
    if not (numbers := pointer.serving_numbers()):
        return None
    number, version = max(numbers), registry.version(numbers[max(numbers)])
    prefix = "saved_model/"
    files = {name.removeprefix(prefix): digest for name, digest in version.files.items() if name.startswith(prefix)}
    if damaged_files(folder / str(number), files):
        _put(registry.verified(version, "saved_model") / "saved_model", files, folder / str(number))
    names = {entry.location.relative_to(folder).partition("/")[0] for entry in folder.glob("[0-9]*/*")}
    present = {int(name) for name in names if name.isdecimal()}
    _require_highest(folder, number, present - registry.pointer().serving_numbers().keys())
    for old in sorted(present & numbers.keys())[:-KEPT_VERSIONS]:
        (folder / f"{old}/{GRAPH}").delete()
        delete_files(entry.location for entry in (folder / str(old)).walk())
        (folder / str(old)).prune()
    return number


def _put(source: Location, files: Checksums, target: Location) -> None:
    """Copy a SavedModel so that it is never loaded in part.

    On a disk it is renamed into place. S3 cannot do that, so there the graph comes last.
    """
    if not isinstance(target, LocalLocation) or target.path.exists():
        _copy(source, files, target)
        return
    for abandoned in target.parent.path.glob(f"{STAGING}*"):
        with suppress(OSError), held(abandoned):  # unless its publisher lives
            shutil.rmtree(abandoned)
    staging = target.parent / f"{STAGING}{unique_name()}"
    staging.path.mkdir(parents=True)
    with held(staging.path):
        _copy(source, files, staging)
        if target.path.exists():  # another publisher has been faster
            shutil.rmtree(staging.path)
        else:
            staging.path.rename(target.path)


def _copy(source: Location, files: Checksums, target: Location) -> None:
    wanted = damaged_files(target, files)
    for names in ([name for name in wanted if name != GRAPH], [name for name in wanted if name == GRAPH]):
        copy_files(source, target, names)
        for name in damaged_files(target, {name: files[name] for name in names}):
            raise TransientError(f"{target / name} differs from the version's own after it was copied.")


def _require_highest(folder: Location, number: int, foreign: Collection[int]) -> None:
    if (highest := max(foreign, default=0)) > number:
        raise PermanentError(
            f"{folder} has a version {highest} that is not from this registry, and TensorFlow Serving prefers it to "
            f"the champion's {number}. Remove it, or give publish.tf_serving a folder of its own."
        )
