"""Files on a local or mounted disk."""

import errno
import glob
import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.location import AccessError, ConflictError, Entry, Location, NoSpaceError, StoreStream

LOCK_TIMEOUT_SECONDS = 60


class _DiskFile(io.FileIO):
    """Tells a disk's errors from the OSErrors with which libraries report a damaged file."""

    failure: TransientError | None = None

    def readinto(self, buffer: Any) -> int | None:
        with self._explained():
            return super().readinto(buffer)

    def readall(self) -> bytes:
        with self._explained():
            return super().readall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = TransientError(
                f"The disk failed to read {self.name}: {error.strerror}. Check it, and retry."
            )
            raise self.failure from error


class LocalLocation(Location):
    @property
    def path(self) -> Path:
        return Path(self.uri)

    def exists(self) -> bool:
        with self._explained():
            return self.path.is_file()

    def open(self) -> BinaryIO:
        with self._explained():
            return StoreStream(_DiskFile(self.uri))

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        partial = self.path.with_name(f".{uuid.uuid4().hex}.partial")
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)

    def read_tagged(self) -> tuple[bytes, str]:
        with self.open() as file:
            data = file.read()
        return data, hashlib.sha256(data).hexdigest()

    def write_if(self, data: bytes, tag: str | None) -> None:
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(f".{self.name}.lock"), timeout=LOCK_TIMEOUT_SECONDS):
                if (self.read_tagged()[1] if self.exists() else None) != tag:
                    raise ConflictError(f"{self} was changed by someone else.")
                self.write(data)

    def walk(self) -> Iterator[Entry]:
        """List the files below, without dot files, which here are locks and unfinished writes."""
        for folder, _, names in os.walk(self.path, onerror=self._raise_unless_absent, followlinks=True):
            for name in names:
                with suppress(FileNotFoundError):
                    if not name.startswith("."):
                        yield _entry(Path(folder, name))

    def glob(self, pattern: str) -> Iterator[Entry]:
        for match in glob.iglob(pattern, root_dir=self.path, recursive=True):  # noqa: PTH207 - matches files with **
            path = self.path / match
            with suppress(FileNotFoundError):  # an unfinished file may just have been renamed
                yield from LocalLocation(str(path)).walk() if path.is_dir() else [_entry(path)]

    def unfinished(self) -> Iterator[Path]:
        """Find the files below this folder that are being written, or whose writer was killed."""
        return self.path.rglob(".*.partial")

    def delete(self) -> None:
        with self._explained():
            self.path.unlink(missing_ok=True)

    def prune(self) -> None:
        """Remove folders that have no files left. Their locks and unfinished writes go with them."""
        for folder in [*filter(Path.is_dir, self.path.glob("*")), self.path]:
            if not any(LocalLocation(str(folder)).walk()):
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def as_local_folder(self) -> Iterator[Path]:
        yield self.path

    def _raise_unless_absent(self, error: OSError) -> None:
        with self._explained(), suppress(FileNotFoundError):
            raise error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Timeout as error:
            raise TransientError(f"Another process has held the lock on {self} for a minute.") from error
        except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
            raise (AccessError if isinstance(error, PermissionError) else PermanentError)(
                f"Cannot use {error.filename or self}: {error.strerror}. Correct the path or its permissions."
            ) from error
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise NoSpaceError(f"There is no space left for {self}. Free that disk; `daybreak gc` may help.") from error


def _entry(path: Path) -> Entry:
    if path.is_symlink() and not path.exists():
        raise PermanentError(f"{path} is a link to a file that does not exist. Restore or remove it.")
    status = path.stat()
    # Copying tools can preserve the modification time of a corrected file, but not its change time.
    return Entry(LocalLocation(str(path)), status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")
