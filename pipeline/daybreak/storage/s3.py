"""Objects in S3. Everything goes through boto3, so credentials and the endpoint are resolved in one way."""

import fnmatch
import io
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from botocore import exceptions
from botocore.config import Config

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.location import ConflictError, Entry, Location
from daybreak.storage.roles import aws_session

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONFLICT_CODES = {"PreconditionFailed", "ConditionalRequestConflict"}
RETRIED_CODES = {"RequestTimeout", "SlowDown", "ExpiredToken"}
READ_AHEAD_BYTES = 8 << 20
_client_lock = threading.Lock()


class S3Location(Location):
    @property
    def bucket(self) -> str:
        return self.uri.removeprefix("s3://").partition("/")[0]

    @property
    def key(self) -> str:
        return self.uri.removeprefix("s3://").partition("/")[2]

    def exists(self) -> bool:
        # Unlike HEAD, a listing tells a missing bucket from a missing key.
        with self.request() as s3:
            found = s3.list_objects_v2(Bucket=self.bucket, Prefix=self.key, MaxKeys=1).get("Contents", [])
        return any(item["Key"] == self.key for item in found)

    def open(self) -> BinaryIO:
        return io.BufferedReader(_RangeReader(self), buffer_size=1 << 16)

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        with tempfile.SpooledTemporaryFile(max_size=1 << 24) as file:
            yield cast(BinaryIO, file)
            file.seek(0)
            with self.request() as s3:
                s3.upload_fileobj(file, self.bucket, self.key)

    def read_tagged(self) -> tuple[bytes, str]:
        with self.request() as s3:
            reply = s3.get_object(Bucket=self.bucket, Key=self.key)
            return reply["Body"].read(), reply["ETag"]

    def write_if(self, data: bytes, tag: str | None) -> None:
        condition: dict[str, Any] = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        try:
            with self.request() as s3:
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
        with self.request() as s3:
            s3.delete_object(Bucket=self.bucket, Key=self.key)

    @contextmanager
    def as_local_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="daybreak-") as folder:
            names = [entry.location.relative_to(self) for entry in self.walk()]
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda name: (self / name)._download(Path(folder, name)), names))
            yield Path(folder)

    def create_bucket(self) -> None:
        with self.request() as s3:
            s3.create_bucket(Bucket=self.bucket)

    @contextmanager
    def request(self) -> Iterator["S3Client"]:
        """A client, with its errors turned into ours."""
        try:
            with _client_lock:
                s3 = _client(os.getpid(), tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))
            yield s3
        except exceptions.ClientError as error:
            raise self._explain(error) from error
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound) as error:
            raise PermanentError(
                f"No credentials for {self}: {error}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            ) from error
        except exceptions.ParamValidationError as error:
            raise PermanentError(f"{self} is not a valid S3 address; write s3://bucket/prefix.") from error
        except exceptions.BotoCoreError as error:
            raise TransientError(f"S3 did not answer for {self}: {error}. Check AWS_ENDPOINT_URL.") from error

    def _explain(self, error: exceptions.ClientError) -> Exception:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        if code == "NoSuchBucket":
            return PermanentError(f"The bucket of {self} does not exist. Create it, or correct the address.")
        if status == 404:
            return FileNotFoundError(f"{self} does not exist.")
        if code in CONFLICT_CODES:
            return ConflictError(f"{self} was changed by someone else.")
        if status >= 500 or status == 429 or code in RETRIED_CODES:
            return TransientError(f"S3 failed for {self}: {code}.")
        return PermanentError(
            f"S3 refused {self}: {code}. Check the credentials, and that they may list the bucket, get and put."
        )

    def _starting_with(self, start: str) -> Iterator[Entry]:
        with self.request() as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=(self / start).key):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):
                        yield Entry(S3Location(f"s3://{self.bucket}/{item['Key']}"), item["Size"], item["ETag"])

    def _download(self, path: Path) -> None:
        if ".." in path.parts:
            raise PermanentError(f"{self} has '..' in its name, so Daybreak did not write it. Remove it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.request() as s3:
            s3.download_file(self.bucket, self.key, str(path))


class _RangeReader(io.RawIOBase):
    """Reads one version of an object by ranges, which grow while reading goes straight on, as each request is slow."""

    def __init__(self, location: S3Location) -> None:
        with location.request() as s3:
            head = s3.head_object(Bucket=location.bucket, Key=location.key)
        self._location, self._size, self._tag, self._position = location, head["ContentLength"], head["ETag"], 0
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
        if end <= self._position:
            return b""
        location, span = self._location, f"bytes={self._position}-{end - 1}"
        with location.request() as s3:
            return s3.get_object(Bucket=location.bucket, Key=location.key, Range=span, IfMatch=self._tag)["Body"].read()


@lru_cache(maxsize=4)
def _client(process: int, settings: tuple[tuple[str, str], ...]) -> "S3Client":
    """One client for each process, as connections do not survive a fork, and for each set of AWS variables."""
    config = Config(
        connect_timeout=10,
        read_timeout=120,
        max_pool_connections=32,
        retries={"mode": "standard", "total_max_attempts": 5},
        # Some S3-compatible stores keep the checksum framing in the object. Versions carry our own SHA-256.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return aws_session().client("s3", config=config)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether the path, or a folder above it, matches."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
