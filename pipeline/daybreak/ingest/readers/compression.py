"""A source file's bytes, unpacked. Compression is told by content, as names often lie."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from daybreak.errors import PermanentError, TransientError
from daybreak.storage.location import Location

_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def _only_member(file: BinaryIO) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if "[Content_Types].xml" in names:
        raise zipfile.BadZipFile("it is an Excel workbook; save it as CSV")
    if len(names) != 1:
        raise zipfile.BadZipFile(f"the zip holds {len(names)} files, and only one is supported; unpack it")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise zipfile.BadZipFile(str(error)) from error


_UNPACKERS: dict[tuple[bytes, ...], Callable[[BinaryIO], Any]] = {
    (b"\x1f\x8b\x08",): gzip.open,
    tuple(b"BZh%d" % level + block for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90")): bz2.open,
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): lambda file: pa.CompressedInputStream(file, "zstd"),
    (b"\xfd7zXZ\x00",): lzma.open,
    (b"PK\x03\x04", b"PK\x05\x06"): _only_member,
}


class Chunks(io.RawIOBase):
    """A stream made of a function that returns the next bytes, as many as it likes."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._left = read, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(self._read(len(buffer)))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


@contextmanager
def open_source(location: Location) -> Iterator[BinaryIO]:
    """The stream is seekable only where the file is not compressed."""
    try:
        file = location.open()
    except FileNotFoundError:
        raise TransientError(f"{location} disappeared while it was being converted.") from None
    with file:
        magic = file.read(10)
        file.seek(0)
        unpack = next((unpack for starts, unpack in _UNPACKERS.items() if magic.startswith(starts)), None)
        if unpack is None:
            yield file
            return
        with _damage_named(location):
            packed = unpack(file)

        def read(size: int) -> bytes:
            with _damage_named(location):
                return bytes(packed.read(size))

        yield io.BufferedReader(Chunks(read), buffer_size=1 << 16)


@contextmanager
def _damage_named(location: Location) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise PermanentError(f"{location} cannot be unpacked: {error}. Replace it with a whole file.") from None
