"""A seekable file made of requests for ranges of bytes."""

import io
import os
from collections.abc import Callable
from typing import Any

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
