"""Objects in S3."""

import fnmatch
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from daybreak.errors import PermanentError
from daybreak.storage.location import ConflictError, Entry, Location
from daybreak.storage.s3_client import request

READ_AHEAD_BYTES = 8 << 20


class RangeReader(io.RawIOBase):
    """The ranges grow while reading goes straight on, as each request is slow."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        """`read_range` gives the bytes from its first offset up to, and without, its second."""
        self._size, self._read_range, self._position = size, read_range, 0
        self._ahead, self._straight_bytes = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position != self._position:
            self._position, self._ahead, self._straight_bytes = position, memoryview(b""), 0
        return position

    def readall(self) -> bytes:
        data = self._fetch(self._size)
        self.seek(len(data), os.SEEK_CUR)
        return data

    def readinto(self, buffer: Any) -> int:
        if not self._ahead:
            self._ahead = memoryview(self._fetch(max(len(buffer), min(self._straight_bytes, READ_AHEAD_BYTES))))
        size = min(len(buffer), len(self._ahead))
        buffer[:size], self._ahead = self._ahead[:size], self._ahead[size:]
        self._position += size
        self._straight_bytes += size
        return size

    def _fetch(self, size: int) -> bytes:
        end = min(self._size, self._position + size)
        return self._read_range(self._position, end) if end > self._position else b""


class S3Location(Location):
    @property
    def bucket(self) -> str:
        return self.uri.removeprefix("s3://").partition("/")[0]

    @property
    def key(self) -> str:
        return self.uri.removeprefix("s3://").partition("/")[2]

    def exists(self) -> bool:
        # Unlike HEAD, a listing tells a missing bucket from a missing key.
        with request(self) as s3:
            found = s3.list_objects_v2(Bucket=self.bucket, Prefix=self.key, MaxKeys=1).get("Contents", [])
        return any(item["Key"] == self.key for item in found)

    def open(self) -> BinaryIO:
        with request(self) as s3:
            head = s3.head_object(Bucket=self.bucket, Key=self.key)
        reader = RangeReader(head["ContentLength"], partial(self._read_range, head["ETag"]))
        return io.BufferedReader(reader, buffer_size=1 << 16)

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        with tempfile.SpooledTemporaryFile(max_size=1 << 24) as file:
            yield cast(BinaryIO, file)
            file.seek(0)
            with request(self) as s3:
                s3.upload_fileobj(file, self.bucket, self.key)

    def read_tagged(self) -> tuple[bytes, str]:
        with request(self) as s3:
            reply = s3.get_object(Bucket=self.bucket, Key=self.key)
            return reply["Body"].read(), reply["ETag"]

    def write_if(self, data: bytes, tag: str | None) -> None:
        condition: dict[str, Any] = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        try:
            with request(self) as s3:
                s3.put_object(Bucket=self.bucket, Key=self.key, Body=data, **condition)
        except FileNotFoundError as error:
            raise ConflictError(f"{self} was removed by someone else.") from error

    def walk(self) -> Iterator[Entry]:
        return self._starting_with("")

    def glob(self, pattern: str) -> Iterator[Entry]:
        literal = re.split(r"[*?\[]", pattern)[0]
        for entry in self._starting_with(literal):
            if _matches(entry.location.relative_to(self).split("/"), pattern.split("/")):
                yield entry

    def delete(self) -> None:
        with request(self) as s3:
            s3.delete_object(Bucket=self.bucket, Key=self.key)

    def prune(self) -> None:
        """Do nothing, as S3 has no folders."""

    @contextmanager
    def as_local_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="daybreak-") as folder:
            names = [entry.location.relative_to(self) for entry in self.walk()]
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda name: (self / name)._download(Path(folder, name)), names))
            yield Path(folder)

    def create_bucket(self) -> None:
        with request(self) as s3:
            s3.create_bucket(Bucket=self.bucket)

    def _starting_with(self, start: str) -> Iterator[Entry]:
        with request(self) as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=(self / start).key):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):
                        yield Entry(S3Location(f"s3://{self.bucket}/{item['Key']}"), item["Size"], item["ETag"])

    def _read_range(self, tag: str, start: int, end: int) -> bytes:
        """Read a range of bytes. The tag keeps all of a reader's ranges to one version of the object."""
        with request(self) as s3:
            reply = s3.get_object(Bucket=self.bucket, Key=self.key, Range=f"bytes={start}-{end - 1}", IfMatch=tag)
            return reply["Body"].read()

    def _download(self, path: Path) -> None:
        if ".." in path.parts:
            raise PermanentError(f"{self} has '..' in its name, so Daybreak did not write it. Remove it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with request(self) as s3:
            s3.download_file(self.bucket, self.key, str(path))


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Tell whether the path, or a folder above it, matches."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
