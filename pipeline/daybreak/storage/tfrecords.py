"""TFRecord's framing: length, its checksum, the data, its checksum."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import google_crc32c

HEADER_BYTES = 12
FRAME_BYTES = 16


class FramingError(ValueError):
    """The stream is cut short, damaged or not TFRecord."""


def is_header(data: bytes) -> bool:
    return len(data) >= HEADER_BYTES and data[8:HEADER_BYTES] == _checksum(data[:8])


def frame(records: Iterable[bytes]) -> bytes:
    pieces = []
    for record in records:
        length = struct.pack("<Q", len(record))
        pieces += [length, _checksum(length), record, _checksum(record)]
    return b"".join(pieces)


def unframe(stream: BinaryIO, max_record_bytes: int) -> Iterator[bytes]:
    while header := stream.read(HEADER_BYTES):
        if not is_header(header):
            raise FramingError("its length is damaged or cut short")
        (length,) = struct.unpack_from("<Q", header)
        if length > max_record_bytes:
            raise FramingError(f"it is longer than the limit of {max_record_bytes >> 20} MB")
        record = stream.read(length)
        if stream.read(4) != _checksum(record):
            raise FramingError("it is damaged or cut short")
        yield record


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
