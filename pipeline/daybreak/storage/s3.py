"""Objects in S3."""

import fnmatch
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO, cast

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from daybreak.errors import DaybreakError, PermanentError
from daybreak.storage.location import ConflictError, Entry, Location, StoreStream
from daybreak.storage.outages import CutShortError
from daybreak.storage.s3_client import request
from daybreak.storage.s3_errors import CUT_SHORT

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

READ_AHEAD_BYTES = 8 << 20
PIECE_BYTES = 16 << 20
"""A reply is read in pieces of this size, and a cut costs at most one."""
_TRANSFER = TransferConfig(preferred_transfer_client="classic")
"""On GPU instances boto3 may otherwise choose AWS's C client, which knows nothing of our client's arguments."""


class RangeReader(io.RawIOBase):
    """The ranges grow while reading goes straight on, as each request is slow."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes]) -> None:
        """`read_range` gives the bytes from its first offset up to, and without, its second."""
        self._size, self._read_range, self._position = size, read_range, 0
        self._ahead, self._straight_bytes = memoryview(b""), 0
        self.failure: DaybreakError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if 0 <= (skipped := position - self._position) <= len(self._ahead):
            self._ahead = self._ahead[skipped:]
        else:
            self._ahead, self._straight_bytes = memoryview(b""), 0
        self._position = position
        return position

    def readall(self) -> bytes:
        data = bytes(self._ahead)
        self.seek(len(data), os.SEEK_CUR)
        rest = self._fetch(self._size)
        self.seek(len(rest), os.SEEK_CUR)
        return data + rest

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
        try:
            return self._read_range(self._position, end) if end > self._position else b""
        except DaybreakError as error:
            self.failure = error
            raise


class S3Location(Location):
    @property
    def bucket(self) -> str:
        return self.uri.removeprefix("s3://").partition("/")[0]

    @property
    def key(self) -> str:
        return self.uri.removeprefix("s3://").partition("/")[2]

    def exists(self) -> bool:
        # Unlike HEAD, a listing tells a missing bucket from a missing key.
        page = self._call("list_objects_v2", Prefix=self.key, MaxKeys=1)
        return any(item["Key"] == self.key for item in page.get("Contents", []))

    def open(self) -> BinaryIO:
        size, tag = request(self, self._describe)
        reader = RangeReader(size, lambda start, stop: _Reading(self, start, stop, tag).finish())
        return StoreStream(reader, buffer_size=1 << 16)

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        with tempfile.SpooledTemporaryFile(max_size=1 << 24) as file:
            yield cast(BinaryIO, file)
            request(self, partial(self._upload, file))

    def read_range(self, start: int, stop: int | None = None) -> bytes:
        return _Reading(self, start, stop).finish()

    def read_tagged(self) -> tuple[bytes, str]:
        reading = _Reading(self)
        return reading.finish(), reading.tag

    def write_if(self, data: bytes, tag: str | None) -> None:
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        try:
            self._call("put_object", Key=self.key, Body=data, **condition)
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
        self._call("delete_object", Key=self.key)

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
        self._call("create_bucket")

    def _call(self, operation: str, **arguments: object) -> Any:
        return request(self, lambda s3: getattr(s3, operation)(Bucket=self.bucket, **arguments))

    def _starting_with(self, start: str) -> Iterator[Entry]:
        """List a page a request, where boto3's paginator could not go on after an outage."""
        after: dict[str, str] = {}
        while True:
            page = self._call("list_objects_v2", Prefix=(self / start).key, **after)
            for item in page.get("Contents", []):
                if not item["Key"].endswith("/"):
                    yield Entry(S3Location(f"s3://{self.bucket}/{item['Key']}"), item["Size"], item["ETag"])
            if not page.get("IsTruncated"):
                return
            after = {"ContinuationToken": page["NextContinuationToken"]}

    def _describe(self, s3: "S3Client") -> tuple[int, str]:
        """Ask for the object's size and tag."""
        try:
            head = s3.head_object(Bucket=self.bucket, Key=self.key)
        except ClientError:  # a refusal of HEAD has no body, so only a GET tells why
            reply = s3.get_object(Bucket=self.bucket, Key=self.key)
            reply["Body"].close()
            return reply["ContentLength"], reply["ETag"]
        return head["ContentLength"], head["ETag"]

    def _upload(self, file: IO[bytes], s3: "S3Client") -> None:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if size < _TRANSFER.multipart_threshold:  # upload_fileobj closes a small file, which a retry needs again
            s3.put_object(Bucket=self.bucket, Key=self.key, Body=file.read())
        else:
            s3.upload_fileobj(file, self.bucket, self.key, Config=_TRANSFER)

    def _download(self, path: Path) -> None:
        if ".." in path.parts:
            raise PermanentError(f"{self} has '..' in its name, so Daybreak did not write it. Remove it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        request(self, lambda s3: s3.download_file(self.bucket, self.key, str(path), Config=_TRANSFER))


@dataclass
class _Reading:
    """A GET of an object, or of a range of it, that goes on from where a reply was cut short."""

    location: S3Location
    start: int = 0
    stop: int | None = None
    tag: str = ""
    """Keeps all the bytes to one version of the object."""
    pieces: list[bytes] = field(default_factory=list)

    def finish(self) -> bytes:
        while (self.stop is None or self.start < self.stop) and not request(self.location, self._go_on):
            pass  # a reply that brought something earns the next one a full set of attempts
        return b"".join(self.pieces)

    def _go_on(self, s3: "S3Client") -> bool:
        """Ask for the rest, and tell whether all of it came."""
        try:
            reply = s3.get_object(Bucket=self.location.bucket, Key=self.location.key, **self._conditions())
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") != "InvalidRange":
                raise
            if self.tag:  # that version was long enough, and a store may look at the range before the tag
                raise ConflictError(f"{self.location} was changed by someone else.") from error
            return True  # it starts beyond the end
        first = int(found[0]) if (found := re.search(r"\d+", reply.get("ContentRange", ""))) else 0
        received = 0
        try:
            with closing(reply["Body"]) as body:
                for piece in body.iter_chunks(PIECE_BYTES):
                    self.pieces.append(piece)
                    received += len(piece)
        except CUT_SHORT as error:
            if not received:
                raise CutShortError(f"S3's reply for {self.location} was cut short: {error}.") from error
            self.start, self.stop, self.tag = first + received, first + reply["ContentLength"], reply["ETag"]
            return False
        self.tag = reply["ETag"]
        return True

    def _conditions(self) -> dict[str, Any]:
        conditions = {"IfMatch": self.tag} if self.tag else {}
        if self.start < 0:
            conditions["Range"] = f"bytes={self.start}"
        elif self.start or self.stop:
            conditions["Range"] = f"bytes={self.start}-{self.stop - 1 if self.stop else ''}"
        return conditions


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Tell whether the path, or a folder above it, matches."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
