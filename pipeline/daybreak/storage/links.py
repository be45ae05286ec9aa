"""Chains: large data stored as a base and each later day's changes, in files that are mapped into memory.

Each link stays in the folder of the version that wrote it, and later versions refer to it there.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import pyarrow as pa
from filelock import FileLock

from daybreak.errors import PermanentError
from daybreak.record import Record
from daybreak.storage.artifacts import copy_file
from daybreak.storage.folder import LocalLocation
from daybreak.storage.location import DamagedError, Location
from daybreak.storage.uris import locate

T = TypeVar("T")

MOST_CHANGES = 30
"""A lookup searches every link, so a chain has at most this many after its base."""
COPY_SECONDS = 2 * 24 * 3600
"""A local copy is kept for so long after it was last opened, so that tomorrow's version fetches only its changes."""


class Link(Record):
    """A chain's base, or one day's changes to it."""

    files: dict[str, str]
    """Paths within a version's folder, by what they hold."""
    entries: int
    version: str | None = None
    """The earlier version that has the files. With None they are the model's own."""
    uri: str | None = None
    """Where that version was. Only a model that is not yet in the registry goes by it."""

    def folder(self, model: Location) -> Location:
        """Find the folder that has the files, from that of a model whose chain has this link."""
        if not self.version:
            return model
        return model.parent / self.version if model.parent.name == "versions" else locate(str(self.uri))

    def handed_down(self, parent: Location) -> Self:
        """Restate a link of this parent's for its child."""
        folder = self.folder(parent)
        return self.model_copy(update={"version": folder.name, "uri": folder.uri})

    def mapped(self, model: Location, holding: str, view: Callable[[pa.Buffer], T]) -> T:
        """Map one of the files and view it. A failure counts against the model, so one in the workdir is made anew."""
        file = self.folder(model) / self.files[holding]
        try:
            return view(map_file(file))
        except (FileNotFoundError, ValueError) as error:
            message = f"{file} is missing or damaged. In the registry, restore it from a copy."
            raise DamagedError(message, (model / self.files[holding]).uri) from error


def needs_new_base(links: Sequence[Link], changed: int, whole: int) -> bool:
    """Tell whether to store all `whole` entries, or only the `changed` ones.

    A base is due once the changes since the last add up to one. So a chain is never twice the size of its content.
    """
    return not links or len(links) > MOST_CHANGES or sum(link.entries for link in links[1:]) + changed >= whole


def map_file(file: Location) -> pa.Buffer:
    """Map a file that never changes. The buffer outlives the file, and takes none of the process's own memory."""
    with pa.memory_map(str(file.path if isinstance(file, LocalLocation) else _local_copy(file))) as mapping:
        return mapping.read_buffer()


def _local_copy(file: Location) -> Path:
    """Fetch a file once for all that share a temporary folder; and again once it has been restored, or the copy cut."""
    if not (entry := next(file.parent.glob(file.name), None)):
        raise FileNotFoundError(file.uri)
    folder = Path(tempfile.gettempdir(), f"daybreak-tables-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermanentError(f"{folder} belongs to another user. Remove it, or set TMPDIR to another folder.")
    copy = folder / hashlib.sha256(f"{file.uri} {entry.stamp}".encode()).hexdigest()
    with FileLock(copy.with_suffix(".lock")):
        if not copy.exists() or copy.stat().st_size != entry.size:
            _drop_old_copies(folder)
            copy_file(file, locate(copy))
        copy.touch()
    return copy


def _drop_old_copies(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process has been faster
            if time.time() - path.stat().st_mtime > COPY_SECONDS:
                path.unlink()
