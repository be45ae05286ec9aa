"""What Daybreak asks of a store."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from daybreak.errors import PermanentError, TransientError


class ConflictError(TransientError):
    """A conditional write found the object changed. The change may be our own write, if its reply was lost."""


class NoSpaceError(TransientError):
    """The disk is full."""


class AccessError(PermanentError):
    """The store refuses, or there are no credentials for it. That says nothing of the data, so nothing is skipped."""


class DamagedError(PermanentError):
    """A file that Daybreak wrote is missing or unreadable. A run that meets one in the workdir makes it again."""

    def __init__(self, message: str, uri: str = "") -> None:
        super().__init__(message)
        self.uri = uri


class StoreStream(io.BufferedReader):
    """Ends a failed `with` block with the store's own error, which its raw reader keeps as `failure`.

    Arrow's reader of ORC replaces it with an OSError, for which the file would get the blame.
    """

    raw: Any

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        failure = self.raw.failure
        self.close()
        if failure and isinstance(error, Exception) and error is not failure:
            raise failure


class Entry(NamedTuple):
    location: "Location"
    size: int
    stamp: str
    """Changes whenever the content may have."""


@dataclass(frozen=True, order=True)
class Location(ABC):
    """A file or folder, on disk or in S3. Reading a file that is absent raises FileNotFoundError."""

    uri: str

    def __truediv__(self, relative: str) -> Self:
        """Join a path. A full address in the same store, which `relative_to` gives for a file elsewhere, stays."""
        is_full = relative.startswith("s3://" if self.uri.startswith("s3://") else "/")
        return replace(self, uri=relative if is_full else f"{self.uri.rstrip('/')}/{relative}")

    def __str__(self) -> str:
        return self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, uri=self.uri.rpartition("/")[0] or "/")

    def relative_to(self, folder: "Location") -> str:
        return self.uri.removeprefix(folder.uri.rstrip("/") + "/")

    def read(self) -> bytes:
        return self.read_tagged()[0]

    def read_range(self, start: int, stop: int | None = None) -> bytes:
        """Read what `read()[start:stop]` would give, and no more. A negative start, with no stop, reads the end."""
        with self.open() as file:
            start, stop, _ = slice(start, stop).indices(file.seek(0, os.SEEK_END))
            file.seek(start)
            return file.read(max(0, stop - start))

    def write(self, data: bytes) -> None:
        with self.create() as file:
            file.write(data)

    @abstractmethod
    def exists(self) -> bool:
        """Tell whether this file exists."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """Open a seekable reader."""

    @abstractmethod
    def create(self) -> AbstractContextManager[BinaryIO]:
        """Open a writer. The file appears, whole, when the block ends without an error."""

    @abstractmethod
    def read_tagged(self) -> tuple[bytes, str]:
        """Read the content, and the tag that `write_if` takes."""

    @abstractmethod
    def write_if(self, data: bytes, tag: str | None) -> None:
        """Write only if the file still has this tag, or, with None, is absent. Otherwise raise ConflictError."""

    @abstractmethod
    def walk(self) -> Iterator[Entry]:
        """List every file below this folder."""

    @abstractmethod
    def glob(self, pattern: str) -> Iterator[Entry]:
        """List the files below this folder that match, and those inside folders that match."""

    @abstractmethod
    def delete(self) -> None:
        """Remove this file, if it exists."""

    @abstractmethod
    def prune(self) -> None:
        """Remove this folder, or else those directly in it, where `walk` finds no file."""

    @abstractmethod
    def as_local_folder(self) -> AbstractContextManager[Path]:
        """Put this folder's files on local disk, for reading."""
