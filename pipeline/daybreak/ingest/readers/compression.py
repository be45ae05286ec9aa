"""A source file's bytes, unpacked. Compression is told by content where it leaves a mark, as names often lie."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import cramjam
import pyarrow as pa

from daybreak.errors import PermanentError, TransientError
from daybreak.rows.limits import MAX_PACKED_BLOCK_BYTES
from daybreak.storage.location import Location

_DAMAGE = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
    cramjam.DecompressionError,
)
_SNAPPY_FRAMES, _SNAPPY_JAVA = b"\xff\6\0\0sNaPpY", b"\x82SNAPPY\0"


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def stream_of(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Chunks(chunks), buffer_size=1 << 16)


def chunks_of(stream: Any, end: int | None = None) -> Iterator[bytes]:
    """Read a stream piece by piece, to its end or to this offset."""
    return iter(lambda: bytes(stream.read(1 << 18 if end is None else min(1 << 18, end - stream.tell()))), b"")


@contextmanager
def open_source(location: Location) -> Iterator[BinaryIO]:
    """Open a file's unpacked bytes. The stream is seekable only where the file is not compressed."""
    try:
        file = location.open()
    except FileNotFoundError:
        raise TransientError(f"{location} disappeared while it was being converted.") from None
    with file:
        unpack = _unpacker(file.read(10), location.name.rpartition(".")[2])
        file.seek(0)
        yield stream_of(_unpacked(file, unpack, location)) if unpack else file


def _unpacked(file: BinaryIO, unpack: Callable[[BinaryIO], Any], location: Location) -> Iterator[bytes]:
    try:
        yield from chunks_of(unpack(file))
    except _DAMAGE as error:
        raise PermanentError(f"{location} cannot be unpacked: {error}. Replace it with a whole file.") from None


def _unpacker(magic: bytes, suffix: str) -> Callable[[BinaryIO], Any] | None:
    def arrow(codec: str) -> Callable[[BinaryIO], Any]:
        return partial(pa.CompressedInputStream, compression=codec)

    marked: dict[tuple[bytes, ...], Callable[[BinaryIO], Any]] = {
        (b"\x1f\x8b\x08",): gzip.open,
        (b"\x78\x9c", b"\x78\xda"): arrow("gzip"),  # which also reads zlib, Hadoop's deflate
        tuple(b"BZh%d" % level + block for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90")): bz2.open,
        (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): arrow("zstd"),
        (b"\x04\x22\x4d\x18",): arrow("lz4"),
        (b"\xfd7zXZ\x00",): lzma.open,
        (b"PK\x03\x04", b"PK\x05\x06"): _only_member,
        (_SNAPPY_FRAMES,): lambda file: stream_of(_snappy_frames(file)),
        (_SNAPPY_JAVA,): lambda file: stream_of(_snappy_java(file)),
    }
    if found := next((unpack for starts, unpack in marked.items() if magic.startswith(starts)), None):
        return found
    if suffix in ("snappy", "hsnappy", "lz4") and magic.startswith(b"\0"):
        return lambda file: stream_of(_hadoop_blocks(file, _lz4 if suffix == "lz4" else raw_snappy))
    if suffix in ("deflate", "zlib", "zz") and magic.startswith((b"\x78\x01", b"\x78\x5e")):  # these may also be text
        return arrow("gzip")
    return arrow("brotli") if suffix == "br" and magic else None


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


def _hadoop_blocks(file: BinaryIO, unpack: Callable[[bytes, int], bytes]) -> Iterator[bytes]:
    """Unpack Hadoop's blocks.

    A block is its unpacked size, then packed pieces that add up to it, each after its own size.
    """
    while header := file.read(4):
        left = _bounded(int.from_bytes(header + _exactly(file, 4 - len(header))))
        while left > 0:
            yield (piece := unpack(_exactly(file, int.from_bytes(_exactly(file, 4))), left))
            left -= len(piece)


def _snappy_java(file: BinaryIO) -> Iterator[bytes]:
    while header := file.read(4):
        if header == _SNAPPY_JAVA[:4]:
            _exactly(file, 12)
        else:
            yield raw_snappy(_exactly(file, int.from_bytes(header)))


def _snappy_frames(file: BinaryIO) -> Iterator[bytes]:
    """Unpack Snappy's frames one at a time, as the library would hold the whole file."""
    while header := file.read(4):
        frame = header + _exactly(file, int.from_bytes(header[1:], "little"))
        yield bytes(cramjam.snappy.decompress(_SNAPPY_FRAMES + frame))


def raw_snappy(data: bytes, _: int = 0) -> bytes:
    """Unpack one block of Snappy, unless it claims to be over the limit."""
    _bounded(cramjam.snappy.decompress_raw_len(data))
    return bytes(cramjam.snappy.decompress_raw(data))


def _lz4(data: bytes, most_bytes: int) -> bytes:
    buffer = bytearray(most_bytes)
    return bytes(buffer[: cramjam.lz4.decompress_block_into(data, buffer, output_len=most_bytes)])


def _exactly(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(_bounded(size))) < size:
        raise EOFError("it is cut short")
    return data


def _bounded(size: int) -> int:
    if size > MAX_PACKED_BLOCK_BYTES:
        raise OSError(f"a block is larger than the limit of {MAX_PACKED_BLOCK_BYTES >> 20} MB")
    return size
